package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/hashfold/hashfold/internal/keyspace"
)

// ErrUnchanged may be returned by the function given to Change, which then
// returns the record as it is, without an error and without a fence.
var ErrUnchanged = errors.New("there is nothing to change")

// A ChangeOption adds an action that runs between the fence and the commit.
type ChangeOption func(*pending)

// Change applies edit to a copy of the newest record, and puts the result in
// force on every proxy. If another change gets in first, edit runs again on that
// one's result. Never call it from inside an epoch: it waits for those to empty.
//
// Once the change is published it completes even if ctx ends, or this proxy dies.
func (p *Pool) Change(ctx context.Context, edit func(*Record) error, options ...ChangeOption) (*Record, error) {
	select {
	case p.changing <- struct{}{}:
		defer func() { <-p.changing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for {
		if err := errors.Join(ctx.Err(), context.Cause(p.ctx)); err != nil {
			return nil, err
		}
		p.survey(ctx, p.upKeepers())
		if doc := p.document(); doc.Pending != nil {
			if err := p.complete(doc, time.Now()); err != nil {
				return nil, fmt.Errorf("an earlier change is still pending: %w", err)
			}
			continue
		}
		doc, err := p.propose(ctx, edit, options)
		switch {
		case errors.Is(err, ErrUnchanged):
			return p.Current().record, nil
		case errors.Is(err, ErrStale):
			continue
		case err != nil:
			return nil, err
		}
		if err := p.complete(doc, time.Now()); err != nil {
			return nil, fmt.Errorf("the change may yet take effect, when the shards can be reached: %w", err)
		}
		if record, err := p.result(doc); !errors.Is(err, ErrStale) {
			return record, err
		}
	}
}

// result says how a proposal ended: with ErrStale if a rival prevailed.
func (p *Pool) result(doc *document) (*Record, error) {
	if err := context.Cause(p.ctx); err != nil {
		return nil, fmt.Errorf("the change may have taken effect: %w", err)
	}
	latest := p.document()
	i := len(latest.Outcomes) - int(latest.Version-doc.Version)
	switch {
	case i < 0 || i >= len(latest.Outcomes):
		return nil, errors.New("the change may have taken effect, but many others have followed it; look at the pool's state")
	case latest.Outcomes[i].ID != doc.Pending.ID:
		return nil, ErrStale
	case latest.Outcomes[i].Failure != "":
		return nil, errors.New(latest.Outcomes[i].Failure)
	case p.cluster != nil:
		return p.cluster.topology.Load().fill(doc.Pending.Next), nil
	}
	return &doc.Pending.Next, nil
}

// propose returns a pending document that has every chance to go through. All
// that is slow happens here, before clients are held.
func (p *Pool) propose(ctx context.Context, edit func(*Record) error, options []ChangeOption) (*document, error) {
	if p.cluster != nil {
		if err := p.cluster.reload(ctx); err != nil {
			return nil, err
		}
	}
	e := p.Current()
	change := &pending{ID: rand.Text()[:12], Servers: map[string]traits{}}
	for _, option := range options {
		option(change)
	}
	edited := e.record.Clone()
	if err := edit(edited); err != nil {
		return nil, err
	}
	next := &change.Next
	if err := next.copyFrom(edited); err != nil {
		return nil, err
	}
	next.Format, next.Pool, next.Version = Format, e.record.Pool, e.record.Version+1
	if _, err := compile(next, e.placements); err != nil {
		return nil, err
	}
	doc := *e.doc
	doc.Pending = change
	if e.Cluster() && (next.From != nil || !slices.Equal(next.Shards, e.record.Shards) || !reflect.DeepEqual(next.Routing, e.record.Routing)) {
		return nil, errors.New("a Redis Cluster places its own keys: change its shards with redis-cli --cluster")
	}
	if err := p.vet(ctx, e, &doc); err != nil {
		return nil, err
	}
	for _, n := range p.nodesOf(next.Shards) {
		if t := n.traits.Load(); t != nil {
			change.Servers[n.Addr] = *t
		}
	}
	if e.Cluster() {
		next.Shards, next.Routing = e.doc.Shards, e.doc.Routing
	}
	if p.document() != e.doc {
		return nil, ErrStale
	}
	return &doc, nil
}

// vet checks that the servers of a change are reachable and willing.
func (p *Pool) vet(ctx context.Context, e *Epoch, doc *document) error {
	swap := doc.Pending.Replace
	var members []*node
	for i, err := range each(e.nodes, func(_ int, n *node) error { return p.reconcile(ctx, p.keeperOf(n)) }) {
		switch n := e.nodes[i]; {
		case err == nil:
			members = append(members, n)
		case swap != nil && swap.Shard == n.Name && !swap.CatchUp:
			swap.Gone = true
		default:
			return fmt.Errorf("a change needs every shard: %w; bring it back, or use `hashfold shard replace`", err)
		}
	}
	for _, n := range p.joining(doc) {
		c, buried, err := p.inspect(ctx, n, members)
		if err != nil {
			return err
		}
		if doc.Pending.promotes() {
			err = p.vetReplica(ctx, doc)
		} else if c.Hello.Role != "master" {
			err = fmt.Errorf("%s is a replica, and a shard must take writes: run REPLICAOF NO ONE there", n.Addr)
		}
		if err == nil && buried {
			_ = n.do(ctx, "FUNCTION", "DELETE", p.Library()) // there may be none
			err = n.do(ctx, "DEL", keyspace.Control, keyspace.State).Err()
		}
		if err != nil {
			return err
		}
		members = append(members, n)
	}
	return checkRights(ctx, members)
}
