package plan

import (
	"math"
	"math/bits"
	"strconv"
)

// A model predicts what a 64-bit server's allocator charges for keys and
// hashes. MEMORY USAGE cannot serve: it leaves out the tables that hold keys,
// and could size a hash only by writing one.
type model struct {
	layout layout
	// quantum is jemalloc's smallest step between sizes, or 0 for libc's malloc.
	quantum int
	// sharedInts says that values from 0 to 9999 cost nothing.
	sharedInts bool
	// dictSize is the size of an empty hash table.
	dictSize int
	// A hash stays compact up to these limits.
	maxEntries, maxValue int
}

// A layout is a generation of the server's data structures.
type layout int

const (
	separate layout = iota // entry, name and value apart: Redis before 8.2, Valkey before 8.1
	embedded               // name and short value in one object: Redis 8.2
	bucketed               // the same, in a table of 64-byte buckets: Valkey 8.1
	packed                 // the same, embedding longer values: Valkey 9.1
)

const objectSize = 16

// alloc rounds a request up to the allocator's size class.
func (m *model) alloc(n int) int {
	switch {
	case m.quantum == 0:
		return max(24, roundUp(n+8, 16)-8)
	case n <= 8:
		return 8
	}
	// jemalloc has four classes for each doubling.
	return roundUp(n, max(m.quantum, 1<<bits.Len(uint(n-1))/8))
}

func roundUp(n, step int) int { return (n + step - 1) / step * step }

func ceilPow2(n int64) int64 { return 1 << bits.Len64(uint64(max(n, 1)-1)) }

// sds is the size of a string with its header and terminator.
func sds(n int) int {
	switch {
	case n < 32:
		return n + 2
	case n < 256:
		return n + 4
	case n < 65536:
		return n + 6
	}
	return n + 10
}

// A text is as much of a value or a field's name as its cost depends on.
type text struct {
	size    int
	integer bool
	number  int64
}

// textOf describes a string of the given size that starts with head.
func textOf(head string, size int) text {
	t := text{size: size}
	if size == len(head) && size > 0 && size <= 20 && head[0] <= '9' {
		n, err := strconv.ParseInt(head, 10, 64)
		t.number, t.integer = n, err == nil && strconv.FormatInt(n, 10) == head
	}
	return t
}

// holder is the cost of a key whose value lives elsewhere, less its share of
// the keyspace's table.
func (m *model) holder(name int, expires bool) int {
	if m.layout == separate {
		return m.alloc(24) + m.alloc(sds(name)) + m.alloc(objectSize)
	}
	return m.alloc(m.header(name, expires))
}

func (m *model) header(name int, expires bool) int {
	if expires {
		return objectSize + 9 + sds(name)
	}
	return objectSize + 1 + sds(name)
}

// stringKey is the cost of a string key, less its share of the tables.
func (m *model) stringKey(name int, value text, expires bool) int {
	cost := m.holder(name, expires)
	if m.layout == separate {
		if expires {
			cost += m.alloc(24)
		}
		switch {
		case value.integer && m.sharedInts && value.number >= 0 && value.number < 10000:
			return cost - m.alloc(objectSize)
		case value.integer:
			return cost
		case value.size <= 44:
			return cost - m.alloc(objectSize) + m.alloc(objectSize+value.size+4)
		}
		return cost + m.alloc(sds(value.size))
	}
	whole, most := m.header(name, expires)+value.size+4, 64
	if m.layout == packed {
		whole, most = whole-8, 128
	}
	switch {
	case value.integer:
		return cost
	case whole <= most:
		return m.alloc(whole)
	}
	return cost + m.alloc(sds(value.size))
}

// compactEntry is the size of one name or value in a listpack. A ziplist's
// differs by a byte at most.
func compactEntry(t text) int {
	if t.integer {
		if t.number >= 0 && t.number < 128 {
			return 2
		}
		width := bits.Len64(uint64(max(t.number, -t.number))) + 1
		for i, most := range []int{13, 16, 24, 32} {
			if width <= most {
				return 3 + i
			}
		}
		return 10
	}
	switch {
	case t.size < 64:
		return t.size + 2
	case t.size < 126:
		return t.size + 3
	}
	return t.size + 4
}

// tableEntry is the cost of one field of a hash that is not compact.
func (m *model) tableEntry(field, value int) int {
	if m.layout == separate {
		return m.alloc(24) + m.alloc(sds(field)) + m.alloc(sds(value))
	}
	if whole := sds(field) + value + 4; whole <= 128 {
		return m.alloc(whole)
	}
	return m.alloc(8+sds(field)) + m.alloc(sds(value))
}

// slots is the capacity of a table that has grown to hold n entries.
func (m *model) slots(n int64) int64 {
	switch {
	case n <= 0:
		return 0
	case m.layout >= bucketed:
		return 7 * ceilPow2((n+6)/7)
	}
	return max(4, ceilPow2(n))
}

// table is the cost of a table that once held peak entries and now holds n.
// Tables shrink only when nearly empty.
func (m *model) table(n, peak int64) int64 {
	slots, sparse := m.slots(max(n, peak)), int64(8)
	if m.layout == separate {
		sparse = 10
	}
	for slots > 7 && n*sparse < slots {
		slots = m.slots(slots / sparse)
	}
	if n <= 0 {
		return 0
	}
	load := float64(n) / float64(slots)
	switch m.layout {
	case separate:
		return 8 * slots
	case embedded:
		// Only entries that share a slot need a link.
		linked := float64(n) - float64(slots)*(1-math.Exp(-load))
		return 8*slots + int64(16*linked)
	}
	// Full buckets chain to further ones.
	return int64(float64(slots/7*64) * (1 + 0.4*load*load*load))
}

// A shape sums up the fields of one hash.
type shape struct {
	name     int   // length of the hash's name
	fields   int64 // how many
	expiring int64 // how many have an expiry
	compact  int64 // their size in a listpack
	spread   int64 // their cost in a table
	longest  int   // the longest name or value
}

func (m *model) add(s *shape, field, value text, expires bool) {
	s.fields++
	s.compact += int64(compactEntry(field) + compactEntry(value))
	s.spread += int64(m.tableEntry(field.size, value.size))
	s.longest = max(s.longest, field.size, value.size)
	if expires {
		s.expiring++
	}
}

// hash is the cost of a hash, less its share of the keyspace's table.
func (m *model) hash(s *shape) int64 {
	cost := int64(m.holder(s.name, false))
	if s.fields <= int64(m.maxEntries) && s.longest <= m.maxValue {
		size := 7 + s.compact
		if s.expiring > 0 {
			// Every field then has a third entry.
			size += 2*s.fields + 8*s.expiring
			cost += 32
		}
		return cost + int64(m.alloc(int(size)))
	}
	cost += int64(m.alloc(m.dictSize)) + s.spread + m.table(s.fields, 0) + 24*s.expiring
	if slots := m.slots(s.fields); m.layout < bucketed && slots > 4 && s.fields*3 < slots*2 {
		cost += 4 * slots // a table that has just grown keeps its old half until it is used
	}
	return cost
}
