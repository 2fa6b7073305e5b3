package walk

import (
	"context"
	"sync"
	"time"

	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/move"
)

// Headroom makes a job wait before it fills a shard. It is safe for concurrent use.
type Headroom struct {
	// MayFree marks a job that deletes as it writes. Such a job may be what
	// frees a full shard, so it waits only if the shard has grown since it began.
	MayFree bool

	shards sync.Map // name to *headroom, which belongs to that shard's lane
}

type headroom struct {
	first int64     // bytes in use when the job came to the shard
	until time.Time // no need to look again before then
}

// slack is growth that a batch's own buffers and scripts can account for.
const slack = 512 << 10

// Check returns the reason to wait, if there is one.
func (h *Headroom) Check(ctx context.Context, b *job.Batch) error {
	entry, _ := h.shards.LoadOrStore(b.Epoch.Shard(b.Shard).Name, new(headroom))
	shard := entry.(*headroom)
	if time.Now().Before(shard.until) {
		return nil
	}
	info, err := job.ReadInfo(ctx, b.Client, "memory")
	if err != nil {
		return err
	}
	used, limit := info.Int("used_memory"), info.Int("maxmemory")
	if shard.first == 0 {
		shard.first = used
	}
	// No server fills faster than a byte a nanosecond.
	switch spare := limit - limit/10 - used; {
	case limit == 0:
		shard.until = time.Now().Add(100 * time.Millisecond)
		return nil
	case spare > 0:
		shard.until = time.Now().Add(min(time.Duration(spare), 100*time.Millisecond))
		return nil
	case h.MayFree && used <= shard.first+slack:
		return nil
	}
	return move.Room(ctx, b.Client)
}
