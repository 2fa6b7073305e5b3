package walk

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/move"
	"github.com/hashfold/hashfold/internal/operator"
)

// ErrChanged ends a tour whose position no longer holds.
var ErrChanged = operator.Refuse("the pool's servers, shards or rules changed during the scan", "run the command again")

// Tour is a walk over every shard in turn, outside any job. Its JSON form lets
// a client carry it from one request to the next. The zero value is the start.
type Tour struct {
	Shard int      `json:"shard"`
	At    Position `json:"at"`
	Done  bool     `json:"done"`
	// Layout identifies the placement of keys that the position holds for.
	Layout uint64 `json:"layout,string"`
	// Server is the run of the server that gave the position.
	Server string `json:"server,omitempty"`
}

// Visit handles a page of one shard, within an epoch.
type Visit func(ep *control.Epoch, shard int, page Page) error

// Run takes steps until the tour is done, or until enough, if set, says so.
// It holds up no change for longer than a step.
func (t *Tour) Run(ctx context.Context, pool *control.Pool, db int, w Walk, enough func() bool, visit Visit) error {
	var checked *control.Epoch
	for !t.Done && (enough == nil || !enough()) {
		began, seen := time.Now(), 0
		err := job.Paced(ctx, pool, func(ep *control.Epoch, size int) error {
			if ep != checked || t.At.Ended() {
				if err := t.check(ep, db); err != nil {
					return err
				}
				if err := t.checkServer(ctx, ep); err != nil {
					return err
				}
				checked = ep
			}
			page, at, err := w.Step(ctx, ep.Client(t.Shard, db), t.At, size)
			if err != nil {
				return fmt.Errorf("shard %s: %w", ep.Shard(t.Shard).Name, err)
			}
			if err := visit(ep, t.Shard, page); err != nil {
				return err
			}
			if t.At, seen = at, page.Seen; at.Ended() {
				t.Shard++
				t.Done = t.Shard == ep.NumShards()
			}
			return nil
		})
		if err != nil {
			return err
		}
		job.Scanned(ctx, seen, time.Since(began))
	}
	return nil
}

func (t *Tour) check(ep *control.Epoch, db int) error {
	rec := ep.Record()
	if err := cmp.Or(move.Idle(rec), operator.CheckDatabase(db, ep.Databases())); err != nil {
		return err
	}
	placement := []any{rec.Routing}
	for _, r := range rec.Rules {
		r.Phase, r.Opened = "", false
		placement = append(placement, r)
	}
	text, err := json.Marshal(placement)
	if err != nil {
		return err
	}
	layout := xxhash.Sum64(text)
	if t.Layout != 0 && t.Layout != layout || t.Shard < 0 || t.Shard >= ep.NumShards() {
		return ErrChanged
	}
	t.Layout = layout
	return nil
}

// checkServer refuses a cursor from before a restart, a failover or a
// replacement. The new process would take it, and pass over keys.
func (t *Tour) checkServer(ctx context.Context, ep *control.Epoch) error {
	info, err := job.ReadInfo(ctx, ep.Client(t.Shard, 0), "server")
	if err != nil {
		return fmt.Errorf("shard %s: %w", ep.Shard(t.Shard).Name, err)
	}
	if !t.At.Ended() && t.Server != info["run_id"] {
		return ErrChanged
	}
	t.Server = info["run_id"]
	return nil
}
