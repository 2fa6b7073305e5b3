package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashfold/hashfold/internal/clock"
)

// deference is how long a proxy that cannot reach every shard leaves a promotion
// to one that can. The two might otherwise commit opposite outcomes.
const deference = 2 * (patience + catchUpTimeout)

// joining returns the nodes that a pending change brings into the pool.
func (p *Pool) joining(doc *document) []*node {
	if p.cluster != nil {
		return nil
	}
	return p.nodesOf(slices.DeleteFunc(slices.Clone(doc.Pending.Next.Shards), func(s Shard) bool {
		_, member := doc.at(s.Addr)
		return member
	}))
}

// members returns the nodes that a pending change must fence.
func (p *Pool) members(doc *document) []*node {
	if p.cluster != nil {
		return p.nodesOf(p.cluster.topology.Load().shards)
	}
	swap := doc.Pending.Replace
	return p.nodesOf(slices.DeleteFunc(slices.Clone(doc.Shards), func(s Shard) bool {
		return swap != nil && swap.Gone && swap.Shard == s.Name
	}))
}

// complete takes a pending document to its commit, or follows a rival's. Every
// step can be repeated, by any number of proxies at once. It returns nil once
// this proxy has a later version.
//
// A shard that fails meanwhile is left behind, lest it hold up the whole pool.
// That is safe because nobody can use it at the new version before heal has
// fenced it.
func (p *Pool) complete(doc *document, since time.Time) error {
	ctx := p.ctx
	members := p.members(doc)
	deciders := p.keepers(members)
	if len(deciders) == 0 {
		deciders = p.keepers(p.joining(doc)) // the pool's only shard is gone
	}
	won, err := spread(ctx, deciders, doc)
	if err != nil {
		return err
	}
	if p.observe(won); won.rev() > doc.rev() {
		return nil
	}
	if won.Pending.ID != doc.Pending.ID {
		doc, members = won, p.members(won)
	}

	fenced, err := p.fenceAll(ctx, members, doc, since)
	if err != nil {
		return err
	}
	if doc.Pending.promotes() && len(fenced) < len(members) && time.Since(since) < deference {
		clock.Sleep(ctx, pollEvery)
		return p.complete(doc, since)
	}
	failure := p.act(ctx, doc, fenced)
	if err := context.Cause(ctx); err != nil {
		return err
	}
	next, keepers := doc.committed(failure), p.keepers(fenced)
	if failure == nil {
		fenced = append(fenced, p.joining(doc)...)
		keepers = append(keepers, p.keepers(p.joining(doc))...)
	}
	if won, err = spread(ctx, slices.Compact(keepers), next); err != nil {
		return err
	}
	p.observe(won)

	// Clients are being served again. What fails from here on, tidy makes good.
	if won.Pending == nil {
		p.keepSpares(ctx, fenced, won)
	}
	if !slices.Equal(doc.Shards, won.Shards) {
		_ = repairState(ctx, keepers)
	}
	return nil
}

// fenceAll returns the members that it could fence.
func (p *Pool) fenceAll(ctx context.Context, members []*node, doc *document, since time.Time) (fenced []*node, err error) {
	for i, err := range each(members, func(_ int, n *node) error { return p.fence(ctx, n, doc, since) }) {
		switch {
		case err == nil:
			fenced = append(fenced, members[i])
		case denied(err) || p.cluster != nil: // a cluster's masters have no record of their own to lag
			return nil, fmt.Errorf("%s: %w", members[i], err)
		case ctx.Err() == nil:
			p.log.Warn("cannot fence a shard", "shard", members[i].Name, "cause", err)
		}
	}
	if len(fenced) == 0 && len(members) > 0 {
		return nil, errors.New("no shard can be fenced")
	}
	return fenced, nil
}

// fence makes sure that n has the pending document, and then fences it.
func (p *Pool) fence(ctx context.Context, n *node, doc *document, since time.Time) error {
	if p.cluster == nil {
		held, err := readStamp(ctx, n)
		if err != nil {
			return err
		}
		if held.pool != doc.Pool || held.rev < doc.rev() {
			return errors.New("it did not take the pending change")
		}
	}
	return n.fence(ctx, doc.Version+1, since)
}

// act runs a change's action, while no client's command can.
func (p *Pool) act(ctx context.Context, doc *document, fenced []*node) error {
	switch change := doc.Pending; {
	case change.promotes():
		return p.promote(ctx, doc, fenced)
	case change.Flush != nil:
		return all(p.members(doc), func(_ int, n *node) error {
			if !slices.Contains(fenced, n) {
				return errors.New("it cannot be reached, and was not flushed")
			}
			return p.flushFenced(ctx, n, doc)
		})
	}
	return nil
}
