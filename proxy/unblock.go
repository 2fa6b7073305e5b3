package proxy

import (
	"context"
	"errors"
	"net"
	"strconv"
	"time"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/resp"
)

// unblockTimeout bounds each step of unblocking, since a change may be waiting for it.
const unblockTimeout = time.Second

// unblock ends a blocked call as if its time were up. Closing the link instead
// could lose an element that is on its way, unless its client has left anyway.
func (p *private) unblock(ctx context.Context, call *link.Call) {
	// The call may not have reached the backend yet, so it is asked for again.
	for wait := 5 * time.Millisecond; wait < unblockTimeout && !errors.Is(context.Cause(ctx), errQuit) && p.askToUnblock(); wait *= 2 {
		select {
		case <-call.Waiter.Done():
			return
		case <-time.After(wait):
		}
	}
	p.Close()
	call.Waiter.Wait()
}

func (p *private) askToUnblock() bool {
	// After a failover, the same id is another client's.
	l, err := p.home.unblocker(p.kind.which)
	if err != nil || l.Target() != p.Target() {
		return false
	}
	var call link.Call
	call.Command("CLIENT", []byte("UNBLOCK"), strconv.AppendInt(nil, p.id, 10))
	l.Do(&call)
	return call.Outcome == link.Answered && !resp.IsError(call.Replies.At(0))
}

// unblocker returns a link that works while the epoch is ending. Thousands of
// clients can need it at once, too many to have a connection each.
func (ls *links) unblocker(shard int) (*link.Link, error) {
	return ls.unblockers[shard].Get(func() (*link.Link, error) {
		ctx, cancel := context.WithTimeout(ls.ctx, unblockTimeout)
		defer cancel()
		return link.Open(func(wrap func(net.Conn) net.Conn) (*endpoint.Conn, error) {
			return ls.server.pool.DialFree(ctx, ls.epoch.Shard(shard), control.DialOptions{Wrap: wrap})
		}, link.Options{Timeout: unblockTimeout})
	})
}
