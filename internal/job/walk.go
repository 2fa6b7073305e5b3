package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/hashfold/hashfold/internal/control"
)

// walk works until every lane is done: shards at once, and a shard's lanes in turn.
func (r *run) walk(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	shards := map[string]bool{}
	for _, c := range r.snapshot().Lanes {
		if !c.Done && !shards[c.Shard] {
			shards[c.Shard] = true
			w := &walker{run: r, shard: c.Shard, size: 4 * leastSize}
			group.Go(func() error { return w.walk(ctx) })
		}
	}
	return group.Wait()
}

// walker works on one shard. Only it changes that shard's cursors meanwhile.
type walker struct {
	*run
	shard string
	size  int
	sizer sizer
	// checked is the epoch in which the shard's server was last identified.
	checked *control.Epoch
	// roundTrip is the part of a call's time that holds no server.
	roundTrip time.Duration

	// The last batch's cost.
	worked int
	took   time.Duration
}

func (w *walker) walk(ctx context.Context) error {
	for {
		if _, _, more := w.next(); !more {
			return nil
		}
		if err := w.persist(ctx, w.shard, func() error { return w.inside(ctx, w.step) }); err != nil {
			return err
		}
		w.throttle.pay(ctx, w.worked)
		if w.busy() {
			w.turns.rest(ctx, w.took)
		}
	}
}

// next returns the shard's first unfinished lane, and its position.
func (w *walker) next() (int, cursor, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, c := range w.progress.Lanes {
		if c.Shard == w.shard && !c.Done {
			return i, c, true
		}
	}
	return 0, cursor{}, false
}

func (w *walker) step(ctx context.Context, ep *control.Epoch) error {
	shard := ep.Record().Index(w.shard)
	if shard < 0 {
		return errReplan
	}
	if !ep.Healthy(shard) {
		return fmt.Errorf("shard %s is down", w.shard)
	}
	if w.checked != ep {
		if err := w.checkServer(ctx, ep, shard); err != nil {
			return err
		}
		w.roundTrip = roundTrip(ctx, ep.Client(shard, 0))
	}
	w.checked = nil // until the batch succeeds

	i, lane, _ := w.next()
	b := &Batch{Epoch: ep, Shard: shard, DB: lane.DB, Client: ep.Client(shard, lane.DB), Cursor: lane.At, Size: w.throttle.limit(w.size)}
	start := time.Now()
	if err := w.work.Batch(ctx, b); err != nil {
		return err
	}
	if !b.advanced {
		return errors.New("a batch did not advance its cursor")
	}
	w.checked, w.worked, w.took = ep, b.Worked, time.Since(start)
	if b.Held == 0 {
		b.Held = w.took
	}
	w.size = w.sizer.next(b.Size, max(b.Held-w.roundTrip, b.Held/8), w.busy())
	w.edit(func(p *progress) {
		p.Lanes[i].At, p.Lanes[i].Done = b.Cursor, b.Cursor == 0
		p.Lanes[i].Seen += int64(b.seen)
		p.add(b.result)
	})
	return nil
}

func roundTrip(ctx context.Context, c *redis.Client) time.Duration {
	least := time.Second
	for range 3 {
		start := time.Now()
		c.Ping(ctx)
		least = min(least, time.Since(start))
	}
	return least
}

// checkServers catches a server that changed between two batches without an error.
func (r *run) checkServers(ctx context.Context, ep *control.Epoch) error {
	checked := map[string]bool{}
	for _, c := range r.snapshot().Lanes {
		if shard := ep.Record().Index(c.Shard); shard >= 0 && !checked[c.Shard] {
			checked[c.Shard] = true
			if err := r.checkServer(ctx, ep, shard); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkServer starts a shard's lanes again if its server has restarted or been
// replaced, since a cursor means nothing to another process.
func (r *run) checkServer(ctx context.Context, ep *control.Epoch, shard int) error {
	name := ep.Shard(shard).Name
	info, err := ReadInfo(ctx, ep.Client(shard, 0), "server")
	if err != nil {
		return fmt.Errorf("shard %s: %w", name, err)
	}
	r.edit(func(p *progress) {
		for i, c := range p.Lanes {
			if c.Shard == name && c.Server != info["run_id"] {
				p.Lanes[i] = cursor{Lane: c.Lane, Server: info["run_id"]}
			}
		}
	})
	return nil
}
