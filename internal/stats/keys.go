package stats

import (
	"math/rand/v2"

	"github.com/cespare/xxhash/v2"
)

// SampleEvery is the mean distance between the keys that are sampled for heat.
const SampleEvery = 128

const (
	hotKeys   = 32 // in each stripe
	bigKeys   = 16
	minBigKey = 1024
	// keptOfKey is more than keyspace.Text shows, so that it marks a cut name as cut.
	keptOfKey = 208
)

// Key is a key's database and name. A long name is cut short.
type Key struct {
	DB   int
	Name string
}

type keyTables struct {
	hot [hotKeys]keyEntry
	big [bigKeys]keyEntry
	// Names lie apart, so that searching the entries touches few cache lines.
	hotNames [hotKeys]keyName
	bigNames [bigKeys]keyName
}

type keyEntry struct {
	hash  uint64
	score int // samples, or a size; 0 in an unused entry
}

type keyName struct {
	db, length int
	inherited  int // the part of a hot key's score that came from keys it displaced
	text       [keptOfKey]byte
}

func (n *keyName) set(db int, key []byte) { n.db, n.length = db, copy(n.text[:], key) }

func (n *keyName) key() Key { return Key{n.db, string(n.text[:n.length])} }

// find returns the position of hash, or else of the lowest score.
func find(entries []keyEntry, hash uint64) (at int, found bool) {
	lowest := entries[0].score
	for i, e := range entries {
		if e.hash == hash && e.score > 0 {
			return i, true
		}
		if e.score < lowest {
			at, lowest = i, e.score
		}
	}
	return at, false
}

func (b *Batch) noteKey(db int, key []byte, size int) {
	t, hash := &b.keys, xxhash.Sum64(key)+uint64(db)
	if b.skip < 0 {
		// A fixed stride could fall in step with a client's loop.
		b.skip = rand.IntN(2*SampleEvery - 1)
		// The Space-Saving algorithm: a newcomer takes the coldest key's place and score.
		at, found := find(t.hot[:], hash)
		if !found {
			t.hotNames[at].set(db, key)
			t.hotNames[at].inherited = t.hot[at].score
		}
		t.hot[at] = keyEntry{hash, t.hot[at].score + 1}
	}
	if size > b.floor {
		at, found := find(t.big[:], hash)
		if found && size <= t.big[at].score {
			return
		}
		t.bigNames[at].set(db, key)
		t.big[at] = keyEntry{hash, size}
		smallest := size
		for _, e := range t.big {
			smallest = min(smallest, e.score)
		}
		b.floor = max(smallest, minBigKey-1)
	}
}

// TakeKeys returns the keys noted since it was last called, and forgets them:
// hot keys with an estimate of their uses, and big keys with their largest size.
func (s *Stats) TakeKeys() (hot, big map[Key]int) {
	hot, big = map[Key]int{}, map[Key]int{}
	s.each(func(b *Batch) {
		t := &b.keys
		for i, e := range t.hot {
			if e.score > 0 {
				hot[t.hotNames[i].key()] += (e.score - t.hotNames[i].inherited) * SampleEvery
			}
		}
		for i, e := range t.big {
			if e.score > 0 {
				key := t.bigNames[i].key()
				big[key] = max(big[key], e.score)
			}
		}
		clear(t.hot[:])
		clear(t.big[:])
		b.floor = minBigKey - 1
	})
	return hot, big
}
