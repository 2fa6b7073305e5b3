package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/keyspace"
)

// keeper holds a copy of the record and the state. Every shard is one, except
// in a Redis Cluster, which as a whole is the only one.
type keeper interface {
	fmt.Stringer
	// call runs a command that uses key and no other.
	call(ctx context.Context, key string, args ...any) *redis.Cmd
	up() bool
	shard() Shard
}

// keepers returns those of nodes, in an order that all proxies share.
func (p *Pool) keepers(nodes []*node) []keeper {
	if p.cluster != nil {
		return []keeper{p.cluster}
	}
	keepers := make([]keeper, len(nodes))
	for i, n := range nodes {
		keepers[i] = n
	}
	slices.SortFunc(keepers, func(a, b keeper) int { return cmp.Compare(a.shard().Addr, b.shard().Addr) })
	return keepers
}

func (p *Pool) keeperOf(n *node) keeper { return p.keepers([]*node{n})[0] }

// stamp tells which document a keeper has. It is zero if there is none.
type stamp struct {
	pool string
	rev  uint64
}

func (d *document) stamp() stamp { return stamp{d.Pool, d.rev()} }

func parseStamp(words []string) stamp {
	if len(words) != 2 {
		return stamp{}
	}
	rev, _ := strconv.ParseUint(words[1], 10, 64)
	return stamp{words[0], rev}
}

// texts returns an array reply, with "" for each null.
func texts(cmd *redis.Cmd) ([]string, error) {
	values, err := cmd.Slice()
	words := make([]string, len(values))
	for i, value := range values {
		words[i], _ = value.(string)
	}
	return words, err
}

func readStamp(ctx context.Context, k keeper) (stamp, error) {
	words, err := texts(k.call(ctx, keyspace.Control, "HMGET", keyspace.Control, "pool", "rev"))
	return parseStamp(words), err
}

// holding is what one keeper has.
type holding struct {
	doc *document // nil if nothing
	// role is the shard that the server is in doc. It is empty on one that has
	// left the pool, and where only the spare remains.
	role string
}

// read returns a keeper's document, from the spare if the key is gone.
func (p *Pool) read(ctx context.Context, k keeper) (h holding, err error) {
	words, err := texts(k.call(ctx, keyspace.Control, "HMGET", keyspace.Control, "record", "shard"))
	if err != nil {
		return h, err
	}
	text := words[0]
	if h.role = words[1]; text == "" {
		if text, err = p.readSpare(ctx, k); text == "" {
			return h, err
		}
	}
	h.doc, err = decode(text)
	return h, err
}

// putScript stores a document unless the keeper has one as new, or another
// pool's, which it then returns. It deletes first because a script that has
// written is no longer refused for lack of memory.
const putScript = `
local held = redis.call('HMGET', KEYS[1], 'pool', 'rev', 'record')
if held[3] and (held[1] ~= ARGV[1] or (tonumber(held[2]) or 0) >= tonumber(ARGV[2])) then
	return held[3]
end
redis.call('HDEL', KEYS[1], '')
redis.call('HSET', KEYS[1], 'pool', ARGV[1], 'rev', ARGV[2], 'record', ARGV[3], 'shard', ARGV[4])
return ''`

// put offers doc to a keeper, and returns the document that the keeper then has.
func put(ctx context.Context, k keeper, doc *document, rev uint64) (*document, error) {
	held, err := k.call(ctx, keyspace.Control,
		"EVAL", putScript, 1, keyspace.Control, doc.Pool, rev, doc.encode(), doc.role(k.shard())).Text()
	if err != nil || held == "" {
		return doc, err
	}
	return decode(held)
}

var errForeign = errors.New("the server holds another pool's control record")

// spread offers doc to keepers, and returns the document that prevails: doc, a
// rival for the same revision, or a later one. It fails if none can be reached.
//
// The first keeper that answers picks among rivals. If they could reach
// different first keepers, the last one has the final word.
func spread(ctx context.Context, keepers []keeper, doc *document) (*document, error) {
	held := make([]*document, len(keepers))
	offer := func(i int, k keeper) error {
		got, err := put(ctx, k, doc, doc.rev())
		if err == nil && got.Pool != doc.Pool {
			err = errForeign
		}
		if err != nil {
			return fmt.Errorf("%s: %w", k, err)
		}
		held[i] = got
		return nil
	}
	err := errors.New("no shard can be reached")
	for first, k := range keepers {
		if err = offer(first, k); err != nil {
			continue
		}
		if held[first].rev() > doc.rev() {
			return held[first], nil // not ours to hand on: it needs a fence of its own
		}
		doc = held[first]
		each(keepers[first+1:], func(i int, k keeper) error { return offer(first+1+i, k) })
		for _, got := range held {
			if got != nil && got.rev() >= doc.rev() {
				doc = got
			}
		}
		return doc, nil
	}
	return nil, err
}

// fetch adopts a keeper's document if that is newer.
func (p *Pool) fetch(ctx context.Context, k keeper) error {
	h, err := p.read(ctx, k)
	switch {
	case errors.Is(err, ErrTooNew):
		p.fail(err)
	case h.doc == nil:
	case h.doc.Pool != p.poolID():
		return errForeign
	default:
		p.observe(h.doc)
	}
	return err
}

// survey adopts the newest document that any of keepers has.
func (p *Pool) survey(ctx context.Context, keepers []keeper) {
	each(keepers, func(_ int, k keeper) error { return p.fetch(ctx, k) })
}

// reconcile brings this proxy up to date with a keeper, or the keeper with
// this proxy. After it the two agree, unless a change is pending.
func (p *Pool) reconcile(ctx context.Context, k keeper) error {
	doc := p.document()
	held, err := readStamp(ctx, k)
	switch {
	case err != nil:
	case held == doc.stamp():
	case held.pool != "" && held.pool != doc.Pool:
		err = errForeign
	case held.rev > doc.rev():
		if err = p.fetch(ctx, k); err == nil && p.document().rev() < held.rev {
			err = p.heal(ctx, k, doc, stamp{}) // the copy vanished between the two reads
		}
	case doc.Pending == nil:
		err = p.heal(ctx, k, doc, held)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", k, err)
	}
	return nil
}

// heal gives a committed document to a keeper that lost it or missed it.
func (p *Pool) heal(ctx context.Context, k keeper, doc *document, held stamp) error {
	nodes := p.Current().nodes
	if held.rev != doc.rev()-1 {
		// A proxy that slept through a change must not bring the old record back.
		if p.survey(ctx, p.keepers(nodes)); p.document().rev() != doc.rev() {
			return nil
		}
		p.log.Warn("restoring the control record", "on", k.String(), "version", doc.Version)
	}
	if n, ok := k.(*node); ok {
		nodes = []*node{n}
	}
	// The odd revision admits no connection while those of old versions are killed.
	for _, rev := range []uint64{doc.rev() - 1, doc.rev()} {
		got, err := put(ctx, k, doc, rev)
		if err != nil {
			return err
		}
		if got.Pool != doc.Pool {
			return errForeign
		}
		if p.observe(got); got.rev() > doc.rev() || rev == doc.rev() {
			break
		}
		// Without the right to kill, this proxy must still be able to serve.
		err = all(nodes, func(_ int, n *node) error { return n.killOlder(ctx, doc.Version) })
		if err != nil && !denied(err) {
			return err
		}
	}
	signal(p.untidy)
	return nil
}
