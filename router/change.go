package router

import (
	"errors"
	"fmt"
	"slices"
)

// Add returns a copy of s with shard appended to Shards.
//
// Under Slots, Consistent and Range, keys move only to the new shard. Range
// needs one splitAt, and no other scheme takes any: the new shard gets the
// integers from there to the next bound.
func (s Spec) Add(shard Shard, splitAt ...int64) (Spec, error) {
	old, err := New(s)
	if err != nil {
		return Spec{}, err
	}
	switch {
	case s.Index(shard.Name) >= 0:
		return Spec{}, fmt.Errorf("there is already a shard named %q", shard.Name)
	case s.Scheme == Range && len(splitAt) != 1:
		return Spec{}, errors.New("range routing needs one bound, at which the new shard's range starts")
	case s.Scheme != Range && len(splitAt) != 0:
		return Spec{}, fmt.Errorf("%s routing takes no bound", s.Scheme)
	}
	next := s.withShards(append(slices.Clone(s.Shards), shard))
	if err := next.check(); err != nil {
		return Spec{}, err
	}
	table := old.table
	if len(s.Shards) == 1 {
		table = make([]uint16, SlotCount)
	}
	switch s.Scheme {
	case Range:
		if next.Bounds, next.Ranges, err = s.splitRange(splitAt[0], shard.Name); err != nil {
			return Spec{}, err
		}
		fallthrough
	case Slots:
		next.takeSlots(table)
	case Consistent:
		newcomer := uint16(len(s.Shards))
		for partition, owner := range next.ring() {
			if owner == newcomer {
				table[partition] = owner
			}
		}
		next.setPartitions(table)
	case Modulo, Modula:
		if _, err := next.remainderTable(); err != nil {
			return Spec{}, err
		}
	case Ketama: // placement follows from the shards alone
	}
	return next, nil
}

// vacant marks a slot or partition whose owner has been removed.
const vacant = MaxShards

// Remove returns a copy of s without the named shard. Later shards move down
// one index.
//
// Under Slots, Consistent and Range, only that shard's keys move. Its range goes
// to the range below, or to the one above if it was the lowest.
func (s Spec) Remove(name string) (Spec, error) {
	old, err := New(s)
	if err != nil {
		return Spec{}, err
	}
	gone := s.Index(name)
	switch {
	case gone < 0:
		return Spec{}, fmt.Errorf("there is no shard named %q", name)
	case len(s.Shards) == 1:
		return Spec{}, fmt.Errorf("cannot remove %q: it is the only shard", name)
	}
	next := s.withShards(slices.Delete(slices.Clone(s.Shards), gone, gone+1))
	table := old.table
	for i, owner := range table {
		switch {
		case int(owner) == gone:
			table[i] = vacant
		case int(owner) > gone:
			table[i]--
		}
	}
	switch s.Scheme {
	case Range:
		next.Bounds, next.Ranges = s.mergeRange(name)
		fallthrough
	case Slots:
		next.shareSlots(table)
	case Consistent:
		for partition, owner := range next.ring() {
			if table[partition] == vacant {
				table[partition] = owner
			}
		}
		next.setPartitions(table)
	case Modulo, Modula, Ketama: // placement follows from the shards alone
	}
	return next, nil
}

// withShards returns s over other shards, with no record of who owns what.
func (s Spec) withShards(shards []Shard) Spec {
	return Spec{Scheme: s.Scheme, Shards: shards, Pins: slices.Clone(s.Pins), Hash: s.Hash, HashTag: s.HashTag}
}
