package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/keyspace"
)

// callTimeout bounds each command that the pool sends for itself.
const callTimeout = endpoint.DialTimeout

// node is this proxy's lasting contact with one shard. It outlives epochs.
type node struct {
	Shard
	pool  *Pool
	addr  endpoint.Addr // Shard.Addr, unless this proxy reaches the server another way
	admin *redis.Client // not fenced
	conns connSet       // of every use, to cut off an old master

	down   atomic.Bool
	traits atomic.Pointer[traits] // nil until probed
	master atomic.Pointer[string] // of a Sentinel group; nil until it is followed
	// heldUntil is set while Sentinel replaces the master, whose writes would be lost.
	heldUntil atomic.Pointer[time.Time]

	// Guarded by the pool's lock.
	stopWatch context.CancelFunc // nil while the node is not watched
	wanted    time.Time          // when it was last asked for
}

func (p *Pool) newNode(s Shard, addr endpoint.Addr) *node {
	n := &node{Shard: s, pool: p, addr: addr}
	n.admin = endpoint.NewClient(s.Addr, func(ctx context.Context) (net.Conn, error) {
		return socket(n.dial(ctx, endpoint.Options{DB: p.db, Name: p.connName(useAdmin)}))
	})
	return n
}

// node returns the node for a shard whose address is known to parse.
func (p *Pool) node(s Shard) *node {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.nodeLocked(s)
}

func (p *Pool) nodeLocked(s Shard) *node {
	n := p.nodes[s]
	if n == nil {
		addr, ok := p.aliases[s.Addr]
		if !ok {
			addr, _ = endpoint.Parse(s.Addr)
		}
		n = p.newNode(s, addr)
		p.nodes[s] = n
		if p.ctx.Err() != nil {
			_ = n.admin.Close()
		}
	}
	n.wanted = time.Now()
	return n
}

func (p *Pool) nodesOf(shards []Shard) []*node {
	nodes := make([]*node, len(shards))
	for i, s := range shards {
		nodes[i] = p.node(s)
	}
	return nodes
}

func (n *node) String() string {
	if n.Name == n.Addr {
		return "shard " + n.Addr
	}
	return fmt.Sprintf("shard %s (%s)", keyspace.Text(n.Name), n.Addr)
}

func (n *node) up() bool { return !n.down.Load() }

// healthy returns those of nodes that are not known to be down.
func healthy(nodes []*node) []*node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return !n.up() })
}

func (n *node) shard() Shard { return n.Shard }

func (n *node) dial(ctx context.Context, o endpoint.Options) (*endpoint.Conn, error) {
	c, err := n.pool.dialer.Dial(ctx, n.addr, o)
	if err != nil {
		return nil, err
	}
	// In this order, a failover either finds the connection or is seen here.
	n.conns.add(c)
	if master := n.master.Load(); master != nil && *master != c.Target {
		c.Abort()
		return nil, fmt.Errorf("%s is failing over", n)
	}
	return c, nil
}

func (n *node) do(ctx context.Context, args ...any) *redis.Cmd {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return n.admin.Do(ctx, args...)
}

func (n *node) call(ctx context.Context, _ string, args ...any) *redis.Cmd { return n.do(ctx, args...) }

// refused reports whether err is an error reply that starts with one of the
// prefixes, or any error reply if there are none.
func refused(err error, prefixes ...string) bool {
	var reply redis.Error
	if !errors.As(err, &reply) {
		return false
	}
	for _, prefix := range prefixes {
		if strings.HasPrefix(reply.Error(), prefix) {
			return true
		}
	}
	return len(prefixes) == 0
}

// denied reports whether an ACL, or a renaming, put a command out of reach.
func denied(err error) bool {
	return refused(err, "NOPERM", "ERR unknown command", "ERR unknown subcommand", "ERR Unknown subcommand")
}

// each calls f for all items at once. It returns their errors, in order.
func each[T any](items []T, f func(int, T) error) []error {
	errs := make([]error, len(items))
	var calls sync.WaitGroup
	for i, item := range items {
		calls.Go(func() { errs[i] = f(i, item) })
	}
	calls.Wait()
	return errs
}

// all is each for work that must succeed everywhere. Its error names the first
// item that failed.
func all[T fmt.Stringer](items []T, f func(int, T) error) error {
	for i, err := range each(items, f) {
		if err != nil {
			return fmt.Errorf("%s: %w", items[i], err)
		}
	}
	return nil
}

// backoff returns how long to wait between polls for something that usually
// takes a millisecond, and has been awaited since start.
func backoff(start time.Time) time.Duration {
	return min(200*time.Microsecond+time.Since(start)/8, 25*time.Millisecond)
}
