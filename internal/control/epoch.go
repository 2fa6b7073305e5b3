package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/keyspace"
)

// ErrStale means that an epoch can make no more connections, because a change
// has begun. Nothing was sent: leave the epoch and enter the next.
var ErrStale = errors.New("the control record is changing")

// Stale reports whether err comes from using an epoch that is over.
func Stale(err error) bool { return errors.Is(err, ErrStale) || errors.Is(err, redis.ErrClosed) }

const stripes = 64

// Epoch is a span during which the record, the servers behind its shards and
// their abilities stay the same. Any goroutine may use it.
//
// A failover starts a new epoch with the same version. Such epochs may overlap;
// epochs of different versions never both have a connection to one shard.
type Epoch struct {
	entrants [stripes]struct {
		atomic.Int64
		_ [120]byte // two cache lines, as processors fetch them in pairs
	}
	ending atomic.Bool

	pool   *Pool
	doc    *document
	record *Record
	placements
	nodes   []*node
	traits  []traits
	cluster *topology // nil unless the backend is a Redis Cluster

	done     chan struct{} // closed when ending is set
	replaced chan struct{} // closed when the next epoch can be entered
	left     chan struct{} // holds a token when a stripe of an ending epoch has emptied

	conns   connSet
	mu      sync.Mutex
	clients map[[2]int]*redis.Client // by shard and database
	closed  bool
}

// Leave ends what [Pool.Enter] began. stripe must be the same.
func (e *Epoch) Leave(stripe int) {
	if e.entrants[uint(stripe)%stripes].Add(-1) == 0 && e.ending.Load() {
		signal(e.left)
	}
}

// Done is closed when the epoch is ending. Whoever is inside should leave soon,
// for clients wait meanwhile.
func (e *Epoch) Done() <-chan struct{} { return e.done }

// Record returns the record in force, which must not be modified.
func (e *Epoch) Record() *Record { return e.record }

// Rules returns the record's rules, compiled.
func (e *Epoch) Rules() *dualwrite.Rules { return e.to.rules }

// PlacingRules is Rules, along with any rule that has left while its keys are
// still moving back to their own shards.
func (e *Epoch) PlacingRules() *dualwrite.Rules {
	if e.from != nil && len(e.from.rules.All()) > len(e.to.rules.All()) {
		return e.from.rules
	}
	return e.to.rules
}

// NumShards returns the length of Record.Shards.
func (e *Epoch) NumShards() int { return len(e.nodes) }

// Shard returns Record.Shards[i].
func (e *Epoch) Shard(i int) Shard { return e.record.Shards[i] }

// Era changes with the record's version and with each failover, and is the same
// on every proxy. A backend's SCAN cursor is good only within one.
func (e *Epoch) Era() uint64 {
	era := e.record.Version
	for _, n := range e.nodes {
		if master := n.master.Load(); master != nil {
			era += xxhash.Sum64String(*master)
		} else if e.Cluster() {
			era += xxhash.Sum64String(n.Addr)
		}
	}
	return era
}

// Server says what a shard's server can do.
func (e *Epoch) Server(i int) dualwrite.Server { return e.traits[i].server() }

// Healthy reports whether a shard answered when it was last asked.
func (e *Epoch) Healthy(i int) bool { return e.nodes[i].up() }

// Databases returns how many databases clients may select.
func (e *Epoch) Databases() int {
	if e.pool.db != 0 || e.Cluster() {
		return 1 // a pool given one database must keep out of its neighbours'
	}
	fewest := 0
	for _, t := range e.traits {
		if t.Databases > 0 && (fewest == 0 || t.Databases < fewest) {
			fewest = t.Databases
		}
	}
	return max(fewest, 1)
}

// Place returns the shard for a name that Rules().Home gave.
func (e *Epoch) Place(home []byte) int { return e.to.place(home) }

// Locate returns the shard on which key belongs.
func (e *Epoch) Locate(db int, key, scratch []byte) int {
	return e.to.place(e.to.rules.Home(db, key, scratch))
}

// Moving reports whether keys may still be where Source says.
func (e *Epoch) Moving() bool { return e.from != nil }

// Source returns the shard on which key belonged before the move. Without a
// move it is Locate.
func (e *Epoch) Source(db int, key, scratch []byte) int {
	if e.from == nil {
		return e.Locate(db, key, scratch)
	}
	return e.from.place(e.from.rules.Home(db, key, scratch))
}

// DialOptions say how to prepare a connection.
type DialOptions struct {
	// DB is the database as clients number it.
	DB    int
	RESP3 bool
	// Wrap, if set, is applied to the socket, beneath TLS.
	Wrap func(net.Conn) net.Conn
}

// Dial returns a fenced connection: it is closed once the epoch has ended and
// everyone has left, and killed if a change cannot wait for that.
func (e *Epoch) Dial(ctx context.Context, shard int, o DialOptions) (*endpoint.Conn, error) {
	p, n := e.pool, e.nodes[shard]
	if n.awaitMaster(ctx); e.conns.isClosed() {
		return nil, ErrStale
	}
	// The name comes first. A change that the check misses will then find it.
	name := p.connName(strconv.FormatUint(e.record.Version, 10))
	c, err := n.dial(ctx, endpoint.Options{DB: p.db, RESP3: o.RESP3, Name: name, Wrap: o.Wrap})
	if err != nil {
		return nil, e.staleOr(err)
	}
	if err = e.check(ctx, n, c); err == nil && o.DB != 0 {
		_, err = c.Call(ctx, "SELECT", strconv.Itoa(p.db+o.DB))
	}
	if err == nil && !e.conns.add(c) {
		err = ErrStale
	}
	if err != nil {
		c.Abort()
		return nil, e.staleOr(err)
	}
	return c, nil
}

// staleOr puts a failed dial down to the epoch's end, if that has come.
func (e *Epoch) staleOr(err error) error {
	if e.ending.Load() {
		return ErrStale
	}
	return err
}

// check makes sure that the shard behind c is at this epoch's version.
func (e *Epoch) check(ctx context.Context, n *node, c *endpoint.Conn) error {
	p := e.pool
	k := p.keeperOf(n)
	if !e.Cluster() {
		// Asking over c itself proves that it leads to the right server.
		words, err := c.Call(ctx, "HMGET", keyspace.Control, "pool", "rev")
		if err != nil {
			return fmt.Errorf("%s: %w", n, err)
		}
		if parseStamp(words) == e.doc.stamp() {
			return nil
		}
	}
	if err := p.reconcile(ctx, k); err != nil {
		return err
	}
	if p.document().rev() != e.doc.rev() {
		return ErrStale
	}
	return context.Cause(p.ctx)
}

// Client returns a go-redis client whose connections are made by Dial. The
// epoch owns it: do not close it.
func (e *Epoch) Client(shard, db int) *redis.Client {
	e.mu.Lock()
	defer e.mu.Unlock()
	client := e.clients[[2]int{shard, db}]
	if client == nil {
		client = endpoint.NewClient(e.Shard(shard).Addr, func(ctx context.Context) (net.Conn, error) {
			return socket(e.Dial(ctx, shard, DialOptions{DB: db}))
		})
		e.clients[[2]int{shard, db}] = client
		if e.closed {
			_ = client.Close()
		}
	}
	return client
}

// end admits no more entrants, and closes the epoch once those inside have
// left. The pool's lock must be held.
func (e *Epoch) end() {
	if e.ending.Swap(true) {
		return
	}
	close(e.done)
	e.pool.tasks.Go(func() {
		defer e.close()
		for e.occupied() {
			select {
			case <-e.left:
			case <-e.pool.ctx.Done():
				return
			}
		}
	})
}

func (e *Epoch) occupied() bool {
	for i := range e.entrants {
		if e.entrants[i].Load() > 0 {
			return true
		}
	}
	return false
}

// close is this proxy's acknowledgement of a change.
func (e *Epoch) close() {
	e.conns.close()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	for _, client := range e.clients {
		_ = client.Close()
	}
}
