package router

import (
	"fmt"
	"slices"
)

// SlotRange gives the slots from First to Last, both included, to a shard.
type SlotRange struct {
	First int    `json:"first"`
	Last  int    `json:"last"`
	Shard string `json:"shard"`
}

func (s Spec) slotTable() ([]uint16, error) {
	if len(s.Slots) == 0 {
		return s.evenSlots(), nil
	}
	table := slices.Repeat([]uint16{vacant}, SlotCount)
	for _, r := range s.Slots {
		owner := s.Index(r.Shard)
		if owner < 0 {
			return nil, fmt.Errorf("slots %d-%d belong to an unknown shard, %q", r.First, r.Last, r.Shard)
		}
		if r.First < 0 || r.First > r.Last || r.Last >= SlotCount {
			return nil, fmt.Errorf("slots %d-%d are not a range within 0-%d", r.First, r.Last, SlotCount-1)
		}
		for slot := r.First; slot <= r.Last; slot++ {
			if table[slot] != vacant {
				return nil, fmt.Errorf("slot %d has two owners", slot)
			}
			table[slot] = uint16(owner)
		}
	}
	if slot := slices.Index(table, vacant); slot >= 0 {
		return nil, fmt.Errorf("slot %d has no owner", slot)
	}
	return table, nil
}

func (s Spec) evenSlots() []uint16 {
	table := make([]uint16, 0, SlotCount)
	total, sum := s.totalWeight(), 0
	for i, shard := range s.Shards {
		sum += shard.weight()
		for end := portion(SlotCount, sum, total); len(table) < end; {
			table = append(table, uint16(i))
		}
	}
	return table
}

// portion returns n × part / total, rounded to the nearest integer.
func portion(n, part, total int) int {
	return int((2*int64(n)*int64(part) + int64(total)) / (2 * int64(total)))
}

// takeSlots sets s.Slots to table, with the last shard given its share. The
// fullest shards give up their highest slots, so that ranges stay few.
func (s *Spec) takeSlots(table []uint16) {
	newcomer := len(s.Shards) - 1
	keep := countOwned(table, newcomer)
	for range max(1, portion(SlotCount, s.Shards[newcomer].weight(), s.totalWeight())) {
		fullest := 0
		for i := range keep {
			if s.fuller(keep, i, fullest) {
				fullest = i
			}
		}
		keep[fullest]--
	}
	for slot, owner := range table {
		if keep[owner]--; keep[owner] < 0 {
			table[slot] = uint16(newcomer)
		}
	}
	s.setSlots(table)
}

// shareSlots sets s.Slots to table, with the vacant slots given to the emptiest shards.
func (s *Spec) shareSlots(table []uint16) {
	counts := countOwned(table, vacant+1)
	gain := make([]int, len(s.Shards))
	for range counts[vacant] {
		emptiest := 0
		for i := range gain {
			if s.fuller(counts, emptiest, i) {
				emptiest = i
			}
		}
		counts[emptiest]++
		gain[emptiest]++
	}
	heir := 0
	for slot, owner := range table {
		if owner == vacant {
			for gain[heir] == 0 {
				heir++
			}
			gain[heir]--
			table[slot] = uint16(heir)
		}
	}
	s.setSlots(table)
}

// fuller reports whether shard a has more slots for its weight than shard b.
func (s *Spec) fuller(counts []int, a, b int) bool {
	return int64(counts[a])*int64(s.Shards[b].weight()) > int64(counts[b])*int64(s.Shards[a].weight())
}

func (s *Spec) setSlots(table []uint16) {
	s.Slots = nil
	for slot, owner := range table {
		if slot == 0 || table[slot-1] != owner {
			s.Slots = append(s.Slots, SlotRange{First: slot, Shard: s.Shards[owner].Name})
		}
		s.Slots[len(s.Slots)-1].Last = slot
	}
}
