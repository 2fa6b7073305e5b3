package migration

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/move"
	"github.com/hashfold/hashfold/internal/operator"
)

// Rollback turns a rule's fields back into strings and drops the rule, from any
// phase. It cancels the rule's unfinished job.
func (m *Migrator) Rollback(ctx context.Context, r Request) (Step, error) {
	if step, gone, err := m.gone(ctx, r.Target, RolledBack); gone {
		return step, err
	}
	rule, _, err := m.lookup(ctx, r.Target)
	if err != nil {
		return Step{}, err
	}
	return m.change(ctx, r.DryRun, nil, func(rec *control.Record) (Step, error) {
		rule, err := find(rec, TargetOf(rule))
		if err != nil {
			return Step{}, err
		}
		if step, ok := joined(rec, rule, kindUndo); ok {
			return step, nil
		}
		if j, ok := jobOf(rec, TargetOf(rule)); ok {
			job.Remove(rec, j.ID)
		}
		first := stage(kindUndo, rule)
		switch {
		case rule.Phase != dualwrite.Moving:
			rule.Phase = dualwrite.Undoing
			edit(rec, rule)
		case arriving(rec, rule): // nothing is folded yet
			move.Reverse(rec)
			rule.Phase, first = "", stage(kindMoveBack, rule)
		default: // nor during the recheck
			rule.Phase = ""
			if first, err = m.leave(rec, rule); first == nil || err != nil {
				return Step{Rule: rule}, err
			}
		}
		return Step{Rule: rule, Job: job.Add(rec, "roll back "+label(rule), r.Rate, first)}, nil
	})
}

// Retire drops a finished rule for good. Its hashes become ordinary ones.
func (m *Migrator) Retire(ctx context.Context, r Request) (Step, error) {
	if step, gone, err := m.gone(ctx, r.Target, Retired); gone {
		return step, err
	}
	rule, l, err := m.lookup(ctx, r.Target)
	if err != nil {
		return Step{}, err
	}
	retire := func(rec *control.Record) (Step, error) {
		rule, err := gate(rec, "retire", rule, l, dualwrite.Finished)
		if err != nil {
			return Step{}, err
		}
		if !l.StringsDropped {
			return Step{}, operator.Refuse("the strings of "+label(rule)+" have not all been dropped", run("finish", rule))
		}
		moveBack, err := m.leave(rec, rule)
		if err != nil {
			return Step{}, err
		}
		rec.Started = append(rec.Started, retiredMark(rule))
		step := Step{Rule: fresh(rule)}
		if moveBack != nil {
			step.Job = job.Add(rec, "retire "+label(rule), r.Rate, moveBack)
		}
		return step, nil
	}
	lastUse := "No legacy name has been used since the rule was started."
	if !l.LastUse.IsZero() {
		lastUse = "A legacy name was last used " + humanize.Time(l.LastUse) + "."
	}
	terms := []string{"Retiring " + label(rule) + " is final: its legacy names will no longer reach the fields, and there is no rollback.", lastUse}
	if r.DryRun || operator.Consented(ctx) {
		if _, err := m.change(ctx, true, nil, retire); err != nil {
			return Step{}, err
		}
		if err := m.checkLeave(ctx, rule); err != nil {
			return Step{}, err
		}
	}
	return m.change(ctx, r.DryRun, terms, retire)
}

// Ending is how a rule left.
type Ending string

// The endings.
const (
	RolledBack Ending = "rolled back"
	Retired    Ending = "retired"
)

// retiredMark is put in Record.Started by the change that retires a rule.
// It is no rule's ID, since a template has only one <field>.
func retiredMark(r dualwrite.Rule) string { return r.ID() + " <field> retired" }

// ended returns the rule that a target names, if it was started and is no longer in force.
func (m *Migrator) ended(rec *control.Record, t Target) (dualwrite.Rule, Ending, bool) {
	if slices.ContainsFunc(rec.Rules, t.names) {
		return dualwrite.Rule{}, "", false
	}
	for db := range m.pool.Current().Databases() {
		rule := dualwrite.Rule{Template: t.Template, DB: db}
		switch {
		case !t.names(rule):
		case slices.Contains(rec.Started, retiredMark(rule)):
			return rule, Retired, true
		case slices.Contains(rec.Started, rule.ID()):
			return rule, RolledBack, true
		}
	}
	return dualwrite.Rule{}, "", false
}

// gone serves a rollback or a retire of a rule that has left already.
func (m *Migrator) gone(ctx context.Context, t Target, wanted Ending) (step Step, gone bool, err error) {
	rec, err := m.record(ctx)
	if err != nil {
		return step, true, err
	}
	rule, ending, gone := m.ended(rec, t)
	if gone && ending != wanted {
		rule.Adopt = ending == Retired
		return step, true, operator.Refuse(fmt.Sprintf("rule %s was %s", label(rule), ending), "to bring it back, "+run("start", rule))
	}
	step, _ = joined(rec, rule, kindMoveBack)
	return step, gone, nil
}
