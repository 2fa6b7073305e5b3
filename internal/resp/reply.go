package resp

import (
	"bytes"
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
		if len(in) >= 5 && string(in[:5]) == OK {
			return 5, true, nil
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
