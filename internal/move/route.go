package move

import (
	"context"
	"crypto/rand"
	_ "embed" // for the scripts
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/keyspace"
)

const (
	// callKeys and callBytes bound one script's work, and so how long it holds
	// a server. A key of more than callBytes is copied in pieces.
	callKeys  = 512
	callBytes = 256 << 10

	ticketLen = 12
)

// What dump.lua gives in place of an expiry.
const (
	tooBig = -1
	gone   = -2
)

var (
	//go:embed lua/claim.lua
	claimText string
	//go:embed lua/dump.lua
	dumpText string
	//go:embed lua/restore.lua
	restoreText string

	claimScript   = redis.NewScript(claimText)
	dumpScript    = redis.NewScript(dumpText)
	restoreScript = redis.NewScript(restoreText)
)

// way names a route.
type way struct{ source, target, db int }

// route carries one database's keys from one shard to another, for one epoch.
// Its callers must be inside that epoch.
type route struct {
	*traffic
	way
	from, to side
	// laden says that the last round found keys on the source, so the next had
	// better not ask first. The goroutine that runs rounds owns it.
	laden bool

	mu      sync.Mutex
	next    *round // gathers keys while another round runs
	running bool
}

// parcel is a key on its way.
type parcel struct {
	key, ticket string
	expiry      int64 // Unix milliseconds, or 0
	payload     string
}

// haul is the outcome of carrying some keys.
type haul struct {
	moved int64
	big   []string      // left on the source, for carryBig
	held  time.Duration // the longest call
}

// timed notes how long a call took, as in defer h.timed(time.Now()).
func (h *haul) timed(start time.Time) { h.held = max(h.held, time.Since(start)) }

// carry takes keys through steps 1 to 4. When it succeeds, the source has none
// of them but the big ones.
func (r *route) carry(ctx context.Context, keys []string, h *haul) error {
	for some := range slices.Chunk(keys, callKeys) {
		for len(some) > 0 {
			parcels, err := r.claim(ctx, some, h)
			if err != nil {
				return err
			}
			if some, err = r.carryClaimed(ctx, parcels, h); err != nil {
				return err
			}
		}
	}
	return nil
}

// carryClaimed returns the keys whose tickets were voided on the way.
func (r *route) carryClaimed(ctx context.Context, parcels []parcel, h *haul) (again []string, err error) {
	for len(parcels) > 0 {
		if err := ending(r.ep); err != nil {
			return nil, err
		}
		n, err := r.dump(ctx, parcels, h)
		if err != nil {
			return nil, err
		}
		loaded := make([]parcel, 0, n)
		for i, p := range parcels[:n] {
			if p.expiry == tooBig {
				h.big = append(h.big, p.key)
			} else if p.expiry != gone {
				loaded = append(loaded, p)
			}
			parcels[i].payload = ""
		}
		parcels = parcels[n:]
		lacking, err := r.deliver(ctx, loaded, h)
		if err != nil {
			return nil, err
		}
		again = append(again, lacking...)
	}
	return again, nil
}

func (r *route) claim(ctx context.Context, keys []string, h *haul) ([]parcel, error) {
	defer h.timed(time.Now())
	args := make([]any, 1, 1+len(keys))
	args[0] = rand.Text()[:ticketLen]
	for _, key := range keys {
		args = append(args, key)
	}
	tickets, err := claimScript.Run(ctx, r.to.client, []string{keyspace.Tickets}, args...).Text()
	if err == nil && len(tickets) != ticketLen*len(keys) {
		err = errors.New(keyspace.Tickets + " holds something other than tickets: delete it")
	}
	if err != nil {
		return nil, r.to.fault(err)
	}
	parcels := make([]parcel, len(keys))
	for i, key := range keys {
		parcels[i] = parcel{key: key, ticket: tickets[i*ticketLen:][:ticketLen]}
	}
	return parcels, nil
}

// dump fills the first parcels, and returns how many.
func (r *route) dump(ctx context.Context, parcels []parcel, h *haul) (int, error) {
	defer h.timed(time.Now())
	keys := make([]string, len(parcels))
	for i, p := range parcels {
		keys[i] = p.key
	}
	reply, err := dumpScript.Run(ctx, r.from.client, keys, callBytes, r.ep.Server(r.source).ExpireTime).Slice()
	if err != nil {
		return 0, r.from.fault(err)
	}
	for i := range len(reply) / 2 {
		parcels[i].expiry, _ = reply[2*i].(int64)
		parcels[i].payload, _ = reply[2*i+1].(string)
	}
	return len(reply) / 2, nil
}

// deliver restores parcels and deletes them from the source. It returns the
// keys that did not arrive, because their tickets were void.
func (r *route) deliver(ctx context.Context, parcels []parcel, h *haul) (lacking []string, err error) {
	if len(parcels) == 0 {
		return nil, nil
	}
	keys, args := make([]string, 1, 1+len(parcels)), make([]any, 0, 3*len(parcels))
	keys[0] = keyspace.Tickets
	for _, p := range parcels {
		keys, args = append(keys, p.key), append(args, p.ticket, p.expiry, p.payload)
	}
	start := time.Now()
	positions, err := restoreScript.Run(ctx, r.to.client, keys, args...).Int64Slice()
	h.timed(start)
	if err != nil {
		return nil, r.to.fault(err)
	}
	arrived := keys[1:]
	for _, i := range slices.Backward(positions) {
		lacking = append(lacking, arrived[i])
		arrived = slices.Delete(arrived, int(i), int(i)+1)
	}
	return lacking, r.release(ctx, arrived, h)
}

// release deletes keys that the target holds from the source.
func (r *route) release(ctx context.Context, keys []string, h *haul) error {
	if len(keys) == 0 {
		return nil
	}
	// A failover of the target must not lose the only copy.
	if err := r.to.replicate(ctx); err != nil {
		return err
	}
	n, err := r.from.client.Unlink(ctx, keys...).Result()
	h.moved += n
	if err != nil {
		return r.from.fault(err)
	}
	return nil
}

// void is step 5, for keys that the source was seen to lack.
func (r *route) void(ctx context.Context, keys []string) error {
	// A failover of the source must not bring an old value back.
	if err := r.from.replicate(ctx); err != nil {
		return err
	}
	if err := r.to.client.HDel(ctx, keyspace.Tickets, keys...).Err(); err != nil {
		return r.to.fault(err)
	}
	return nil
}

// reachable fails fast if either shard is known to be down.
func (r *route) reachable() error {
	for _, shard := range []int{r.source, r.target} {
		if !r.ep.Healthy(shard) {
			return fmt.Errorf("shard %s is down", r.ep.Shard(shard).Name)
		}
	}
	return nil
}

// ending returns control.ErrStale once a change is waiting for the epoch.
func ending(ep *control.Epoch) error {
	select {
	case <-ep.Done():
		return control.ErrStale
	default:
		return nil
	}
}
