package router

import (
	"cmp"
	"crypto/md5"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// order returns the indexes of the shards in the order in which the scheme
// takes them. twemproxy sorts its servers by the length of the name, then by its bytes.
func (s Spec) order() []uint16 {
	order := make([]uint16, len(s.Shards))
	for i := range order {
		order[i] = uint16(i)
	}
	if s.Scheme.twemproxy() {
		slices.SortFunc(order, func(i, j uint16) int {
			a, b := s.Shards[i].Name, s.Shards[j].Name
			return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
		})
	}
	return order
}

// remainderTable lists each shard as many times as its weight.
func (s Spec) remainderTable() ([]uint16, error) {
	total := s.totalWeight()
	if total > MaxWeight {
		return nil, fmt.Errorf("the weights add up to %d: %s routing allows %d", total, s.Scheme, MaxWeight)
	}
	table := make([]uint16, 0, total)
	for _, i := range s.order() {
		for range s.Shards[i].weight() {
			table = append(table, i)
		}
	}
	return table, nil
}

// continuum is ketama's circle. A hash belongs to the first point at or above it.
type continuum struct {
	// points ascend. The last stands at the top for the first, so no search wraps.
	points []point
	// starts gives the point to search from, by the top bits of a hash.
	starts []uint32
}

type point struct {
	at    uint32
	shard uint16
}

const (
	ketamaPoints = 160 // for a server of average weight
	startShift   = 20
)

func (s Spec) continuum() continuum {
	var points []point
	total := float32(s.totalWeight())
	for _, i := range s.order() {
		// Each conversion rounds where twemproxy's float arithmetic does.
		share := float32(float32(s.Shards[i].weight()) / total)
		digests := float32(float32(share*ketamaPoints) / 4 * float32(len(s.Shards)))
		for n := range int(float32(float64(digests) + 1e-10)) {
			digest := md5.Sum(fmt.Appendf(nil, "%s-%d", s.Shards[i].Name, n))
			for word := range slices.Chunk(digest[:], 4) {
				points = append(points, point{binary.LittleEndian.Uint32(word), i})
			}
		}
	}
	slices.SortStableFunc(points, func(a, b point) int { return cmp.Compare(a.at, b.at) })
	c := continuum{append(points, point{1<<32 - 1, points[0].shard}), make([]uint32, 1<<(32-startShift))}
	next := uint32(0)
	for top := range c.starts {
		for c.points[next].at < uint32(top)<<startShift {
			next++
		}
		c.starts[top] = next
	}
	return c
}

func (c *continuum) locate(hash uint32) int {
	i := c.starts[hash>>startShift]
	for c.points[i].at < hash {
		i++
	}
	return int(c.points[i].shard)
}

// measure adds to shares each shard's part of the hashes below limit.
func (c *continuum) measure(shares []float64, limit float64) {
	from := 0.0
	for _, p := range c.points {
		to := min(float64(p.at)+1, limit)
		shares[p.shard] += (to - from) / limit
		from = to
	}
}
