package migration

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/internal/walk"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
)

// collisions counts the keys that recheck found under the hashes' names.
const collisions = "collisions"

// recheck looks for keys that took a hash's name behind start's scan. The
// backfill would write over such a key's fields, and a rollback would take it
// apart. In phase moving the names are closed and nothing is folded, so what
// this scan finds is final, and the rule can still leave without a trace.
func (m *Migrator) recheck(a walk.Args) job.Work {
	return job.Work{
		Lanes: job.InDatabase(a.DB),
		Batch: func(ctx context.Context, b *job.Batch) error {
			rule, err := a.In(b.Epoch)
			if err != nil {
				return job.Fail(err)
			}
			// The job's rate is for work on keys, and would drag out a look at their names.
			b.Size = max(b.Size, 256)
			names, err := b.Scan(ctx, rule.HashGlob(), "")
			b.Worked = 0
			for _, name := range names {
				if rule.IsHash([]byte(name)) {
					b.Count(collisions, 1)
					b.Note(keyspace.Text(name))
				}
			}
			return err
		},
		End: func(rec *control.Record, result job.Result) (*job.Stage, error) {
			if result.Counts[collisions] == 0 {
				return job.NewStage(kindBackfill, a), advance(rec, a, dualwrite.Copying)
			}
			rule, err := find(rec, TargetOf(ruleOf(a)))
			if err != nil {
				return nil, job.Fail(err)
			}
			if moveBack, err := m.leave(rec, rule); moveBack != nil || err != nil {
				return moveBack, err
			}
			return giveUpAfter(result), nil
		},
	}
}

// giveUpAfter returns the stage that fails a job whose rule was withdrawn by
// recheck, and otherwise nil. A stage cannot both change the record and fail.
func giveUpAfter(result job.Result) *job.Stage {
	if result.Counts[collisions] == 0 {
		return nil
	}
	return job.NewStage(kindGiveUp, fmt.Sprintf("keys took the hashes' names while the rule was being checked (%s), "+
		"so it was rolled back before anything was folded: start it with --hash or --adopt",
		strings.Join(result.Notes[:min(len(result.Notes), 5)], ", ")))
}

func giveUp(cause string) job.Work {
	return job.Work{Lanes: func(context.Context, *control.Epoch) ([]job.Lane, error) {
		return nil, job.Fail(errors.New(cause))
	}}
}
