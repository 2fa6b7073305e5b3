package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"

	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/router"
)

// Backend is a server that a proxy was told about.
type Backend struct {
	// Name is the shard's name. If empty, it is the address.
	Name string
	Addr endpoint.Addr
}

// Options say how to find a pool, and how to lay it out if it is new.
type Options struct {
	Backends []Backend
	// Routing places the keys of a new pool. Its scheme defaults to slots, and
	// its shards to Backends.
	Routing router.Spec
	// AllowStrays creates a pool that would otherwise be refused with [ErrStrays].
	AllowStrays bool
	// Dialer holds credentials and TLS settings. It may be nil.
	Dialer *endpoint.Dialer
	// DB is the backend database that clients know as 0. Unless it is 0, they
	// can use no other.
	DB int
	// Listen is this proxy's address, for [Pool.Proxies].
	Listen string
	// Commands, if set, returns how many commands clients have sent, for [Pool.Load].
	Commands func() uint64
	// Log may be nil.
	Log *slog.Logger
}

// Open joins the pool to which the backends belong, or creates one if they all
// answer and none has a record. An existing record outranks the options.
func Open(ctx context.Context, o Options) (*Pool, error) {
	p := &Pool{
		id: randomID(), listen: o.Listen, db: o.DB, gauge: gauge{commands: o.Commands},
		dialer: cmp.Or(o.Dialer, new(endpoint.Dialer)), log: cmp.Or(o.Log, slog.New(slog.DiscardHandler)),
		aliases: map[string]endpoint.Addr{}, nodes: map[Shard]*node{},
		failed: make(chan error, 1), changing: make(chan struct{}, 1),
		suspect: make(chan struct{}, 1), held: make(chan struct{}, 1), untidy: make(chan struct{}, 1),
	}
	p.ctx, p.stop = context.WithCancelCause(context.Background())
	if err := p.open(ctx, o); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func randomID() string { return strings.ToLower(rand.Text()[:10]) }

// sighting is what was found at an address while opening.
type sighting struct {
	*node
	holding
	hello endpoint.Hello
	err   error
}

func (p *Pool) open(ctx context.Context, o Options) error {
	if len(o.Backends) == 0 {
		return errors.New("a pool needs at least one backend")
	}
	wish := &Record{Format: Format, Pool: randomID(), Version: 1, Layout: Layout{Routing: o.Routing}}
	wish.Routing.Scheme = cmp.Or(wish.Routing.Scheme, router.Slots)
	for _, b := range o.Backends {
		p.learn(b.Addr)
		s := Shard{Name: cmp.Or(b.Name, b.Addr.String()), Addr: b.Addr.String()}
		if wish.Shards = append(wish.Shards, s); len(o.Routing.Shards) == 0 {
			wish.Routing.Shards = append(wish.Routing.Shards, router.Shard{Name: s.Name})
		}
	}
	given, err := p.look(ctx, wish.Shards)
	if err != nil {
		return err
	}
	var doc *document
	if slices.ContainsFunc(given, func(s sighting) bool { return s.hello.Mode == "cluster" }) {
		doc, err = p.openCluster(ctx, wish, given)
	} else {
		doc, err = p.openShards(ctx, wish, given, o.AllowStrays)
	}
	if err != nil {
		return err
	}
	return p.start(ctx, doc)
}

// look visits servers. It fails for faults that waiting will not cure.
func (p *Pool) look(ctx context.Context, shards []Shard) ([]sighting, error) {
	seen := make([]sighting, len(shards))
	return seen, all(p.nodesOf(shards), func(i int, n *node) error {
		s := &seen[i]
		var t traits
		s.node = n
		if t, s.hello, s.err = n.probe(ctx); s.err == nil {
			n.traits.Store(&t)
			switch s.hello.Mode {
			case "sentinel":
				return errors.New("this is a Sentinel: write its address as sentinel://host:port/master-name")
			case "standalone":
				s.holding, s.err = p.read(ctx, n)
			}
		}
		n.down.Store(s.err != nil)
		switch {
		case refused(s.err, "NOPERM"):
			return fmt.Errorf("%w: hashfold's user needs the keys __hashfold__*, hash commands and EVAL", s.err)
		case errors.Is(s.err, ErrTooNew), refused(s.err, "NOAUTH", "WRONGPASS", "ERR"):
			return s.err
		}
		return nil
	})
}

func (p *Pool) openShards(ctx context.Context, wish *Record, given []sighting, allowStrays bool) (*document, error) {
	doc, err := p.newest(given)
	if err == nil && doc == nil {
		if doc, err = p.create(ctx, wish, given, allowStrays); err != nil || doc.Pool == wish.Pool {
			return doc, err
		}
		// Another proxy was a moment faster.
		if given, err = p.look(ctx, wish.Shards); err == nil {
			_, err = p.newest(given)
		}
	}
	// The backends may have missed changes, or have left the pool.
	for visited := uint64(0); err == nil && visited < doc.rev(); {
		visited = doc.rev()
		if _, err = compile(&doc.Record, placements{}); err != nil {
			return nil, fmt.Errorf("version %d of the control record: %w", doc.Version, err)
		}
		var others []sighting
		others, err = p.look(ctx, slices.DeleteFunc(slices.Clone(doc.Shards), func(s Shard) bool { return slices.Contains(wish.Shards, s) }))
		for _, s := range others {
			if s.doc != nil && s.doc.Pool == doc.Pool && s.doc.rev() > doc.rev() {
				doc = s.doc
			}
		}
	}
	if err != nil {
		return nil, err
	}
	for _, s := range given {
		if err := p.recognize(ctx, doc, s); err != nil {
			return nil, err
		}
	}
	if !slices.ContainsFunc(p.nodesOf(doc.Shards), (*node).up) {
		return nil, fmt.Errorf("the backends have left their pool, and none of its shards can be reached (%s): to use them for a new pool, %s on each",
			describe(doc.Shards), p.forgetting())
	}
	if !slices.Equal(wish.Shards, doc.Shards) || !reflect.DeepEqual(wish.Clone().Routing, doc.Routing) {
		p.log.Warn("the backends or routing given differ from the pool's control record, which is followed instead; "+
			"use `hashfold shard` to change the pool", "version", doc.Version, "routing", doc.Routing.Scheme, "shards", describe(doc.Shards))
	}
	return doc, nil
}

func describe(shards []Shard) string {
	words := make([]string, len(shards))
	for i, s := range shards {
		if words[i] = s.Addr; s.Name != s.Addr {
			words[i] = s.Name + "=" + s.Addr
		}
	}
	return strings.Join(words, " ")
}

// newest returns the latest document on the backends, or nil if they have none.
func (p *Pool) newest(given []sighting) (*document, error) {
	var best sighting
	for _, s := range given {
		switch {
		case s.doc == nil:
		case best.doc != nil && s.doc.Pool != best.doc.Pool:
			return nil, fmt.Errorf("%s and %s belong to different pools: list the backends of one; to free a server from its pool, %s there",
				best.Addr, s.Addr, p.forgetting())
		case best.doc == nil || s.doc.rev() > best.doc.rev():
			best = s
		}
	}
	return best.doc, nil
}

// create stores a new pool's record, and returns it or a rival's.
func (p *Pool) create(ctx context.Context, wish *Record, given []sighting, allowStrays bool) (*document, error) {
	compiled, err := compile(wish, placements{})
	if err != nil {
		return nil, err
	}
	doc := &document{Record: *wish.Clone(), Servers: map[string]traits{}}
	for _, s := range given {
		if s.err != nil {
			return nil, fmt.Errorf("no control record was found, and a new pool needs every backend: %s: %w", s.node, s.err)
		}
		if s.hello.Role != "master" {
			return nil, fmt.Errorf("%s is a replica: give its master's address", s.node)
		}
		doc.Servers[s.Addr] = *s.traits.Load()
	}
	nodes := p.nodesOf(wish.Shards)
	if err := distinct(ctx, nodes); err != nil {
		return nil, err
	}
	if err := p.checkStrays(ctx, nodes, compiled.to, allowStrays); err != nil {
		return nil, err
	}
	for i, k := range p.keepers(nodes) {
		got, err := put(ctx, k, doc, doc.rev())
		switch {
		case err != nil:
			return nil, fmt.Errorf("cannot store the control record on %s: %w", k, err)
		case got.Pool != doc.Pool && i == 0:
			return got, nil
		case got.Pool != doc.Pool:
			return nil, fmt.Errorf("%s was claimed for another pool at the same moment: give every proxy the same backends, and on each server %s", k, p.forgetting())
		}
	}
	p.log.Info("created a pool", "pool", doc.Pool, "routing", doc.Routing.Scheme, "shards", describe(doc.Shards))
	return doc, nil
}

// recognize fails unless a given backend is a shard of doc, or has been one.
// If it is a shard under an address of this proxy's own, that address is kept.
func (p *Pool) recognize(ctx context.Context, doc *document, s sighting) error {
	if _, member := doc.at(s.Addr); member || slices.Contains(doc.Former, s.Addr) {
		return nil
	}
	if s.doc != nil && (s.role == "" || doc.Index(s.role) < 0 || s.hello.Role != "master") {
		return nil // a tombstone or a replica: good for finding the pool, and no more
	}
	if s.doc == nil {
		return fmt.Errorf("%s is not a shard of this pool (%s), and listing it would remap keys: start without it, "+
			"then use `hashfold shard add` or `hashfold shard replace`", s.Addr, describe(doc.Shards))
	}
	n := p.node(doc.Shards[doc.Index(s.role)])
	if _, taken := p.aliases[n.Addr]; taken || n.up() && !errors.Is(distinct(ctx, []*node{n, s.node}), errSameServer) {
		return fmt.Errorf("%s holds a copy of %s, which is another server: list the one in use, or use `hashfold shard replace`", s.Addr, n)
	}
	p.log.Warn("reaching a shard at another address than the control record's", "shard", n.Name, "record", n.Addr, "addr", s.Addr)
	p.aliases[n.Addr] = s.addr
	_ = n.admin.Close()
	delete(p.nodes, n.Shard)
	p.node(n.Shard).traits.Store(s.traits.Load())
	return nil
}

func (p *Pool) openCluster(ctx context.Context, wish *Record, given []sighting) (*document, error) {
	if p.db != 0 || wish.Routing.Scheme != router.Slots || len(wish.Routing.Pins) > 0 {
		return nil, errors.New("a Redis Cluster places keys by slot, in database 0: drop the routing, pins and database")
	}
	c := &cluster{pool: p, seeds: wish.Shards, tls: given[0].addr.TLS}
	p.cluster = c
	if err := c.reload(ctx); err != nil {
		return nil, err
	}
	ours := c.topology.Load().shards
	for _, s := range given {
		if s.err != nil {
			continue
		}
		if t, err := c.ask(ctx, s.node); err != nil || !slices.ContainsFunc(t.shards, func(m Shard) bool { return slices.Contains(ours, m) }) {
			return nil, fmt.Errorf("%s is not part of the Redis Cluster among the backends: give nodes of one cluster, or plain servers only", s.Addr)
		}
	}
	if _, err := p.look(ctx, ours); err != nil {
		return nil, err
	}
	h, err := p.read(ctx, c)
	if err != nil {
		return nil, fmt.Errorf("cannot read the control record from the cluster: %w", err)
	}
	if h.doc != nil {
		return h.doc, nil
	}
	doc := &document{Record: Record{Format: Format, Pool: wish.Pool, Version: 1}, Cluster: true}
	return put(ctx, c, doc, doc.rev())
}

// start begins the first epoch, and the goroutines that look after the pool.
func (p *Pool) start(ctx context.Context, doc *document) error {
	if doc.Cluster != (p.cluster != nil) {
		return fmt.Errorf("the control record was made before the backends' cluster mode changed: %s", p.forgetting())
	}
	committed := *doc
	committed.Pending = nil
	p.latest.Store(&committed)
	p.mu.Lock()
	err := p.begin(&committed)
	p.mu.Unlock()
	if err != nil {
		return fmt.Errorf("version %d of the control record: %w", doc.Version, err)
	}
	if p.observe(doc); doc.Pending == nil {
		// The watches report any fault in these.
		each(p.upKeepers(), func(_ int, k keeper) error { return p.reconcile(ctx, k) })
		p.keepSpares(ctx, p.Current().nodes, doc)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := context.Cause(p.ctx); err != nil {
		return err
	}
	for s, n := range p.nodes {
		if !slices.Contains(p.Current().nodes, n) {
			_ = n.admin.Close()
			delete(p.nodes, s)
		} else if !n.up() {
			p.log.Warn("shard is down", "shard", n.Name, "addr", n.Addr)
		}
	}
	p.watchOnly(p.Current().nodes)
	p.tasks.Go(p.serveRefreshes)
	p.tasks.Go(p.awaitCommits)
	p.tasks.Go(p.tidy)
	return nil
}
