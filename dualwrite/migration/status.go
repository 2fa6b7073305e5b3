package migration

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
)

// StatusRequest asks about one rule, or with an empty template about all.
type StatusRequest struct {
	Target
}

// Status describes a pool's migrations.
type Status struct {
	Rules []RuleStatus `json:"rules"`
	// Memory is what all shards use now, in bytes, or 0 if one of them does not say.
	Memory int64 `json:"memory"`
	// History is Memory over the last minutes in which a rule was in force, as this proxy saw it.
	History []Sample `json:"history,omitempty"`
}

// RuleStatus describes one rule.
type RuleStatus struct {
	dualwrite.Rule
	// Ending is set, and the phase is empty, once the rule is no longer in force.
	Ending Ending `json:"ending,omitempty"`
	// Job is the rule's unfinished job.
	Job *job.Status `json:"job,omitempty"`
	Ledger
	// Next is the command to run next, if there is one.
	Next string `json:"next,omitempty"`
}

// Status describes the rules in force, and those whose keys are moving back.
func (m *Migrator) Status(ctx context.Context, r StatusRequest) (Status, error) {
	rec, err := m.record(ctx)
	if err != nil {
		return Status{}, err
	}
	rules := slices.Clone(rec.Rules)
	if rec.From != nil {
		for _, old := range rec.From.Rules {
			if !slices.ContainsFunc(rules, TargetOf(old).names) {
				rules = append(rules, fresh(old))
			}
		}
	}
	if r.Template != "" {
		if rules = slices.DeleteFunc(rules, func(rule dualwrite.Rule) bool { return !r.names(rule) }); len(rules) == 0 {
			rule, _, ended := m.ended(rec, r.Target)
			if !ended {
				_, err := find(rec, r.Target)
				return Status{}, err
			}
			rules = append(rules, rule)
		}
	}
	status := Status{Rules: make([]RuleStatus, len(rules)), History: m.history.all()}
	for i, rule := range rules {
		if status.Rules[i], err = m.ruleStatus(ctx, rec, rule); err != nil {
			return Status{}, err
		}
	}
	// The phases matter most when a shard is down.
	status.Memory, _ = m.memory(ctx)
	return status, nil
}

func (m *Migrator) ruleStatus(ctx context.Context, rec *control.Record, rule dualwrite.Rule) (s RuleStatus, err error) {
	s.Rule = rule
	if s.Ledger, err = m.current(ctx, rule); err != nil {
		return s, err
	}
	_, s.Ending, _ = m.ended(rec, TargetOf(rule))
	s.Next = next(rec, rule, s.Ledger)
	if j, ok := jobOf(rec, TargetOf(rule)); ok {
		progress, err := m.jobs.Status(ctx, j.ID)
		if s.Job = &progress; progress.State == job.Paused {
			s.Next = "hashfold job resume " + strconv.Itoa(j.ID)
		}
		return s, err
	}
	return s, nil
}

// next returns the command that takes a rule further.
func next(rec *control.Record, r dualwrite.Rule, l Ledger) string {
	if j, ok := jobOf(rec, TargetOf(r)); ok {
		return "hashfold job wait " + strconv.Itoa(j.ID)
	}
	switch r.Phase {
	case dualwrite.Moving, dualwrite.Copying:
		return Command("start", r)
	case dualwrite.Synced:
		if l.Verified != nil && l.Verified.Differences > 0 {
			return Command("verify", r) + " --repair"
		} else if checkVerified(r, l) != nil {
			return Command("verify", r)
		}
		return Command("cutover", r)
	case dualwrite.Cutover:
		return Command("finish", r)
	case dualwrite.Finished:
		if !l.StringsDropped {
			return Command("finish", r)
		}
		return Command("retire", r)
	case dualwrite.Undoing:
		return Command("rollback", r)
	}
	return ""
}

// memory returns the bytes that all shards use.
func (m *Migrator) memory(ctx context.Context) (total int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	err = job.Inside(ctx, m.pool, func(ep *control.Epoch) error {
		total = 0
		for shard := range ep.NumShards() {
			if !ep.Healthy(shard) {
				return fmt.Errorf("shard %s does not answer", ep.Shard(shard).Name)
			}
			info, err := job.ReadInfo(ctx, ep.Client(shard, 0), "memory")
			if err != nil {
				return fmt.Errorf("shard %s: %w", ep.Shard(shard).Name, err)
			}
			total += info.Int("used_memory")
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return total, nil
}

// Sample is the memory that all shards used at one time.
type Sample struct {
	At    time.Time `json:"at"`
	Bytes int64     `json:"bytes"`
}

const (
	sampleEvery = 2 * time.Second
	mostSamples = 300
)

type history struct {
	mu      sync.Mutex
	samples []Sample
}

func (h *history) add(s Sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = append(h.samples[max(len(h.samples)+1-mostSamples, 0):], s)
}

func (h *history) all() []Sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.samples)
}

func (m *Migrator) sampleMemory(ctx context.Context) {
	for ctx.Err() == nil {
		if len(m.pool.Current().Record().Rules) > 0 {
			if bytes, err := m.memory(ctx); err == nil {
				m.history.add(Sample{time.Now(), bytes})
			}
		}
		clock.Sleep(ctx, sampleEvery)
	}
}
