package move

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
)

// Moved counts the keys that a job moved. Those that sessions brought first are not among them.
const Moved = "moved"

// Work returns the stage that brings every key of the move in progress. One
// pass is enough, since no key ever arrives where the old layout put it. A
// caller may replace End and Cancel, which must then call [End] and [Reverse].
func (m *Mover) Work() job.Work {
	var rooms rooms
	return job.Work{
		Moves: true,
		Lanes: lanes,
		Batch: func(ctx context.Context, b *job.Batch) error { return m.batch(ctx, b, &rooms) },
		Finish: func(ctx context.Context, _ *job.Result) error {
			return m.eachDatabase(ctx, clearTickets)
		},
		End: func(rec *control.Record, _ job.Result) (*job.Stage, error) {
			End(rec)
			return nil, nil
		},
		Cancel: func(rec *control.Record) (*job.Stage, error) {
			Reverse(rec)
			return Stage(), nil
		},
		// Sessions may have claimed tickets since Finish. One left behind does no harm.
		Tidy: func(ctx context.Context) { _ = m.eachDatabase(ctx, clearTickets) },
	}
}

func lanes(ctx context.Context, ep *control.Epoch) ([]job.Lane, error) {
	rec := ep.Record()
	if rec.From == nil {
		return nil, nil
	}
	var all []job.Lane
	sources, _ := ends(*rec.From, rec.Layout)
	for _, name := range sources {
		some, err := job.OnShard(ctx, ep, rec.Index(name))
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	return all, nil
}

func (m *Mover) batch(ctx context.Context, b *job.Batch, rooms *rooms) error {
	var h haul
	start := time.Now()
	keys, err := b.Scan(ctx, "", "")
	if err != nil {
		return err
	}
	h.timed(start)
	t := m.trafficOf(b.Epoch)
	b.Worked = 0
	for w, keys := range leaving(b.Epoch, b.Shard, b.DB, keys) {
		r := t.route(w)
		if err := r.reachable(); err != nil {
			return err
		}
		if err := rooms.check(ctx, r); err != nil {
			return err
		}
		if err := r.carryAll(ctx, keys, &h); err != nil {
			return err
		}
		b.Worked += len(keys)
	}
	// The cursor must not pass a key that a failover could put back.
	if err := t.route(way{b.Shard, b.Shard, b.DB}).from.replicate(ctx); err != nil {
		return err
	}
	b.Held = h.held
	b.Count(Moved, h.moved)
	return nil
}

// leaving sorts a shard's keys by where they go. It leaves out those that stay,
// those that have arrived, and strays that the old layout never put there.
func leaving(ep *control.Epoch, shard, db int, keys []string) map[way][]string {
	ways := map[way][]string{}
	var name []byte
	scratch := make([]byte, 0, 128)
	for _, key := range keys {
		name = append(name[:0], key...)
		if w, moves := wayOf(ep, db, name, scratch); moves && w.source == shard {
			ways[w] = append(ways[w], key)
		}
	}
	return ways
}

// eachDatabase calls f for each database that has keys, on every shard.
func (m *Mover) eachDatabase(ctx context.Context, f func(context.Context, *redis.Client) error) error {
	return job.Inside(ctx, m.pool, func(ep *control.Epoch) error {
		lanes, err := job.Everywhere(ctx, ep)
		for _, lane := range lanes {
			err = cmp.Or(err, f(ctx, ep.Client(ep.Record().Index(lane.Shard), lane.DB)))
		}
		return err
	})
}

// clearTickets drops the tickets, and the partial copies that they list. That
// is safe at any time: a mover whose ticket is void starts again.
func clearTickets(ctx context.Context, c *redis.Client) error {
	names := []string{keyspace.Tickets}
	copies := c.HScan(ctx, keyspace.Tickets, 0, copyPrefix+"*", 1000).Iterator()
	for name := range copies.Vals(ctx) {
		if strings.HasPrefix(name, copyPrefix) { // values are listed too
			names = append(names, name)
		}
	}
	return cmp.Or(copies.Err(), c.Unlink(ctx, names...).Err())
}
