package router

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// firstInteger reads the first run of digits in key. It takes no sign, since a
// dash is a common separator, and a number too large reads as the largest.
func firstInteger(key []byte) (n int64, found bool) {
	for _, b := range key {
		digit := int64(b - '0')
		switch {
		case digit > 9 && found:
			return n, true
		case digit > 9:
		case n >= math.MaxInt64/10 && n > (math.MaxInt64-digit)/10:
			return math.MaxInt64, true
		default:
			n, found = n*10+digit, true
		}
	}
	return n, found
}

// rangeOf returns the position of the range that holds n.
func rangeOf(bounds []int64, n int64) int {
	i, atBound := slices.BinarySearch(bounds, n)
	if atBound {
		i++
	}
	return i
}

// rangeOwners returns a new slice that names the owner of each range.
func (s Spec) rangeOwners() []string {
	if len(s.Ranges) > 0 {
		return slices.Clone(s.Ranges)
	}
	names := make([]string, len(s.Shards))
	for i, shard := range s.Shards {
		names[i] = shard.Name
	}
	return names
}

func (s Spec) rangeTable() ([]uint16, error) {
	if len(s.Bounds) != len(s.Shards)-1 {
		return nil, fmt.Errorf("range routing needs one bound fewer than it has shards (shards: %d, bounds: %d)",
			len(s.Shards), len(s.Bounds))
	}
	previous := int64(0)
	for _, bound := range s.Bounds {
		if bound <= previous {
			return nil, fmt.Errorf("bounds must ascend from 1 or more, but %d is not above %d", bound, previous)
		}
		previous = bound
	}
	owners := s.rangeOwners()
	table := make([]uint16, len(s.Shards))
	for i, shard := range s.Shards {
		position := slices.Index(owners, shard.Name)
		if position < 0 || len(owners) != len(s.Shards) {
			return nil, errors.New("ranges must name each shard once")
		}
		table[position] = uint16(i)
	}
	return table, nil
}

func (s Spec) splitRange(at int64, newcomer string) (bounds []int64, owners []string, err error) {
	i, taken := slices.BinarySearch(s.Bounds, at)
	if taken || at <= 0 {
		return nil, nil, fmt.Errorf("cannot start a range at %d: use a number above 0 that is not yet a bound", at)
	}
	return slices.Insert(slices.Clone(s.Bounds), i, at), slices.Insert(s.rangeOwners(), i+1, newcomer), nil
}

func (s Spec) mergeRange(gone string) (bounds []int64, owners []string) {
	owners = s.rangeOwners()
	i := slices.Index(owners, gone)
	bound := max(i-1, 0)
	return slices.Delete(slices.Clone(s.Bounds), bound, bound+1), slices.Delete(owners, i, i+1)
}
