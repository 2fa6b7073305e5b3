package command

import (
	"encoding/binary"
	"math/bits"
	"strings"
)

// index finds specs by name, ignoring ASCII case. It is an open-addressed table,
// at most a quarter full, that never changes once built.
type index struct {
	slots []slot
	shift uint8
}

type slot struct {
	head uint64 // the packed name
	// letters has the case bit set in each byte of head that is a letter. Setting
	// it in the other bytes too would let "\r" pass for "-".
	letters uint64
	name    string
	spec    *Spec // nil in a free slot
}

const caseBits = 0x2020202020202020

// newIndex indexes specs by the last part of their names.
func newIndex(specs []*Spec) *index {
	width := bits.Len(uint(4*len(specs) + 1))
	x := &index{slots: make([]slot, 1<<width), shift: uint8(64 - width)}
	for _, s := range specs {
		name := s.Name[strings.IndexByte(s.Name, '|')+1:]
		letters := make([]byte, len(name))
		for i := range letters {
			if 'a' <= name[i] && name[i] <= 'z' {
				letters[i] = 0x20
			}
		}
		head := pack([]byte(name))
		i := x.start(head, len(name))
		for x.slots[i].spec != nil {
			i = (i + 1) & (len(x.slots) - 1)
		}
		x.slots[i] = slot{head: head, letters: pack(letters), name: name, spec: s}
	}
	return x
}

func (x *index) find(name []byte) *Spec {
	head := pack(name)
	for i := x.start(head, len(name)); ; i = (i + 1) & (len(x.slots) - 1) {
		s := &x.slots[i]
		if head|s.letters == s.head && len(name) == len(s.name) && (len(name) <= 8 || is(name[8:], s.name[8:])) {
			return s.spec
		}
		if s.spec == nil {
			return nil
		}
	}
}

// start returns the first slot to try.
func (x *index) start(head uint64, size int) int {
	return int((head | caseBits + uint64(size)) * 0x9e3779b97f4a7c15 >> (x.shift & 63))
}

// pack puts the first eight bytes of a name into one word, without a loop. The
// loads overlap for shorter names, so words are equal only for names that are
// equal, given that their lengths are.
func pack(b []byte) uint64 {
	switch n := len(b); {
	case n >= 8:
		return binary.LittleEndian.Uint64(b)
	case n >= 4:
		return uint64(binary.LittleEndian.Uint32(b)) | uint64(binary.LittleEndian.Uint32(b[n-4:]))<<32
	case n > 0:
		return uint64(b[0]) | uint64(b[n/2])<<8 | uint64(b[n-1])<<16
	}
	return 0
}

// is reports whether arg is word, which is in lower case, ignoring ASCII case.
func is(arg []byte, word string) bool {
	if len(arg) != len(word) {
		return false
	}
	for i, c := range arg {
		if lower(c) != word[i] {
			return false
		}
	}
	return true
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}
