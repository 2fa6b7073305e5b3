package router

import (
	"crypto/md5"
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"slices"
)

// keyHash is one of twemproxy's key hashes. Most differ in some detail from the
// function that they are named after, so the standard library's would misplace keys.
type keyHash uint8

const (
	hashFNV1a64 keyHash = iota
	hashFNV164
	hashFNV1a32
	hashFNV132
	hashMD5
	hashCRC16
	hashCRC32
	hashCRC32a
	hashMurmur
	hashOneAtATime
	hashHsieh
	hashJenkins
)

var hashNames = [...]string{
	hashFNV1a64: "fnv1a_64", hashFNV164: "fnv1_64", hashFNV1a32: "fnv1a_32", hashFNV132: "fnv1_32",
	hashMD5: "md5", hashCRC16: "crc16", hashCRC32: "crc32", hashCRC32a: "crc32a",
	hashMurmur: "murmur", hashOneAtATime: "one_at_a_time", hashHsieh: "hsieh", hashJenkins: "jenkins",
}

// Hashes lists the values of Spec.Hash, the default first.
func Hashes() []string { return slices.Clone(hashNames[:]) }

func (s Spec) keyHash() keyHash {
	if s.Hash == "" {
		return hashFNV1a64
	}
	return keyHash(slices.Index(hashNames[:], s.Hash))
}

// values returns how many different sums h can give.
func (h keyHash) values() float64 {
	if h == hashCRC32 {
		return 1 << 15
	}
	return 1 << 32
}

// Only the low halves of the 64-bit constants reach a 32-bit result.
const (
	fnv32Offset, fnv32Prime = 0x811c9dc5, 0x01000193
	fnv64Offset, fnv64Prime = 0x84222325, 0x000001b3
)

func (h keyHash) sum(key []byte) uint32 {
	if len(key) == 0 {
		return 0
	}
	switch h {
	case hashFNV1a64:
		return fnv1a(key, fnv64Offset, fnv64Prime)
	case hashFNV164:
		return fnv1(key, fnv64Offset, fnv64Prime)
	case hashFNV1a32:
		return fnv1a(key, fnv32Offset, fnv32Prime)
	case hashFNV132:
		return fnv1(key, fnv32Offset, fnv32Prime)
	case hashMD5:
		digest := md5.Sum(key)
		return binary.LittleEndian.Uint32(digest[:])
	case hashCRC16:
		return wideCRC16(key)
	case hashCRC32:
		return ieeeCRC32(key) >> 16 & 0x7fff
	case hashCRC32a:
		return ieeeCRC32(key)
	case hashMurmur:
		return murmur2(key)
	case hashOneAtATime:
		return oneAtATime(key)
	case hashHsieh:
		return superFast(key)
	default:
		return lookup3(key)
	}
}

// signed widens b as C widens a char on x86.
func signed(b byte) uint32 { return uint32(int8(b)) }

// word reads up to four bytes, little-endian.
func word(p []byte) (w uint32) {
	for i, b := range p {
		w |= uint32(b) << (8 * i)
	}
	return w
}

func fnv1(key []byte, h, prime uint32) uint32 {
	for _, b := range key {
		h = h*prime ^ signed(b)
	}
	return h
}

func fnv1a(key []byte, h, prime uint32) uint32 {
	for _, b := range key {
		h = (h ^ signed(b)) * prime
	}
	return h
}

// wideCRC16 keeps the bits that a 16-bit register would shift out.
func wideCRC16(key []byte) (h uint32) {
	for _, b := range key {
		h = h<<8 ^ uint32(crc16Tables[0][b^byte(h>>8)])
	}
	return h
}

// ieeeCRC32 equals crc32.ChecksumIEEE, which would force every key that is
// passed to Locate onto the heap.
func ieeeCRC32(key []byte) uint32 {
	h, table := ^uint32(0), crc32.IEEETable
	for _, b := range key {
		h = h>>8 ^ table[b^byte(h)]
	}
	return ^h
}

func murmur2(key []byte) uint32 {
	const m = 0x5bd1e995
	h := 0xdeadbeef*uint32(len(key)) ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		k := binary.LittleEndian.Uint32(key) * m
		h = h*m ^ (k^k>>24)*m
	}
	if len(key) > 0 {
		h = (h ^ word(key)) * m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}

func oneAtATime(key []byte) (h uint32) {
	for _, b := range key {
		h = (h + signed(b)) * (1 + 1<<10)
		h ^= h >> 6
	}
	h *= 1 + 1<<3
	return (h ^ h>>11) * (1 + 1<<15)
}

// superFast is Paul Hsieh's hash, started from zero.
func superFast(key []byte) (h uint32) {
	stir := func(h uint32, left, right int, extra uint32) uint32 {
		h ^= h<<left ^ extra
		return h + h>>right
	}
	for ; len(key) >= 4; key = key[4:] {
		w := binary.LittleEndian.Uint32(key)
		h = stir(h+w&0xffff, 16, 11, w>>16<<11)
	}
	switch len(key) {
	case 3:
		h = stir(h+word(key[:2]), 16, 11, signed(key[2])<<18)
	case 2:
		h = stir(h+word(key), 11, 17, 0)
	case 1:
		h = stir(h+word(key), 10, 1, 0)
	}
	return stir(stir(stir(h, 3, 5, 0), 4, 17, 0), 25, 6, 0)
}

// lookup3 is Bob Jenkins's hashlittle, with 13 as its initial value.
func lookup3(key []byte) uint32 {
	seed := 0xdeadbeef + uint32(len(key)) + 13
	a, b, c := seed, seed, seed
	for {
		var block [12]byte
		key = key[copy(block[:], key):]
		a += binary.LittleEndian.Uint32(block[0:])
		b += binary.LittleEndian.Uint32(block[4:])
		c += binary.LittleEndian.Uint32(block[8:])
		if len(key) == 0 {
			break
		}
		// Each round is the same step, with the three words changing roles.
		for _, turn := range [...]int{4, 6, 8, 16, 19, 4} {
			a, b, c = b, c+b, (a-c)^bits.RotateLeft32(c, turn)
		}
	}
	for _, turn := range [...]int{14, 11, 25, 16, 4, 14, 24} {
		a, b, c = b, (c^b)-bits.RotateLeft32(b, turn), a
	}
	return b
}
