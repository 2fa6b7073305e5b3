package move

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/job"
)

// memory is a server's use of it, in bytes. The limit is 0 if there is none, or
// if the server may evict any key.
type memory struct{ used, limit int64 }

func readMemory(ctx context.Context, c *redis.Client) (memory, error) {
	info, err := job.ReadInfo(ctx, c, "memory")
	if err != nil || strings.HasPrefix(info["maxmemory_policy"], "allkeys-") {
		return memory{}, err
	}
	return memory{used: info.Int("used_memory") - info.Int("mem_not_counted_for_evict"), limit: info.Int("maxmemory")}, nil
}

// spare is what a job may add. A twentieth of the limit is kept for clients.
func (m memory) spare() int64 {
	if m.limit == 0 {
		return 1 << 40
	}
	return m.limit - m.limit/20 - m.used
}

func (m memory) percent() float64 { return 100 * float64(m.used) / float64(m.limit) }

func (m memory) shortage() error {
	if m.spare() > 0 {
		return nil
	}
	return fmt.Errorf("low on memory (%s of %s used): raise maxmemory or delete keys",
		humanize.IBytes(uint64(m.used)), humanize.IBytes(uint64(m.limit)))
}

// Room returns an error if a server is too near its memory limit for a job to
// add to it. A server that may evict any key always has room.
func Room(ctx context.Context, c *redis.Client) error {
	m, err := readMemory(ctx, c)
	if err != nil {
		return err
	}
	return m.shortage()
}

// rooms makes a move wait before it fills a shard. It is safe for concurrent use.
type rooms struct {
	until sync.Map // shard name to the time until which it counts as having room
}

// check returns the reason why the job may not use a route, if there is one.
func (rs *rooms) check(ctx context.Context, r *route) error {
	if until, ok := rs.until.Load(r.to.name); ok && time.Now().Before(until.(time.Time)) {
		return nil
	}
	target, err := readMemory(ctx, r.to.client)
	if err != nil {
		return r.to.fault(err)
	}
	if spare := target.spare(); spare > 0 {
		// No server fills faster than a byte a nanosecond.
		rs.until.Store(r.to.name, time.Now().Add(min(time.Duration(spare), time.Second)))
		return nil
	}
	if r.mutual() {
		// Two full shards would wait for each other for ever, so the fuller goes on.
		// A point of slack saves them from taking turns at every batch.
		source, err := readMemory(ctx, r.from.client)
		if err != nil {
			return r.from.fault(err)
		}
		if source.spare() <= 0 && source.percent()+1 >= target.percent() {
			return nil
		}
	}
	return r.to.fault(target.shortage())
}

// mutual reports whether the move may take keys the opposite way too.
func (r *route) mutual() bool {
	rec := r.ep.Record()
	sources, targets := ends(*rec.From, rec.Layout)
	return slices.Contains(sources, r.to.name) && slices.Contains(targets, r.from.name)
}
