package router

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/buraksezer/consistent"
	"github.com/cespare/xxhash/v2"
)

// These values decide placement, and so can never change. The library sorts its
// whole ring once for each member, which is why large rings get fewer points.
const (
	ringLoad      = 1.25
	ringMaxPoints = 2048 // for each member
	ringMinPoints = 16
	ringWork      = 1 << 21 // points × members²
	ringMembers   = 128     // a greater total weight is scaled down to this
)

// member is one unit of a shard's weight.
type member struct {
	name  string
	shard uint16
}

func (m member) String() string { return m.name }

type ringHasher struct{}

func (ringHasher) Sum64(p []byte) uint64 { return xxhash.Sum64(p) }

// ring returns the owner of each partition on a new ring of s.Shards.
func (s Spec) ring() []uint16 {
	var members []consistent.Member
	total := s.totalWeight()
	for i, shard := range s.Shards {
		units := max(1, portion(min(total, ringMembers), shard.weight(), total))
		for unit := range units {
			members = append(members, member{fmt.Sprintf("%s#%d", shard.Name, unit), uint16(i)})
		}
	}
	slices.SortFunc(members, func(a, b consistent.Member) int { return strings.Compare(a.String(), b.String()) })
	ring := consistent.New(members, consistent.Config{
		Hasher:            ringHasher{},
		PartitionCount:    SlotCount,
		ReplicationFactor: min(max(ringWork/(len(members)*len(members)), ringMinPoints), ringMaxPoints),
		Load:              ringLoad,
		ReplicaKey:        func(name string, i int) []byte { return fmt.Appendf(nil, "%d:%s", i, name) },
	})
	table := make([]uint16, SlotCount)
	for partition := range table {
		table[partition] = ring.GetPartitionOwner(partition).(member).shard
	}
	return table
}

func (s Spec) partitionTable() ([]uint16, error) {
	if len(s.Partitions) == 0 {
		return s.ring(), nil
	}
	table := make([]uint16, 0, SlotCount)
	for rest := s.Partitions; len(rest) > 0; {
		owner, n := binary.Uvarint(rest)
		if n <= 0 || owner >= uint64(len(s.Shards)) {
			return nil, fmt.Errorf("partition %d belongs to an unknown shard", len(table))
		}
		table, rest = append(table, uint16(owner)), rest[n:]
	}
	if len(table) != SlotCount {
		return nil, errors.New("the table of partitions has the wrong length")
	}
	return table, nil
}

// setPartitions stores table whole. A ring alone would not do after a change:
// its load bound makes shards that took no part trade partitions.
func (s *Spec) setPartitions(table []uint16) {
	s.Partitions = make([]byte, 0, len(table))
	for _, owner := range table {
		s.Partitions = binary.AppendUvarint(s.Partitions, uint64(owner))
	}
}
