package router

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Scheme is a way of placing keys.
type Scheme string

// The schemes. The first four hash a key's [Tag]; twemproxy's two use Spec.HashTag.
const (
	Slots      Scheme = "slots"      // Redis Cluster's hash slots
	Consistent Scheme = "consistent" // consistent hashing with bounded loads
	Modulo     Scheme = "modulo"     // CRC-32, modulo the total weight
	Range      Scheme = "range"      // ranges of the first integer; keys without one go by slot
	Ketama     Scheme = "ketama"     // twemproxy's ketama distribution
	Modula     Scheme = "modula"     // twemproxy's modula distribution
)

var schemes = []Scheme{Slots, Consistent, Modulo, Range, Ketama, Modula}

func (s Scheme) twemproxy() bool { return s == Ketama || s == Modula }

// Limits of a Spec.
const (
	MaxShards = 1024
	MaxWeight = 1 << 20
)

// Shard is one destination for keys.
type Shard struct {
	// Name identifies the shard. Consistent, Ketama and Modula place keys by it.
	Name string `json:"name"`
	// Weight is the shard's relative share of keys. Zero means 1.
	Weight int `json:"weight,omitempty"`
}

func (s Shard) weight() int { return max(s.Weight, 1) }

// Spec describes a placement. Its JSON form is stable.
type Spec struct {
	Scheme Scheme  `json:"scheme"`
	Shards []Shard `json:"shards"`

	// Pins are prefixes whose keys stay together, whatever their tags. The
	// longest that matches wins.
	Pins []string `json:"pins,omitempty"`

	// Slots says who owns each slot under Slots and Range. If it is empty, the
	// slots are split by weight, in the order of Shards.
	Slots []SlotRange `json:"slots,omitempty"`

	// Bounds are the ascending integers at which a new range starts under Range:
	// one fewer than there are shards.
	Bounds []int64 `json:"bounds,omitempty"`
	// Ranges names the owner of each range, lowest first. If it is empty, the
	// order is that of Shards.
	Ranges []string `json:"ranges,omitempty"`

	// Partitions is written by Add and Remove under Consistent: for each
	// partition, the index of its owner as an unsigned varint. If it is empty,
	// the ring decides.
	Partitions []byte `json:"partitions,omitempty"`

	// Hash is twemproxy's name for the key hash under Ketama and Modula; see
	// [Hashes]. Empty means fnv1a_64.
	Hash string `json:"hash,omitempty"`
	// HashTag is the two bytes that enclose a tag under Ketama and Modula. Empty
	// means that whole keys are hashed.
	HashTag string `json:"hash_tag,omitempty"`
}

// Index returns the position of the named shard in s.Shards, or -1.
func (s Spec) Index(name string) int {
	return slices.IndexFunc(s.Shards, func(shard Shard) bool { return shard.Name == name })
}

func (s Spec) totalWeight() int {
	total := 0
	for _, shard := range s.Shards {
		total += shard.weight()
	}
	return total
}

// check finds what is wrong with s, short of what building its tables finds.
func (s Spec) check() error {
	if !slices.Contains(schemes, s.Scheme) {
		return fmt.Errorf("unknown routing scheme %q: use one of %v", s.Scheme, schemes)
	}
	if err := s.checkShards(); err != nil {
		return err
	}
	for _, prefix := range s.Pins {
		// JSON would replace other bytes, and so move the keys.
		if prefix == "" || !utf8.ValidString(prefix) {
			return fmt.Errorf("pin %q must be UTF-8 text, and not empty", prefix)
		}
	}
	for _, setting := range []struct {
		name         string
		set, applies bool
	}{
		{"slots", len(s.Slots) > 0, s.Scheme == Slots || s.Scheme == Range},
		{"bounds", len(s.Bounds)+len(s.Ranges) > 0, s.Scheme == Range},
		{"partitions", len(s.Partitions) > 0, s.Scheme == Consistent},
		{"hash", s.Hash != "", s.Scheme.twemproxy()},
		{"hash_tag", s.HashTag != "", s.Scheme.twemproxy()},
	} {
		if setting.set && !setting.applies {
			return fmt.Errorf("%s routing takes no %s", s.Scheme, setting.name)
		}
	}
	if s.Hash != "" && !slices.Contains(hashNames[:], s.Hash) {
		return fmt.Errorf("unknown hash %q: use one of %v", s.Hash, hashNames)
	}
	if s.HashTag != "" && (len(s.HashTag) != 2 || !utf8.ValidString(s.HashTag)) {
		return fmt.Errorf("hash_tag %q must be two characters, such as \"{}\"", s.HashTag)
	}
	return nil
}

func (s Spec) checkShards() error {
	if len(s.Shards) == 0 {
		return errors.New("a pool needs at least one shard")
	}
	if len(s.Shards) > MaxShards {
		return fmt.Errorf("%d shards are too many: the limit is %d", len(s.Shards), MaxShards)
	}
	for i, shard := range s.Shards {
		switch {
		case shard.Name == "":
			return fmt.Errorf("shard %d has no name", i+1)
		case !utf8.ValidString(shard.Name) || strings.ContainsFunc(shard.Name, unicode.IsControl):
			return fmt.Errorf("shard name %q is not printable text", shard.Name)
		case s.Index(shard.Name) != i:
			return fmt.Errorf("two shards are named %q", shard.Name)
		case shard.Weight < 0 || shard.Weight > MaxWeight:
			return fmt.Errorf("shard %q has weight %d: use 1 to %d", shard.Name, shard.Weight, MaxWeight)
		}
	}
	return nil
}

// Delimiters returns the two bytes that enclose a hash tag, or "" if whole keys are hashed.
func (s Spec) Delimiters() string {
	if s.Scheme == Ketama || s.Scheme == Modula {
		return s.HashTag
	}
	return "{}"
}
