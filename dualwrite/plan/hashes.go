package plan

import "github.com/cespare/xxhash/v2"

const (
	// mostSampled bounds each of the two sets of hashes that are followed.
	mostSampled = 8192
	// A hash with this many fields is too weighty to be left to chance.
	heavyFields = 128
	sketchSize  = 1 << 18
)

// hashes estimates the shapes of a rule's hashes in bounded memory, though
// their fields arrive in any order. It follows a uniform sample of hashes
// exactly, and picks out the heavy ones, which a sample would miss.
type hashes struct {
	// sample holds the hashes whose digest has level low bits of zero.
	sample map[string]*followed
	level  int
	heavy  map[string]*followed
	// sketch counts fields by digest. Hashes share its counters.
	sketch []uint32
	fields int64
}

type followed struct {
	shape
	shard int
	// missed is about how many fields came before the hash was followed.
	missed int64
	// before is what an adopted hash holds already.
	before shape
}

func newHashes() *hashes {
	return &hashes{sample: map[string]*followed{}, heavy: map[string]*followed{}, sketch: make([]uint32, sketchSize)}
}

func (hs *hashes) sampled(digest uint64) bool { return digest&(1<<hs.level-1) == 0 }

// meet counts one more field of a hash, and returns the shape to add it to, if any.
func (hs *hashes) meet(name []byte, shard int) *shape {
	hs.fields++
	if h := hs.heavy[string(name)]; h != nil {
		return &h.shape
	}
	digest := xxhash.Sum64(name)
	counter := &hs.sketch[digest>>40%sketchSize]
	*counter++
	noise := hs.fields / sketchSize
	h := hs.sample[string(name)]
	switch {
	case h != nil && h.fields >= heavyFields && len(hs.heavy) < mostSampled:
		delete(hs.sample, string(name))
		hs.heavy[string(name)] = h
	case h != nil:
	case hs.sampled(digest):
		hs.thin()
		if !hs.sampled(digest) {
			return nil
		}
		h = &followed{shape: shape{name: len(name)}, shard: shard}
		hs.sample[string(name)] = h
	case int64(*counter) > heavyFields+4*noise && len(hs.heavy) < mostSampled:
		// Taking the count away keeps a neighbour in the sketch from inheriting it.
		h = &followed{shape: shape{name: len(name)}, shard: shard, missed: int64(*counter) - 1 - noise}
		hs.heavy[string(name)], *counter = h, uint32(noise)
	default:
		return nil
	}
	return &h.shape
}

// thin halves the sample if it is full.
func (hs *hashes) thin() {
	if len(hs.sample) < mostSampled {
		return
	}
	hs.level++
	for name := range hs.sample {
		if !hs.sampled(xxhash.Sum64String(name)) {
			delete(hs.sample, name)
		}
	}
}

// each calls f for every followed hash, with how many hashes it stands for.
func (hs *hashes) each(f func(name string, h *followed, weight float64)) {
	rest, inSample := hs.fields, int64(0)
	for name, h := range hs.heavy {
		h.shape, h.missed = h.scaled(h.fields+h.missed), 0
		rest -= h.fields
		f(name, h, 1)
	}
	for _, h := range hs.sample {
		inSample += h.fields
	}
	for name, h := range hs.sample {
		f(name, h, float64(max(rest, 0))/float64(inSample))
	}
}

// scaled returns the shape of a hash with that many fields of the same kind.
func (s shape) scaled(fields int64) shape {
	if s.fields == 0 || s.fields == fields {
		return s
	}
	by := func(n int64) int64 { return int64(float64(n) * float64(fields) / float64(s.fields)) }
	return shape{s.name, fields, by(s.expiring), by(s.compact), by(s.spread), s.longest}
}

func (s shape) plus(t shape) shape {
	return shape{s.name, s.fields + t.fields, s.expiring + t.expiring, s.compact + t.compact, s.spread + t.spread, max(s.longest, t.longest)}
}
