package proxy

import (
	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/resp"
)

// A backend hangs up on a request that is over its own limits, which cannot be
// set below 1 MiB. bulky leaves room for what a link adds to a call.
const bulky = 1<<20 - 128<<10

// isolate gives a bulky lane a link that no other session is using. If there is
// none to be had, the shared one must do.
func (b *batch) isolate(l *lane) {
	if l.own != nil || b.tx.watching(l.shard) != nil {
		return
	}
	p, err := b.links.private(linkKind{which: l.shard, db: l.homeDB, protocol: b.session.protocol, timed: true})
	if err != nil {
		return
	}
	// A cluster's shard can have several lanes, which must keep their order.
	for _, other := range b.lanes {
		if other.shard == l.shard && other.link != nil {
			other.link, other.own = p.Link, p
		}
	}
	b.borrowed = append(b.borrowed, p)
}

// giveBack releases the links that isolate took, once their calls have ended.
func (b *batch) giveBack() {
	for _, l := range b.lanes {
		if l.own != nil && mayHangUp(&l.call) {
			l.own.Close()
		}
		l.own = nil
	}
	for _, p := range b.borrowed {
		p.release()
	}
	b.borrowed = nil
}

// mayHangUp reports whether a call's last reply could be a backend's last words.
func mayHangUp(c *link.Call) bool {
	return c.Outcome != link.Answered || c.Count > 0 && resp.HasCode(c.Replies.At(c.Count-1), "ERR Protocol")
}
