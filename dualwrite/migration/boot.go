package migration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/move"
	"github.com/hashfold/hashfold/internal/operator"
)

const (
	bootRetry = 2 * time.Second
	bootWait  = 15 * time.Second
)

// Boot starts a rule for a proxy that serves no client yet, unless the rule has
// ever been started. The job runner must be running. If the pool has none of
// the rule's keys, the rule is synced when Boot returns.
//
// There is nobody to ask for consent. So while other clients bypass hashfold,
// or keys are moving, the proxy serves without the rule and [Migrator.Run]
// starts it later.
func (m *Migrator) Boot(ctx context.Context, rule dualwrite.Rule) error {
	rec, err := m.record(ctx)
	if err != nil || slices.Contains(rec.Started, rule.ID()) {
		return err
	}
	started, wait, err := m.boot(ctx, rule)
	switch {
	case wait:
		m.log.Warn("the rule will start once nothing stands in its way", "rule", label(rule), "reason", err)
		m.waiting.Store(&rule)
		return nil
	case err != nil:
		return fmt.Errorf("--migrate: %w", err)
	case started.Names.Keys > 0:
		return nil
	}
	j, ok := jobOf(m.pool.Current().Record(), TargetOf(rule))
	if !ok {
		return nil
	}
	// The rule is in force, so a job that is slow, or another proxy's, need not keep clients out.
	waiting, cancel := context.WithTimeout(ctx, bootWait)
	defer cancel()
	_, _ = m.jobs.Wait(waiting, j.ID)
	return ctx.Err()
}

// boot makes one attempt, and reports whether its error is one that passes.
func (m *Migrator) boot(ctx context.Context, rule dualwrite.Rule) (started Started, wait bool, err error) {
	if started, err = m.start(ctx, StartRequest{Rule: rule}, true); err == nil {
		m.log.Info("started a rule", "rule", label(rule), "keys", started.Names.Keys)
		return started, false, nil
	}
	rec, lost := m.record(ctx)
	if lost != nil {
		return started, false, err
	}
	// A proxy that boots beside this one may have made the checks fail.
	if slices.Contains(rec.Started, rule.ID()) {
		return started, false, nil
	}
	_, asks := errors.AsType[*operator.Consent](err)
	_, invalid := admit(rec, rule)
	return started, invalid == nil && (asks || rec.From != nil), err
}

func (m *Migrator) retryBoot(ctx context.Context) {
	for clock.Sleep(ctx, bootRetry) {
		rule := m.waiting.Load()
		if rule == nil {
			continue
		}
		// The full check scans the pool, so look at the cheap things first.
		if terms, err := move.Outsiders(ctx, m.pool); err != nil || len(terms) > 0 || m.pool.Current().Moving() {
			continue
		}
		if _, wait, err := m.boot(ctx, *rule); !wait {
			m.waiting.Store(nil)
			if err != nil && ctx.Err() == nil {
				m.log.Error("the rule could not be started", "rule", label(*rule), "error", err)
			}
		}
	}
}
