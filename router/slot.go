package router

import "bytes"

// SlotCount is the number of hash slots, and of partitions under Consistent.
const SlotCount = 16384

// Slot returns the key's Redis Cluster hash slot, as CLUSTER KEYSLOT does.
func Slot(key []byte) int {
	return int(crc16(Tag(key)) % SlotCount)
}

// Tag returns the part of key that Redis Cluster hashes: the text between the
// first "{" and the next "}" if that is not empty, and otherwise the whole key.
func Tag(key []byte) []byte {
	return between(key, '{', '}')
}

func between(key []byte, opening, closing byte) []byte {
	if start := bytes.IndexByte(key, opening) + 1; start > 0 {
		if n := bytes.IndexByte(key[start:], closing); n > 0 {
			return key[start : start+n]
		}
	}
	return key
}

// crc16Tables[n][b] is the CRC-16/XMODEM of the byte b followed by n zeros.
var crc16Tables = func() (tables [8][256]uint16) {
	const polynomial = 0x1021
	for b := range 256 {
		crc := uint16(b) << 8
		for n := range tables {
			for range 8 {
				crc = crc<<1 ^ crc>>15*polynomial
			}
			tables[n][b] = crc
		}
	}
	return tables
}()

// crc16 takes several bytes a step, whose table reads the processor can overlap.
func crc16(p []byte) (crc uint16) {
	t := &crc16Tables
	for ; len(p) >= 8; p = p[8:] {
		crc = t[5][p[2]] ^ t[4][p[3]] ^ t[3][p[4]] ^ t[2][p[5]] ^ t[1][p[6]] ^ t[0][p[7]] ^
			t[7][p[0]^byte(crc>>8)] ^ t[6][p[1]^byte(crc)]
	}
	if len(p) >= 4 {
		crc = t[1][p[2]] ^ t[0][p[3]] ^ t[3][p[0]^byte(crc>>8)] ^ t[2][p[1]^byte(crc)]
		p = p[4:]
	}
	for _, b := range p {
		crc = crc<<8 ^ t[0][b^byte(crc>>8)]
	}
	return crc
}
