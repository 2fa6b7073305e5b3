package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/resp"
)

const (
	// maxIdlePrivate is how many unused private links are kept for a shard.
	maxIdlePrivate = 64
	// settling is how long subscribers are given to reach a new server before it is published to.
	settling = 3 * time.Second
)

// backends holds the links of each epoch that is in use.
type backends struct {
	mu     sync.Mutex
	epochs map[*control.Epoch]*links
	since  map[control.Shard]time.Time // when each shard of the latest epoch was first seen
}

// links are one epoch's connections. The epoch closes them when it is over.
type links struct {
	server *Server
	epoch  *control.Epoch
	since  []time.Time
	vigils []vigil

	ctx        context.Context // ends when they are retired
	stop       context.CancelFunc
	unblockers []link.Slot

	mu      sync.Mutex // guards the rest
	groups  map[linkKind]*linkGroup
	idle    map[linkKind][]*private
	clients map[int]*redis.Client
}

// linkKind tells apart links that cannot stand in for each other. which is a
// stripe for a group, and a shard for a private link.
type linkKind struct {
	which, db int
	protocol  resp.Protocol
	timed     bool // it fails if its backend is silent for the backend timeout
}

// linkGroup has a shared link for each shard.
type linkGroup struct {
	*links
	kind  linkKind
	slots []link.Slot
}

// One goroutine reads each link, so a machine with many cores gets several to a shard.
var stripes = int64(max(1, runtime.GOMAXPROCS(0)/4))

func (s *Server) linksOf(ep *control.Epoch) *links {
	all := &s.backends
	all.mu.Lock()
	defer all.mu.Unlock()
	if ls := all.epochs[ep]; ls != nil {
		return ls
	}
	ls := &links{server: s, epoch: ep, groups: map[linkKind]*linkGroup{}, idle: map[linkKind][]*private{}, clients: map[int]*redis.Client{}}
	ls.vigils, ls.unblockers = make([]vigil, ep.NumShards()), make([]link.Slot, ep.NumShards())
	ls.ctx, ls.stop = context.WithCancel(s.ctx)
	since := map[control.Shard]time.Time{}
	for _, shard := range ep.Record().Shards {
		seen, known := all.since[shard]
		if !known && all.since != nil {
			seen = time.Now()
		}
		since[shard], ls.since = seen, append(ls.since, seen)
	}
	if all.epochs == nil {
		all.epochs = map[*control.Epoch]*links{}
	}
	all.epochs[ep], all.since = ls, since
	go ls.retire()
	return ls
}

func (ls *links) retire() {
	select {
	case <-ls.epoch.Done():
		// Sessions are still leaving the epoch, and may have commands to unblock.
		select {
		case <-time.After(5 * time.Second):
		case <-ls.server.ctx.Done():
		}
	case <-ls.server.ctx.Done():
	}
	all := &ls.server.backends
	all.mu.Lock()
	delete(all.epochs, ls.epoch)
	all.mu.Unlock()
	ls.stop()
	for i := range ls.unblockers {
		if l := ls.unblockers[i].Ready(); l != nil {
			l.Close()
		}
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, c := range ls.clients {
		_ = c.Close()
	}
}

// anyShard returns the shard for commands without keys. It changes seldom, so
// that published messages keep their order.
func (ls *links) anyShard() int {
	best := -1
	for i, since := range ls.since {
		switch {
		case !ls.epoch.Healthy(i):
		case since.IsZero() || time.Since(since) > settling:
			return i
		case best < 0:
			best = i
		}
	}
	return max(best, 0)
}

// free returns a client that works while the epoch is ending or a script holds
// the shard. It is not fenced, so it must not touch keys.
func (ls *links) free(shard int) *redis.Client {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.clients[shard] == nil {
		addr, _ := endpoint.Parse(ls.epoch.Shard(shard).Addr) // the epoch has parsed it before
		ls.clients[shard] = ls.server.pool.FreeClient(addr, 0)
	}
	return ls.clients[shard]
}

// group returns the session's shared links in an epoch.
func (s *session) group(ep *control.Epoch) *linkGroup {
	if g := s.shared; g != nil && g.epoch == ep && g.kind.db == s.db && g.kind.protocol == s.protocol {
		return g
	}
	ls, kind := s.server.linksOf(ep), linkKind{which: int(s.id % stripes), db: s.db, protocol: s.protocol}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.groups[kind] == nil {
		g := &linkGroup{links: ls, kind: kind, slots: make([]link.Slot, ep.NumShards())}
		ls.groups[kind] = g
		// Dialing them all at once keeps the pause after a change short.
		for shard := range g.slots {
			go func() { _, _ = g.dial(shard) }()
		}
	}
	s.shared = ls.groups[kind]
	return s.shared
}

func (g *linkGroup) link(shard int) (*link.Link, error) {
	if err := g.busy(shard); err != nil {
		return nil, err
	}
	if l := g.slots[shard].Ready(); l != nil {
		return l, nil
	}
	return g.dial(shard)
}

func (g *linkGroup) dial(shard int) (*link.Link, error) {
	return g.slots[shard].Get(func() (*link.Link, error) {
		return g.open(linkKind{which: shard, db: g.kind.db, protocol: g.kind.protocol, timed: true})
	})
}

func (ls *links) open(kind linkKind) (*link.Link, error) {
	var timeout time.Duration
	if kind.timed {
		timeout = ls.server.settings.Load().Limits.BackendTimeout
	}
	return link.Open(func(wrap func(net.Conn) net.Conn) (*endpoint.Conn, error) {
		return ls.epoch.Dial(ls.server.ctx, kind.which, control.DialOptions{DB: kind.db, RESP3: kind.protocol == resp.V3, Wrap: wrap})
	}, link.Options{Timeout: timeout, OnFailure: func(err error) {
		if !ended(ls.epoch) && !errors.Is(err, net.ErrClosed) {
			ls.server.log.Warn("lost a link", "shard", ls.epoch.Shard(kind.which).Name, "err", err)
			ls.server.pool.Refresh()
		}
	}})
}

func ended(ep *control.Epoch) bool {
	select {
	case <-ep.Done():
		return true
	default:
		return false
	}
}

// private is a link that one session has to itself, to watch keys, to block or to send much.
type private struct {
	*link.Link
	home *links
	kind linkKind
	id   int64 // as the backend knows it
}

// private returns an unused link, which the caller must release or close.
func (ls *links) private(kind linkKind) (*private, error) {
	ls.mu.Lock()
	for idle := ls.idle[kind]; len(idle) > 0; idle = ls.idle[kind] {
		p := idle[len(idle)-1]
		if ls.idle[kind] = idle[:len(idle)-1]; !p.Failed() {
			ls.mu.Unlock()
			return p, nil
		}
	}
	ls.mu.Unlock()
	l, err := ls.open(kind)
	if err != nil {
		return nil, err
	}
	p := &private{Link: l, home: ls, kind: kind}
	var call link.Call
	call.Command("CLIENT", []byte("ID"))
	if p.ask(&call); call.Outcome != link.Answered {
		return nil, call.Err
	}
	p.id = resp.Int(call.Replies.At(0))
	return p, nil
}

// ask runs a call that does not block.
func (p *private) ask(call *link.Call) {
	defer p.limit().Stop()
	p.Do(call)
}

// limit closes the link after the backend timeout, unless it is stopped.
func (p *private) limit() *time.Timer {
	return time.AfterFunc(p.home.server.settings.Load().Limits.BackendTimeout, p.Close)
}

func (p *private) release() {
	ls := p.home
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if p.Failed() || len(ls.idle[p.kind]) >= maxIdlePrivate {
		p.Close()
		return
	}
	ls.idle[p.kind] = append(ls.idle[p.kind], p)
}

// unavailable is the reply when nothing could be sent to a shard.
func unavailable(ep *control.Epoch, shard int, err error) []byte {
	if reply := busyReply(err); reply != nil {
		return reply
	}
	return failure(fmt.Sprintf("ERR shard %s is unavailable: %v", ep.Shard(shard).Name, err))
}

// lost is the reply to a call that its link failed.
func lost(ep *control.Epoch, shard int, call *link.Call) []byte {
	switch call.Outcome {
	case link.Unsent:
		return unavailable(ep, shard, call.Err)
	case link.TooLarge:
		return failure("ERR the reply is larger than max_output")
	}
	return failure(fmt.Sprintf("ERR lost shard %s in mid-command, so the outcome is unknown: %v", ep.Shard(shard).Name, call.Err))
}
