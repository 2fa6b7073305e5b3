package migration

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/internal/walk"
	"github.com/hashfold/hashfold/dualwrite/verify"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/move"
	"github.com/hashfold/hashfold/internal/operator"
)

// lookup returns the rule that a request names, and its ledger.
func (m *Migrator) lookup(ctx context.Context, t Target) (dualwrite.Rule, Ledger, error) {
	rec, err := m.record(ctx)
	if err != nil {
		return dualwrite.Rule{}, Ledger{}, err
	}
	rule, err := find(rec, t)
	if err != nil {
		return rule, Ledger{}, err
	}
	l, err := m.current(ctx, rule)
	return rule, l, err
}

// gate returns a rule as it stands in a record, if it is in one of the phases
// and has no unfinished job.
func gate(rec *control.Record, verb string, r dualwrite.Rule, l Ledger, phases ...dualwrite.Phase) (dualwrite.Rule, error) {
	r, err := find(rec, TargetOf(r))
	if err != nil {
		return r, err
	}
	j, busy := jobOf(rec, TargetOf(r))
	switch {
	case !slices.Contains(phases, r.Phase):
		return r, operator.Refuse(fmt.Sprintf("rule %s is in phase %s, and %s needs phase %s", label(r), r.Phase, verb, phases[0]),
			"run `"+next(rec, r, l)+"`")
	case busy:
		return r, operator.Refuse(fmt.Sprintf("job %d (%s) has not ended", j.ID, j.Title), "run `"+next(rec, r, l)+"`")
	}
	return r, nil
}

// joined returns the step for a rule that has a job of that kind already.
func joined(rec *control.Record, r dualwrite.Rule, kind string) (Step, bool) {
	j, ok := jobOf(rec, TargetOf(r))
	return Step{Rule: r, Job: j.ID, Already: true}, ok && j.Kind == kind
}

// VerifyRequest asks for a verify.
type VerifyRequest struct {
	Request
	// Repair has missing copies made. Copies that differ are mended with
	// [Migrator.Conflicts] and [Migrator.Overrule].
	Repair bool `json:"repair,omitempty"`
}

var verifiable = []dualwrite.Phase{dualwrite.Synced, dualwrite.Cutover, dualwrite.Finished}

// Verify starts the job that compares a rule's keys and fields. Its counts are those of package verify.
func (m *Migrator) Verify(ctx context.Context, r VerifyRequest) (Step, error) {
	rule, l, err := m.lookup(ctx, r.Target)
	if err != nil {
		return Step{}, err
	}
	args := verify.Args{Args: walk.ArgsFor(rule), Repair: r.Repair}
	return m.change(ctx, r.DryRun, nil, func(rec *control.Record) (Step, error) {
		if j, ok := jobOf(rec, TargetOf(rule)); ok && j.Kind == KindVerify {
			if running, _ := job.ArgsOf[verify.Args](j); running.Repair || !r.Repair {
				return Step{Rule: rule, Job: j.ID, Already: true}, nil
			}
			job.Remove(rec, j.ID)
		}
		rule, err := gate(rec, "verify", rule, l, verifiable...)
		if err != nil {
			return Step{}, err
		}
		return Step{Rule: rule, Job: job.Add(rec, "verify "+label(rule), r.Rate, job.NewStage(KindVerify, args))}, nil
	})
}

// CutoverRequest asks for a cutover.
type CutoverRequest struct {
	Request
	// IgnoreNameUses passes over commands that used the hashes' names, for when
	// the application has been mended since.
	IgnoreNameUses bool `json:"ignore_name_uses,omitempty"`
}

// Cutover makes the field win, and opens the hashes' names to clients.
func (m *Migrator) Cutover(ctx context.Context, r CutoverRequest) (Step, error) {
	terms, err := move.Outsiders(ctx, m.pool)
	if err != nil {
		return Step{}, err
	}
	rule, l, err := m.lookup(ctx, r.Target)
	if err != nil {
		return Step{}, err
	}
	if l.Verified != nil && l.Verified.Unfolded > 0 {
		terms = append(terms, humanize.Comma(l.Verified.Unfolded)+" keys stay under their own names, since no field can hold them exactly. "+
			"HGETALL will not show them.")
	}
	return m.change(ctx, r.DryRun, terms, func(rec *control.Record) (Step, error) {
		if now, err := find(rec, TargetOf(rule)); err == nil && (now.Phase == dualwrite.Cutover || now.Phase == dualwrite.Finished) {
			return Step{Rule: now, Already: true}, nil
		}
		rule, err := gate(rec, "cutover", rule, l, dualwrite.Synced)
		if err != nil {
			return Step{}, err
		}
		if l.HashNameUses > 0 && !r.IgnoreNameUses {
			return Step{}, operator.Refuse(
				humanize.Comma(l.HashNameUses)+" commands have used the hashes' names, and after cutover such a command would reach the folded data",
				"stop the application from using those names and give --ignore-name-uses, or "+run("rollback", rule)+" and start again with --hash")
		}
		if err := checkVerified(rule, l); err != nil {
			return Step{}, err
		}
		rule.Phase, rule.Opened = dualwrite.Cutover, true
		edit(rec, rule)
		return Step{Rule: rule}, nil
	})
}

func checkVerified(rule dualwrite.Rule, l Ledger) error {
	switch v := l.Verified; {
	case v == nil:
		return operator.Refuse("rule "+label(rule)+" has not been verified", run("verify", rule))
	case v.Differences > 0:
		return operator.Refuse("the last verify found "+humanize.Comma(v.Differences)+" differences",
			"run `"+Command("verify", rule)+" --repair`")
	case l.Differences > v.LiveDifferences:
		return operator.Refuse("since the last verify, "+humanize.Comma(l.Differences-v.LiveDifferences)+" commands have met a difference",
			run("verify", rule))
	}
	return nil
}

// Finish ends dual-write, and starts the job that drops the strings.
func (m *Migrator) Finish(ctx context.Context, r Request) (Step, error) {
	rule, l, err := m.lookup(ctx, r.Target)
	if err != nil {
		return Step{}, err
	}
	var terms []string
	if rule.Phase == dualwrite.Cutover {
		if terms, err = move.Outsiders(ctx, m.pool); err != nil {
			return Step{}, err
		}
		terms = append(terms, "The strings of "+label(rule)+" will be deleted. Their names go on working through hashfold only, "+
			"and `hashfold migrate rollback` can still bring them back.")
	}
	return m.change(ctx, r.DryRun, terms, func(rec *control.Record) (Step, error) {
		if step, ok := joined(rec, rule, kindFinish); ok {
			return step, nil
		}
		rule, err := gate(rec, "finish", rule, l, dualwrite.Cutover, dualwrite.Finished)
		if err != nil || rule.Phase == dualwrite.Finished && l.StringsDropped {
			return Step{Rule: rule, Already: true}, err
		}
		rule.Phase = dualwrite.Finished
		edit(rec, rule)
		return Step{Rule: rule, Job: job.Add(rec, "finish "+label(rule), r.Rate, stage(kindFinish, rule))}, nil
	})
}
