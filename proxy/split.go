package proxy

import (
	"github.com/tidwall/redcon"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/resp"
	"github.com/hashfold/hashfold/router"
)

func init() {
	for _, spec := range command.All() {
		switch spec.Kind {
		case command.SplitGet:
			planners[spec.ID] = func(b *batch, r *request) { b.split(r, 1, mergeValues) }
		case command.SplitSet:
			planners[spec.ID] = func(b *batch, r *request) { b.split(r, 2, agree) }
		case command.SplitCount:
			planners[spec.ID] = func(b *batch, r *request) { b.split(r, 1, sum) }
		}
	}
}

// grouping sorts a request's keys by where they go, in linear time.
type grouping struct {
	groups []group
	next   []int32 // for each key, the next in its group
	index  []int32 // for each shard or slot, 1 + its group
	// owners has the group of each key of each split request, in order, for merging.
	owners []int32
}

type group struct {
	shard, unit int
	first, last int32
}

// group fills in b.groups for r. It returns false if a shard is out of reach.
func (b *batch) group(r *request) bool {
	if b.index == nil {
		b.index = make([]int32, router.SlotCount)
	}
	b.groups, b.next = b.groups[:0], b.next[:0]
	for i := range r.Keys {
		shard, unit := b.place(r.Keys[i].Home)
		if b.index[unit] == 0 {
			b.groups = append(b.groups, group{shard, unit, int32(i), int32(i)})
			b.index[unit] = int32(len(b.groups))
		}
		g := &b.groups[b.index[unit]-1]
		b.next = append(b.next, -1)
		b.next[g.last], g.last = int32(i), int32(i)
		b.next[i] = -1
		b.owners = append(b.owners, b.index[unit]-1)
	}
	ok := true
	for _, g := range b.groups {
		b.index[g.unit] = 0
		ok = ok && b.reachable(r, g.shard)
	}
	return ok
}

// subset returns a command with only a group's keys, each with width arguments.
func (b *batch) subset(r *request, g group, spec *command.Spec, name []byte, width int) *dualwrite.Command {
	args, keys := len(b.args), len(b.keys)
	b.args = append(b.args, name)
	for i := g.first; i >= 0; i = b.next[i] {
		k := &r.Keys[i]
		b.keys = append(b.keys, *k)
		b.keys[len(b.keys)-1].At = len(b.args) - args
		if b.args = append(b.args, k.Name); width == 2 {
			b.args = append(b.args, r.Args[k.At+1])
		}
	}
	b.commands = append(b.commands, dualwrite.Command{Request: resp.Request{Args: b.args[args:]}, Spec: spec, Keys: b.keys[keys:]})
	return &b.commands[len(b.commands)-1]
}

func (b *batch) split(r *request, width int, merge merger) {
	if (len(r.Args)-1)%width != 0 {
		r.Keys = nil // the backend words the error, and writes nothing
		b.add(r, b.anyShard(), &r.Command)
		return
	}
	r.owners = int32(len(b.owners))
	switch {
	case len(r.Keys) == 1:
		b.whole(r)
	case !b.group(r):
	case len(b.groups) == 1:
		b.add(r, b.groups[0].shard, &r.Command)
	default:
		r.merge = merge
		for _, g := range b.groups {
			b.add(r, g.shard, b.subset(r, g, r.Spec, r.Args[0], width))
		}
	}
}

// mergeValues puts MGET's values back in the order of their keys.
func mergeValues(b *batch, r *request, parts []part) []byte {
	if err := firstError(parts); err != nil {
		return err
	}
	for i := range parts {
		parts[i].reply = resp.Inside(parts[i].reply)
	}
	start := len(b.arena)
	b.arena = resp.AppendHeader(b.arena, '*', len(r.Keys))
	var value []byte
	for _, owner := range b.owners[r.owners:][:len(r.Keys)] {
		value, parts[owner].reply = resp.Cut(parts[owner].reply)
		b.arena = append(b.arena, value...)
	}
	return b.arena[start:]
}

func sum(b *batch, _ *request, parts []part) []byte {
	if err := firstError(parts); err != nil {
		return err
	}
	var total int64
	for i := range parts {
		total += resp.Int(parts[i].reply)
	}
	start := len(b.arena)
	b.arena = redcon.AppendInt(b.arena, total)
	return b.arena[start:]
}
