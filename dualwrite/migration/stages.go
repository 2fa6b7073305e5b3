package migration

import (
	"context"
	"slices"
	"time"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/backfill"
	"github.com/hashfold/hashfold/dualwrite/internal/walk"
	"github.com/hashfold/hashfold/dualwrite/rollback"
	"github.com/hashfold/hashfold/dualwrite/verify"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/move"
	"github.com/hashfold/hashfold/internal/operator"
)

// KindVerify is the stage whose counts are those of package verify.
const KindVerify = "verify"

// The other kinds of stage. The arguments of each name its rule.
const (
	kindMoveIn   = "move-in"
	kindRecheck  = "recheck"
	kindBackfill = "backfill"
	kindFinish   = "finish"
	kindUndo     = "undo"
	kindMoveBack = "move-back"
)

// kindGiveUp is a stage that only fails. Its argument is the cause.
const kindGiveUp = "give-up"

var kinds = []string{kindMoveIn, kindRecheck, kindBackfill, KindVerify, kindFinish, kindUndo, kindMoveBack}

func stage(kind string, r dualwrite.Rule) *job.Stage { return job.NewStage(kind, walk.ArgsFor(r)) }

// jobOf returns a rule's unfinished job. There is at most one.
func jobOf(rec *control.Record, t Target) (job.Job, bool) {
	for _, j := range job.In(rec) {
		args, err := job.ArgsOf[walk.Args](j)
		if err == nil && slices.Contains(kinds, j.Kind) && t.names(ruleOf(args)) {
			return j, true
		}
	}
	return job.Job{}, false
}

// ruleOf returns enough of a rule to name it.
func ruleOf(a walk.Args) dualwrite.Rule { return dualwrite.Rule{Template: a.Template, DB: a.DB} }

func (m *Migrator) registerStages() {
	job.Register(m.jobs, kindMoveIn, m.moveIn)
	job.Register(m.jobs, kindRecheck, m.recheck)
	job.Register(m.jobs, kindGiveUp, giveUp)
	job.Register(m.jobs, kindBackfill, m.backfill)
	job.Register(m.jobs, KindVerify, m.verify)
	job.Register(m.jobs, kindFinish, m.finish)
	job.Register(m.jobs, kindUndo, m.undo)
	job.Register(m.jobs, kindMoveBack, m.moveBack)
}

// advance sets a rule's phase at the end of a stage.
func advance(rec *control.Record, a walk.Args, phase dualwrite.Phase) error {
	r, err := find(rec, TargetOf(ruleOf(a)))
	if err != nil {
		return job.Fail(err)
	}
	r.Phase = phase
	edit(rec, r)
	return nil
}

// phaseInPlace is a new rule's phase once its keys are on their hashes' shards.
func phaseInPlace(r dualwrite.Rule) dualwrite.Phase {
	if r.Adopt {
		return dualwrite.Copying
	}
	return dualwrite.Moving // until the recheck
}

// arriving reports whether the move in progress is the one that a rule began with.
func arriving(rec *control.Record, r dualwrite.Rule) bool {
	return rec.From != nil && !slices.ContainsFunc(rec.From.Rules, TargetOf(r).names)
}

// startStage returns what start's job has to do next.
func startStage(rec *control.Record, r dualwrite.Rule) *job.Stage {
	switch {
	case arriving(rec, r):
		return stage(kindMoveIn, r)
	case r.Phase == dualwrite.Moving:
		return stage(kindRecheck, r)
	}
	return stage(kindBackfill, r)
}

func (m *Migrator) moveIn(a walk.Args) job.Work {
	w := m.mover.Work()
	w.End = func(rec *control.Record, _ job.Result) (*job.Stage, error) {
		move.End(rec)
		r, err := find(rec, TargetOf(ruleOf(a)))
		if err != nil {
			return nil, job.Fail(err)
		}
		r.Phase = phaseInPlace(r)
		edit(rec, r)
		return startStage(rec, r), nil
	}
	w.Cancel = func(rec *control.Record) (*job.Stage, error) {
		move.Reverse(rec)
		return job.NewStage(kindMoveBack, a), nil
	}
	return w
}

func (m *Migrator) backfill(a walk.Args) job.Work {
	w := backfill.Work(a)
	w.End = func(rec *control.Record, _ job.Result) (*job.Stage, error) {
		return nil, advance(rec, a, dualwrite.Synced)
	}
	return w
}

func (m *Migrator) verify(a verify.Args) job.Work {
	w := verify.Work(a)
	lanes := w.Lanes
	w.Lanes = func(ctx context.Context, ep *control.Epoch) ([]job.Lane, error) {
		// If this verify is cancelled, it may have seen what the last one did not.
		if err := m.note(ctx, ruleOf(a.Args), func(l *Ledger) { l.Verified = nil }); err != nil {
			return nil, err
		}
		return lanes(ctx, ep)
	}
	w.Finish = func(ctx context.Context, result *job.Result) error {
		if err := m.flush(ctx); err != nil {
			return err
		}
		return m.note(ctx, ruleOf(a.Args), func(l *Ledger) {
			l.Verified = &Verdict{
				At: time.Now(), Differences: result.Counts[verify.Differences], Unfolded: result.Counts[verify.Unfolded],
				LiveDifferences: l.Differences,
			}
		})
	}
	return w
}

func (m *Migrator) finish(a walk.Args) job.Work {
	w := backfill.Work(a)
	w.Finish = func(ctx context.Context, _ *job.Result) error {
		return m.note(ctx, ruleOf(a), func(l *Ledger) { l.StringsDropped = true })
	}
	return w
}

func (m *Migrator) undo(a walk.Args) job.Work {
	w := rollback.Work(a)
	w.Finish = func(ctx context.Context, _ *job.Result) error { return m.checkLeave(ctx, ruleOf(a)) }
	w.End = func(rec *control.Record, _ job.Result) (*job.Stage, error) {
		r, err := find(rec, TargetOf(ruleOf(a)))
		if err != nil {
			return nil, job.Fail(err)
		}
		return m.leave(rec, r)
	}
	return w
}

func (m *Migrator) moveBack(walk.Args) job.Work {
	w := m.mover.Work()
	w.End = func(rec *control.Record, result job.Result) (*job.Stage, error) {
		move.End(rec)
		return giveUpAfter(result), nil
	}
	w.Cancel = func(*control.Record) (*job.Stage, error) {
		return nil, operator.Refuse("the rule is gone, and its keys must get back to their own shards",
			"slow the job with `hashfold job resume ID --rate N`, or pause it")
	}
	return w
}

// sharded reports whether a key's shard can depend on the rules.
func (m *Migrator) sharded(rec *control.Record) bool {
	return len(rec.Shards) > 1 && !m.pool.Current().Cluster()
}

func without(layout control.Layout, r dualwrite.Rule) control.Layout {
	layout.Rules = slices.DeleteFunc(slices.Clone(layout.Rules), TargetOf(r).names)
	return layout
}

// checkLeave says whether the keys that a rule routes can be moved back.
func (m *Migrator) checkLeave(ctx context.Context, r dualwrite.Rule) error {
	rec, err := m.record(ctx)
	if err != nil || !m.sharded(rec) {
		return err
	}
	_, err = m.mover.Check(ctx, without(rec.Layout, r))
	return err
}

// leave takes a rule out of force within a change. It returns the stage that
// moves its keys back to the shards of their own names, if one is needed.
func (m *Migrator) leave(rec *control.Record, r dualwrite.Rule) (*job.Stage, error) {
	if !m.sharded(rec) {
		rec.Layout = without(rec.Layout, r)
		return nil, nil
	}
	if err := move.Idle(rec); err != nil {
		return nil, err
	}
	r.Phase = dualwrite.Moving
	edit(rec, r)
	return stage(kindMoveBack, r), move.Begin(rec, without(rec.Layout, r))
}

// change runs a step's edit, and returns what that reports. A dry run edits a
// copy of the record, so that it meets the same refusals.
func (m *Migrator) change(ctx context.Context, dryRun bool, terms []string, step func(*control.Record) (Step, error)) (Step, error) {
	rec, err := m.record(ctx)
	if err != nil {
		return Step{}, err
	}
	done, err := step(rec.Clone())
	if err != nil || done.Already {
		return done, err
	}
	if dryRun {
		return Step{Rule: done.Rule, DryRun: true, Terms: terms}, nil
	}
	if err := operator.Ask(ctx, terms...); err != nil {
		return Step{}, err
	}
	_, err = m.pool.Change(ctx, func(rec *control.Record) (err error) {
		if done, err = step(rec); err == nil && done.Already {
			return control.ErrUnchanged
		}
		return err
	})
	return done, err
}
