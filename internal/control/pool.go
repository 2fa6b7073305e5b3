package control

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/endpoint"
)

// Errors of Enter.
var (
	ErrClosed = errors.New("the proxy is shutting down")
	ErrStuck  = errors.New("a change to the control record is pending and cannot be completed; check that the shards can be reached")
)

// enterTimeout is far beyond the longest fence.
const enterTimeout = 20 * time.Second

// Pool is one proxy's view of the shards and their record. Any goroutine may use it.
type Pool struct {
	epoch atomic.Pointer[Epoch]
	// latest is the newest document seen. Unless it is pending, it is the epoch's.
	latest atomic.Pointer[document]

	id, listen string
	db         int
	dialer     *endpoint.Dialer
	log        *slog.Logger
	aliases    map[string]endpoint.Addr // by Shard.Addr; fixed by Open
	cluster    *cluster                 // nil unless the backend is a Redis Cluster
	gauge      gauge

	ctx    context.Context // ends, with a cause, when the pool closes or fails
	stop   context.CancelCauseFunc
	tasks  sync.WaitGroup
	failed chan error

	changing chan struct{} // holds a token while this proxy works on a change
	// Tokens in these wake the goroutines of watch.go.
	suspect, held, untidy chan struct{}

	// mu is held to store epoch and latest, and never during I/O.
	mu    sync.Mutex
	nodes map[Shard]*node
}

// ID returns the random name of this proxy, which lasts until Close.
func (p *Pool) ID() string { return p.id }

// DB returns the backend database that clients know as 0.
func (p *Pool) DB() int { return p.db }

// Failed yields an error if this proxy can no longer obey the record, and must stop.
func (p *Pool) Failed() <-chan error { return p.failed }

// Current returns the latest epoch without entering it. It may be ending.
func (p *Pool) Current() *Epoch { return p.epoch.Load() }

// Enter returns the epoch in force, and keeps its connections open until Leave.
// It waits while a change is pending. Goroutines that run at once should give
// different stripes; any number will do.
func (p *Pool) Enter(ctx context.Context, stripe int) (*Epoch, error) {
	for {
		e := p.epoch.Load()
		// Counting first means that end either sees this entrant or is seen by it.
		e.entrants[uint(stripe)%stripes].Add(1)
		if !e.ending.Load() {
			return e, nil
		}
		e.Leave(stripe)
		select {
		case <-e.replaced:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-p.ctx.Done():
			return nil, context.Cause(p.ctx)
		case <-time.After(enterTimeout):
			return nil, ErrStuck
		}
	}
}

// Refresh has the record read again soon, and a cluster's topology too. It does
// not block. Call it when a fenced connection is lost.
func (p *Pool) Refresh() {
	signal(p.suspect)
}

// DialFree returns a connection that no change waits for or kills, so it must
// not touch keys. The shard need not be in the pool. The caller closes it.
func (p *Pool) DialFree(ctx context.Context, s Shard, o DialOptions) (*endpoint.Conn, error) {
	if _, err := endpoint.Parse(s.Addr); err != nil {
		return nil, err
	}
	return p.node(s).dial(ctx, endpoint.Options{DB: p.db + o.DB, RESP3: o.RESP3, Name: p.connName(useFree), Wrap: o.Wrap})
}

// FreeClient returns a go-redis client that is not fenced, for a server that
// need not be in the pool. The caller closes it.
func (p *Pool) FreeClient(addr endpoint.Addr, db int) *redis.Client {
	return p.dialer.Client(addr, endpoint.Options{DB: p.db + db, Name: p.connName(useFree)})
}

// Close closes every connection but the free ones, without waiting for entrants.
func (p *Pool) Close() {
	p.halt(ErrClosed)
	p.mu.Lock()
	for _, n := range p.nodes {
		_ = n.admin.Close()
	}
	p.mu.Unlock()
	p.tasks.Wait()
}

// halt reports whether the pool was running.
func (p *Pool) halt(cause error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return false
	}
	if e := p.epoch.Load(); e != nil {
		e.end()
	}
	p.stop(cause)
	return true
}

func (p *Pool) fail(err error) {
	if p.halt(err) {
		p.log.Error("this proxy cannot follow the control record", "cause", err)
		p.failed <- err
	}
}

func (p *Pool) document() *document { return p.latest.Load() }

func (p *Pool) poolID() string {
	if doc := p.document(); doc != nil {
		return doc.Pool
	}
	return "opening"
}

// observe acts on a document of this pool, unless a later one has been seen.
func (p *Pool) observe(doc *document) {
	p.mu.Lock()
	var err error
	switch {
	case p.ctx.Err() != nil || doc.rev() <= p.document().rev():
	case doc.Pending != nil:
		p.latest.Store(doc)
		p.Current().end()
		signal(p.held)
	default:
		if err = p.begin(doc); err == nil {
			p.latest.Store(doc)
			p.log.Info("control record changed", "version", doc.Version)
		}
	}
	p.mu.Unlock()
	if err != nil {
		p.fail(fmt.Errorf("version %d of the control record: %w", doc.Version, err))
	}
}

// renew starts a new epoch at the same version, after a change among the servers.
func (p *Pool) renew() {
	p.mu.Lock()
	var err error
	if doc := p.document(); p.ctx.Err() == nil && doc.Pending == nil {
		err = p.begin(doc)
	}
	p.mu.Unlock()
	if err != nil {
		p.log.Error("cannot follow a change among the servers", "cause", err)
	}
}

// begin starts an epoch for a committed document. The lock must be held.
func (p *Pool) begin(doc *document) (err error) {
	old := p.Current()
	e := &Epoch{
		pool: p, doc: doc, record: &doc.Record, clients: map[[2]int]*redis.Client{},
		done: make(chan struct{}), replaced: make(chan struct{}), left: make(chan struct{}, 1),
	}
	if p.cluster != nil {
		e.cluster = p.cluster.topology.Load()
		e.record = e.cluster.fill(doc.Record)
	}
	if old != nil {
		e.placements = old.placements
	}
	if e.placements, err = compile(e.record, e.placements); err != nil {
		return err
	}
	for _, s := range e.record.Shards {
		n := p.nodeLocked(s)
		t, known := doc.Servers[s.Addr]
		if probed := n.traits.Load(); probed != nil {
			t = *probed
		} else if !known && old != nil {
			t = old.traits[0] // a cluster's new master is most likely like the others
		}
		e.nodes, e.traits = append(e.nodes, n), append(e.traits, t)
	}
	p.epoch.Store(e)
	if old != nil {
		old.end()
		close(old.replaced)
		p.watchOnly(e.nodes)
	}
	return nil
}

// watchOnly starts and stops watches. The lock must be held.
func (p *Pool) watchOnly(nodes []*node) {
	for _, n := range p.nodes {
		switch wanted := slices.Contains(nodes, n); {
		case wanted && n.stopWatch == nil:
			n.startWatch()
		case !wanted && n.stopWatch != nil:
			n.stopWatch()
			n.stopWatch, n.wanted = nil, time.Now()
		}
	}
}
