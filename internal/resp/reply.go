package resp

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// ErrBadReply means that a backend's bytes are not RESP.
var ErrBadReply = errors.New("the reply is not in Redis's protocol")

// MaxHeader is the most that [Scanner.Scan] leaves unread of an incomplete reply.
const MaxHeader = 24

// Scanner finds the ends of RESP2 and RESP3 replies. Its zero value is between replies.
type Scanner struct {
	due    int  // values not yet begun
	skip   int  // bytes left of a bulk string, with its CRLF
	inLine bool // within a value that runs to the end of its line
}

// Between reports whether the next byte starts a reply.
func (s *Scanner) Between() bool { return *s == Scanner{} }

// Bulk returns how many bytes of the current bulk string are still to come.
func (s *Scanner) Bulk() int { return s.skip }

// Scan consumes bytes of one reply, and reports whether that was all of it.
func (s *Scanner) Scan(in []byte) (n int, done bool, err error) {
	due := s.due
	if s.Between() {
		if n := shortValue(in); n > 0 {
			return n, true, nil
		}
		due = 1
	}
	skip, inLine := s.skip, s.inLine
	for {
		if skip > len(in)-n {
			*s = Scanner{due: due, skip: skip - (len(in) - n)}
			return len(in), false, nil
		}
		n, skip = n+skip, 0
		if inLine {
			end := bytes.IndexByte(in[n:], '\n')
			if end < 0 {
				*s = Scanner{due: due, inLine: true}
				return len(in), false, nil
			}
			n, inLine = n+end+1, false
		}
		if due == 0 {
			*s = Scanner{}
			return n, true, nil
		}
		if n == len(in) {
			break
		}
		if size := shortValue(in[n:]); size > 0 {
			n, due = n+size, due-1
			continue
		}
		kind := in[n]
		if isLine[kind] {
			due, inLine = due-1, true
			continue
		}
		size, next, ok := shortLength(in, n+1)
		if !ok {
			if size, next, ok = length(in[:min(len(in), n+MaxHeader)], n+1); next == 0 && len(in)-n < MaxHeader {
				break
			}
			if !ok || size < -1 || size > 1<<40 {
				return n, false, ErrBadReply
			}
		}
		n, due = next, due-1
		switch kind {
		case '$', '=', '!':
			if size >= 0 {
				skip = size + 2
			}
		case '*', '~', '>':
			due += max(size, 0)
		case '%':
			due += 2 * max(size, 0)
		case '|':
			due += 2*max(size, 0) + 1
		default:
			return n, false, ErrBadReply
		}
	}
	if n > 0 || !s.Between() {
		*s = Scanner{due: due}
	}
	return n, false, nil
}

// shortValue returns the length of an OK, a null or a string of under 100 bytes,
// if in starts with a whole one. Nearly all values are such.
func shortValue(in []byte) int {
	if len(in) < 5 {
		return 0
	}
	n := 0
	switch head := binary.LittleEndian.Uint32(in); {
	case head == '+'|'O'<<8|'K'<<16|'\r'<<24, head == '$'|'-'<<8|'1'<<16|'\r'<<24:
		if in[4] == '\n' {
			return 5
		}
	case in[0] == '$':
		if size, next, ok := shortLength(in, 1); ok {
			n = next + size + 2
		}
	}
	if n > len(in) {
		return 0
	}
	return n
}

var isLine = [256]bool{'+': true, '-': true, ':': true, '_': true, '#': true, ',': true, '(': true}

// Replies is a run of whole replies.
type Replies struct {
	Data []byte
	Ends []int
}

// At returns reply i.
func (r *Replies) At(i int) []byte {
	if i == 0 {
		return r.Data[:r.Ends[0]]
	}
	return r.Data[r.Ends[i-1]:r.Ends[i]]
}

// Reset empties r and keeps its memory.
func (r *Replies) Reset() { r.Data, r.Ends = r.Data[:0], r.Ends[:0] }
