package control

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/clock"
)

// Both waits only bound the pause. Safety comes from the kill that ends them.
const (
	// grace is how long a proxy that shows no sign of life holds a change up.
	// It leaves room for the rest of the change within a second.
	grace = 800 * time.Millisecond
	// patience is the same for a proxy that answers its bell but is still at work.
	patience = 3 * time.Second
)

// fence returns once a shard has no connection from before version. The shard
// must already refuse new ones. since is when the wait began.
func (n *node) fence(ctx context.Context, version uint64, since time.Time) error {
	for rung := false; ; rung = true {
		list, err := n.clients(ctx)
		if err != nil {
			return err
		}
		waited := time.Since(since)
		alive := map[string]bool{}
		var doomed []client
		for _, c := range list {
			switch {
			case !c.isBell():
			case !rung && c.proxy != n.pool.id:
				doomed = append(doomed, c)
				// A finisher that comes late has yet to see who answers.
				alive[c.proxy] = waited < patience
			default:
				alive[c.proxy] = c.idle <= time.Second && waited < patience
			}
		}
		waiting := false
		for _, c := range list {
			switch {
			case !c.olderThan(version):
			case waited < grace || alive[c.proxy]:
				waiting = true
			default:
				n.pool.log.Warn("killing a connection that holds up a change", "shard", n.Name, "proxy", c.proxy, "from", c.addr)
				doomed = append(doomed, c)
			}
		}
		if err := n.kill(ctx, doomed); err != nil || !waiting {
			return err
		}
		if !clock.Sleep(ctx, backoff(since)) {
			return context.Cause(ctx)
		}
	}
}

// killOlder is fence without the wait.
func (n *node) killOlder(ctx context.Context, version uint64) error {
	list, err := n.clients(ctx)
	if err != nil {
		return err
	}
	return n.kill(ctx, slices.DeleteFunc(list, func(c client) bool { return !c.olderThan(version) }))
}

func (n *node) kill(ctx context.Context, doomed []client) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := n.admin.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, c := range doomed {
			// Ids start again when a server restarts, so one alone could hit a stranger.
			pipe.Do(ctx, "CLIENT", "KILL", "ID", c.id, "ADDR", c.addr)
		}
		return nil
	})
	return err
}
