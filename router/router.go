// Package router maps a key to a shard. It does no I/O, so it serves for
// client-side sharding as well as inside the proxy.
//
// A [Spec] describes a placement and can be stored as JSON. [New] compiles it
// into a [Router]. A given Spec places every key in the same way in every
// release.
package router

import (
	"cmp"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// lookup selects the work that Locate does. A switch on it, unlike a function
// value, lets the caller's key stay on the stack.
type lookup uint8

const (
	byNothing lookup = iota // one shard
	bySlot
	byPartition
	byRange
	byRemainder
	byContinuum
)

// Router locates keys. It is immutable, so any goroutine may use it.
type Router struct {
	lookup lookup
	shards int
	pins   []pin // longest first

	// table gives the shard for each slot, partition or remainder.
	table []uint16

	bounds []int64
	ranges []uint16 // the shard for each of the len(bounds)+1 ranges

	hash      keyHash
	tag       string // the two bytes around a hash tag, or none
	continuum continuum
}

type pin struct {
	prefix string
	shard  int
}

// New compiles spec. It keeps no reference to the slices in spec.
func New(spec Spec) (*Router, error) {
	if err := spec.check(); err != nil {
		return nil, err
	}
	r := &Router{shards: len(spec.Shards)}
	var err error
	switch spec.Scheme {
	case Slots:
		r.lookup = bySlot
		r.table, err = spec.slotTable()
	case Consistent:
		r.lookup = byPartition
		r.table, err = spec.partitionTable()
	case Range:
		r.lookup, r.bounds = byRange, slices.Clone(spec.Bounds)
		if r.ranges, err = spec.rangeTable(); err == nil {
			r.table, err = spec.slotTable()
		}
	case Modulo:
		r.lookup, r.hash, r.tag = byRemainder, hashCRC32a, "{}"
		r.table, err = spec.remainderTable()
	case Modula:
		r.lookup, r.hash, r.tag = byRemainder, spec.keyHash(), spec.HashTag
		r.table, err = spec.remainderTable()
	case Ketama:
		r.lookup, r.hash, r.tag = byContinuum, spec.keyHash(), spec.HashTag
		r.continuum = spec.continuum()
	}
	if err != nil {
		return nil, err
	}
	if r.shards == 1 {
		return &Router{lookup: byNothing, shards: 1}, nil
	}
	// A pinned key goes where a key named just the prefix would go unpinned.
	pins := make([]pin, len(spec.Pins))
	for i, prefix := range spec.Pins {
		pins[i] = pin{prefix, r.Locate([]byte(prefix))}
	}
	slices.SortFunc(pins, func(a, b pin) int { return cmp.Compare(len(b.prefix), len(a.prefix)) })
	r.pins = pins
	return r, nil
}

// Locate returns the index in Spec.Shards of the shard that holds key. It takes
// no lock and allocates nothing.
func (r *Router) Locate(key []byte) int {
	for _, p := range r.pins {
		if len(key) >= len(p.prefix) && string(key[:len(p.prefix)]) == p.prefix {
			return p.shard
		}
	}
	switch r.lookup {
	case bySlot:
		return int(r.table[Slot(key)])
	case byPartition:
		return int(r.table[xxhash.Sum64(Tag(key))%SlotCount])
	case byRange:
		if n, ok := firstInteger(Tag(key)); ok {
			return int(r.ranges[rangeOf(r.bounds, n)])
		}
		return int(r.table[Slot(key)])
	case byRemainder:
		return int(r.table[r.sum(key)%uint32(len(r.table))])
	case byContinuum:
		return r.continuum.locate(r.sum(key))
	default:
		return 0
	}
}

func (r *Router) sum(key []byte) uint32 {
	if r.tag != "" {
		key = between(key, r.tag[0], r.tag[1])
	}
	return r.hash.sum(key)
}

// Shares returns the fraction of hashed keys that each shard should expect, in
// the order of Spec.Shards. It cannot know how many keys are pinned, or fall in
// each range of the Range scheme.
func (r *Router) Shares() []float64 {
	shares := make([]float64, r.shards)
	switch r.lookup {
	case byNothing:
		shares[0] = 1
	case byContinuum:
		r.continuum.measure(shares, r.hash.values())
	default:
		for shard, n := range countOwned(r.table, r.shards) {
			shares[shard] = float64(n) / float64(len(r.table))
		}
	}
	return shares
}

func countOwned(table []uint16, shards int) []int {
	counts := make([]int, shards)
	for _, shard := range table {
		counts[shard]++
	}
	return counts
}
