// Package move takes keys from where the record's old layout put them to where
// the new one does. Sessions bring the keys that they are about to use, and a
// job brings the rest. Both follow one protocol, in any number of proxies:
//
//  1. On the target, claim the key's ticket, or share the one that is there.
//  2. On the source, read the value and its absolute expiry.
//  3. On the target, restore the key if the ticket is unchanged and the name is free.
//  4. Delete the key from the source.
//  5. Before serving the key, void its ticket.
//
// Nothing writes to a source, and a key is served only once its source lacks
// it. So while both hold the key, they hold the same value. A mover that read
// the value holds a ticket from before step 4, which step 5 voids: however long
// it stalls, it cannot bring back a key that a client has deleted. Its late
// step 4 deletes nothing, and the next change fences its connections.
package move

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/operator"
)

// Kind is the stage that only moves keys. It has no arguments.
const Kind = "move"

// Mover moves keys. It is safe for concurrent use.
type Mover struct {
	pool    *control.Pool
	current atomic.Pointer[traffic]
}

// New returns a Mover, and gives the runner its handler for [Kind].
func New(pool *control.Pool, runner *job.Runner) *Mover {
	m := &Mover{pool: pool}
	job.Register(runner, Kind, func(struct{}) job.Work { return m.Work() })
	return m
}

// Stage returns a stage of [Kind].
func Stage() *job.Stage { return job.NewStage(Kind, struct{}{}) }

// Idle refuses while keys are moving.
func Idle(rec *control.Record) error {
	if rec.From == nil {
		return nil
	}
	var running []string
	for _, j := range job.In(rec) {
		running = append(running, fmt.Sprintf("job %d: %s", j.ID, j.Title))
	}
	return operator.Refuse("keys are moving, and only one move runs at a time",
		"wait with `hashfold job wait`, then run this again", running...)
}

// Begin starts a move to next. Call it within a change that also adds or
// advances a job, to a stage that does [Mover.Work].
func Begin(rec *control.Record, next control.Layout) error {
	if err := Idle(rec); err != nil {
		return err
	}
	from := rec.Layout
	rec.From, rec.Layout = &from, next
	return nil
}

// Reverse turns the move in progress around, within a change. The job must go
// to a new stage, since its cursors no longer hold.
func Reverse(rec *control.Record) {
	if rec.From != nil {
		from := rec.Layout
		rec.From, rec.Layout = &from, *rec.From
	}
}

// End closes a move whose keys have all arrived, within a change. Shards that
// the layout does not use leave the pool.
func End(rec *control.Record) {
	rec.From = nil
	rec.Shards = slices.DeleteFunc(rec.Shards, func(s control.Shard) bool { return rec.Routing.Index(s.Name) < 0 })
}
