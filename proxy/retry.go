package proxy

import (
	"bytes"
	"time"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/resp"
)

// attempt says how to run a command again. That is done only when a backend has
// said that it did not run.
type attempt struct {
	alone bool // in a MULTI of its own
	mode  dualwrite.Mode
	// A cluster's redirection.
	addr   string
	asking bool
	waited time.Duration
}

// recover finds the reply for a part that has none, or has an error.
func (b *batch) recover(r *request, p *part) {
	call := &p.lane.call
	switch call.Outcome {
	case link.Answered:
	case link.Refused:
		p.reply = call.Refusal
	default:
		p.reply = lost(b.epoch, p.lane.shard, call)
	}
	if b.tx == nil {
		if next, again := b.nextAttempt(r, p); again {
			p.reply = b.session.try(*p.command, next)
		}
	}
	if resp.IsError(p.reply) {
		p.lane.failures++
	}
}

func (b *batch) nextAttempt(r *request, p *part) (next attempt, again bool) {
	next = b.attempt
	refused := p.lane.call.Outcome == link.Refused
	switch {
	case refused && !p.lane.call.Alone:
		// One bad command discards a whole MULTI. Alone, each meets only its own fate.
		next.alone = true
		return next, true
	case refused && b.mode != dualwrite.Bare && bytes.Contains(p.reply, []byte("OOM command not allowed")):
		next.mode = dualwrite.Bare
		return next, !ruled(p.command) || dualwrite.CanGoBare(p.command, r.db)
	case refused && bytes.HasPrefix(p.reply, []byte(discardedBecause)):
		p.reply = append([]byte{'-'}, p.reply[len(discardedBecause):]...)
	}
	return b.redirect(p.reply)
}

// redirect follows a cluster's MOVED, ASK or TRYAGAIN, for as long as the backend timeout.
func (b *batch) redirect(reply []byte) (next attempt, again bool) {
	s := b.session
	moved, ask := resp.HasCode(reply, "MOVED"), resp.HasCode(reply, "ASK")
	if !b.epoch.Cluster() || !moved && !ask && !resp.HasCode(reply, "TRYAGAIN") || b.waited > s.settings.Limits.BackendTimeout || s.killed.Load() {
		return next, false
	}
	// The first two hops are at once. After them the cluster needs time.
	next = attempt{alone: true, mode: b.mode, waited: b.waited + max(b.waited/4, time.Millisecond)}
	if b.waited > time.Millisecond {
		time.Sleep(next.waited - b.waited)
	}
	if fields := bytes.Fields(reply); moved || ask {
		addr := string(fields[len(fields)-1])
		_, known := s.server.pool.Current().ShardAt(addr)
		if known {
			next.addr, next.asking = addr, ask
		}
		if moved || !known {
			s.server.pool.Redirect(addr)
		}
	}
	return next, true
}
