package proxy

import (
	"bytes"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/resp"
)

// longestPause bounds the wait between two tries in a cluster.
const longestPause = 50 * time.Millisecond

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
	if b.redirected(p.reply) && b.overtaken(r, p) {
		p.reply = failure("TRYAGAIN the cluster changed, and the command was not run because a later one on its key had been")
		return next, false
	}
	return b.redirect(p.reply)
}

// overtaken reports whether a later command of the batch may have run on p's
// key, as when a cluster recovers between the two. None can follow a command on
// several keys: mind sees to that.
func (b *batch) overtaken(r *request, p *part) bool {
	if len(r.Keys) != 1 {
		return false
	}
	return slices.ContainsFunc(b.parts[r.first+r.parts:], func(later part) bool {
		l := later.lane
		if !slices.ContainsFunc(later.command.Keys, func(k dualwrite.Key) bool { return bytes.Equal(k.Name, p.command.Keys[0].Name) }) {
			return false
		}
		if l.call.Outcome == link.Answered && !l.call.Atomic {
			return !b.redirected(l.writer.Reply(later.op, later.command, &l.call.Replies))
		}
		return l.call.Outcome != link.Refused && l.call.Outcome != link.Unsent
	})
}

// redirection has a cluster's own words, since a script that has run may return an error with the same code.
var redirection = regexp.MustCompile(`^-((MOVED|ASK) \d+ \S*:\d+\r|TRYAGAIN (Multiple keys request|Slot is being trimmed)|` +
	`CLUSTERDOWN (The cluster is down|Hash slot not served)|UNBLOCKED force unblock)`)

// redirected reports whether a reply says that a cluster ran nothing, and may do so elsewhere or later.
func (b *batch) redirected(reply []byte) bool {
	return b.epoch.Cluster() && len(reply) > 0 && reply[0] == '-' && redirection.Match(reply)
}

// redirect follows a cluster's redirections, for as long as the backend timeout.
func (b *batch) redirect(reply []byte) (next attempt, again bool) {
	s := b.session
	timeout := s.settings.Limits.BackendTimeout
	if !b.redirected(reply) || b.waited > timeout || s.killed.Load() || resp.HasCode(reply, "CLUSTERDOWN") && s.server.outage.age() > timeout {
		return next, false
	}
	// The first two hops are at once. After them the cluster needs time.
	next = attempt{alone: true, mode: b.mode, waited: b.waited + min(max(b.waited/4, time.Millisecond), longestPause)}
	if b.waited > time.Millisecond {
		time.Sleep(next.waited - b.waited)
	}
	if moved, ask := resp.HasCode(reply, "MOVED"), resp.HasCode(reply, "ASK"); moved || ask {
		fields := bytes.Fields(reply)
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

// outage times a run of CLUSTERDOWN replies. Every master gives them while one
// is being replaced, which is worth a wait. A cluster that stays down is not.
type outage struct {
	mu          sync.Mutex
	first, last time.Time
}

// age notes one more such reply, and returns how long they have been coming.
func (o *outage) age() time.Duration {
	const gap = 5 * time.Second // without any, after which the next starts a new run
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	if now.Sub(o.last) > gap {
		o.first = now
	}
	o.last = now
	return now.Sub(o.first)
}
