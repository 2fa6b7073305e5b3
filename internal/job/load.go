package job

import (
	"context"
	"time"

	"github.com/hashfold/hashfold/internal/control"
)

// gossip is what Run last heard and said of the pool's load.
type gossip struct {
	at, told time.Time
	heard    string
}

// sense finds out whether another proxy is busy, and tells the others if this one is.
func (r *Runner) sense(ctx context.Context, g *gossip) {
	if time.Since(g.at) < beat/2 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, stateTimeout)
	defer cancel()
	if heard, err := r.pool.State().Get(ctx, busyField); err == nil {
		if heard != g.heard && !g.at.IsZero() {
			r.busyUntil.Store(new(time.Now().Add(control.BusyFor)))
		}
		g.at, g.heard = time.Now(), heard
	}
	if r.pool.Load() == control.Busy && time.Since(g.told) > time.Second {
		g.told = time.Now()
		_, _ = r.pool.State().Incr(ctx, busyField, 1) // it is said again in a second
	}
}

// busy reports whether jobs should make way for any proxy's clients.
func (r *Runner) busy() bool {
	until := r.busyUntil.Load()
	return until != nil && time.Now().Before(*until) || r.pool.Load() != control.Idle
}
