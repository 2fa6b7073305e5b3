package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/keyspace"
)

// traits are what a server can do; see dualwrite.Server.
type traits struct {
	FieldExpiry bool `json:"field_expiry,omitempty"`
	FoldExpiry  bool `json:"fold_expiry,omitempty"`
	ExpireTime  bool `json:"expire_time,omitempty"`
	Databases   int  `json:"databases"`
}

// probe finds a server's traits, over a connection of its own.
func (n *node) probe(ctx context.Context) (traits, endpoint.Hello, error) {
	c, err := n.dial(ctx, endpoint.Options{Name: n.pool.connName(useAdmin)})
	if err != nil {
		return traits{}, endpoint.Hello{}, err
	}
	defer c.Abort()
	// ask returns nothing for a command that is not on offer, and leaves any
	// other fault in err.
	ask := func(args ...string) []string {
		if err != nil {
			return nil
		}
		words, failure := c.Call(ctx, args...)
		if !refused(failure, "ERR", "NOPERM") {
			err = failure
		}
		return words
	}
	valkey := c.Hello.Server == "valkey"
	t := traits{
		ExpireTime:  c.Hello.AtLeast(7, 0),
		FieldExpiry: c.Hello.AtLeast(9, 0) || c.Hello.AtLeast(7, 4) && !valkey,
		Databases:   1,
	}
	if t.FieldExpiry && !valkey {
		policy, events := ask("CONFIG", "GET", "maxmemory-policy"), ask("CONFIG", "GET", "notify-keyspace-events")
		if policy == nil {
			policy = ask("INFO", "memory")
		}
		t.FoldExpiry = !strings.Contains(strings.Join(policy, ""), "volatile-") && (len(events) < 2 || events[1] == "")
	}
	if c.Hello.Mode == "standalone" {
		if setting := ask("CONFIG", "GET", "databases"); len(setting) == 2 {
			t.Databases, _ = strconv.Atoi(setting[1])
		} else {
			t.Databases = countDatabases(func(db int) bool { return ask("SELECT", strconv.Itoa(db)) != nil })
		}
	}
	return t, c.Hello, err
}

// countDatabases searches for the first that does not exist, starting where it
// usually is.
func countDatabases(exists func(db int) bool) int {
	const most = 1 << 20
	low, high := 0, 16 // low exists, and high may not
	for high < most && exists(high) {
		low, high = high, 2*high
	}
	for guess := high - 1; low+1 < high; guess = (low + high) / 2 {
		if exists(guess) {
			low = guess
		} else {
			high = guess
		}
	}
	return high
}

// reprobe starts a new epoch if the server is not what the current one says.
func (n *node) reprobe(ctx context.Context) error {
	t, _, err := n.probe(ctx)
	if err != nil {
		return err
	}
	n.traits.Store(&t)
	e := n.pool.Current()
	if i := slices.Index(e.nodes, n); i >= 0 && e.traits[i] != t {
		n.pool.renew()
	}
	return nil
}

// Candidate describes a server that could join the pool.
type Candidate struct {
	Hello     endpoint.Hello
	Server    dualwrite.Server
	Databases int
}

// Inspect checks that a server outside the pool could join it: that it answers,
// stands alone, serves no other pool, and is not a shard under another address.
// It stores nothing lasting. The pool remembers the credentials in addr.
func (p *Pool) Inspect(ctx context.Context, addr endpoint.Addr) (Candidate, error) {
	p.learn(addr)
	n := p.node(Shard{Name: addr.String(), Addr: addr.String()})
	e := p.Current()
	if s, ok := e.record.at(n.Addr); ok {
		return Candidate{}, fmt.Errorf("%s is already shard %s", n.Addr, keyspace.Text(s.Name))
	}
	c, _, err := p.inspect(ctx, n, e.nodes)
	return c, err
}

// inspect also reports whether n holds another pool's tombstone.
func (p *Pool) inspect(ctx context.Context, n *node, members []*node) (c Candidate, buried bool, err error) {
	t, hello, err := n.probe(ctx)
	if err != nil {
		return c, false, fmt.Errorf("cannot reach %s: %w", n.Addr, err)
	}
	n.traits.Store(&t)
	c = Candidate{Hello: hello, Server: t.server(), Databases: t.Databases}
	if hello.Mode != "standalone" {
		return c, false, fmt.Errorf("%s runs in %s mode, and a shard must be a plain server", n.Addr, hello.Mode)
	}
	h, err := p.read(ctx, n)
	if err != nil {
		return c, false, fmt.Errorf("%s: %w", n.Addr, err)
	}
	if buried = h.doc != nil && h.doc.Pool != p.poolID(); buried && !h.buried(n.Addr) {
		return c, false, fmt.Errorf("%s belongs to another pool, %s; if that is gone for good, %s there", n.Addr, h.doc.Pool, p.forgetting())
	}
	members = slices.DeleteFunc(slices.Clone(members), func(m *node) bool { return m == n || !m.up() })
	return c, buried, distinct(ctx, append(members, n))
}

func (t traits) server() dualwrite.Server {
	return dualwrite.Server{FieldExpiry: t.FieldExpiry, FoldExpiry: t.FoldExpiry, ExpireTime: t.ExpireTime}
}

// buried reports whether the server at addr has left the pool of h.doc.
func (h holding) buried(addr string) bool {
	return h.role == "" && slices.Contains(h.doc.Former, addr)
}

// learn keeps the credentials in addr for when it is dialed from its text form.
func (p *Pool) learn(addr endpoint.Addr) {
	bare, _ := endpoint.Parse(addr.String())
	if p.dialer.Credentials(bare) != p.dialer.Credentials(addr) || addr.Group != "" {
		p.dialer.Learn(addr)
	}
}

// markScript signs a short-lived key, and returns the first signature on it.
const markScript = `
redis.call('HDEL', KEYS[1], '')
redis.call('HSETNX', KEYS[1], 'first', ARGV[1])
redis.call('PEXPIRE', KEYS[1], 60000)
return redis.call('HGET', KEYS[1], 'first')`

var errSameServer = errors.New("are one server")

// distinct fails if two of nodes lead to one server. Unlike comparing run ids,
// this needs no special rights. Nodes that take no writes are passed over.
func distinct(ctx context.Context, nodes []*node) error {
	if len(nodes) < 2 {
		return nil
	}
	key := keyspace.Prefix + ":probe:" + rand.Text()
	defer each(nodes, func(_ int, n *node) error { return n.do(ctx, "DEL", key).Err() })
	return errors.Join(each(nodes, func(i int, n *node) error {
		first, err := n.do(ctx, "EVAL", markScript, 1, key, i).Int()
		if err != nil || first == i {
			return nil
		}
		return fmt.Errorf("%s and %s %w: list each server once", nodes[min(i, first)], nodes[max(i, first)], errSameServer)
	})...)
}
