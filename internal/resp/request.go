// Package resp frames Redis's protocol in place: it finds where requests and
// replies end without copying them, and can stop and go on at any byte.
package resp

import (
	"bytes"
	"math"
)

// Redis's own limits.
const (
	maxLine             = 64 << 10
	maxStrangerArgs     = 10
	maxStrangerArgument = 16 << 10
)

// ProtocolError is input after which a connection cannot go on. Its text is Redis's.
type ProtocolError string

func (e ProtocolError) Error() string { return "Protocol error: " + string(e) }

// Parser frames the requests of one connection.
type Parser struct {
	MaxArguments int
	MaxValue     int
	// Stranger applies the small limits for a client that has yet to log in.
	Stranger bool

	// In an incomplete request: the bytes found good, the arguments due after
	// them, and the length that the request is known to reach.
	checked, due, need int
}

// Request is one command.
type Request struct {
	// Args is empty for a blank line or an empty array, which get no reply.
	Args [][]byte
	// Raw is the request as it came, or nil if a backend might read that differently.
	Raw []byte
}

// Need returns a length that the incomplete request will reach.
func (p *Parser) Need() int { return p.need }

// Next frames the request at the start of in, appending its arguments to
// *arena. It returns the request's length, or 0 if more input is needed; in
// that case the next call must be given the same bytes and more.
func (p *Parser) Next(req *Request, in []byte, arena *[][]byte) (int, error) {
	if len(in) == 0 {
		return 0, nil
	}
	if in[0] != '*' {
		return p.inline(req, in, arena)
	}
	if p.due > 0 {
		// Going on from where it stopped keeps a slow request's cost linear.
		if n, _, err := p.arguments(in, p.checked, p.due, nil); n == 0 {
			return 0, err
		}
	}
	count, at, err := p.count(in)
	if at == 0 {
		return 0, err
	}
	first := len(*arena)
	n, clean, err := p.arguments(in, at, count, arena)
	if n == 0 {
		*arena = (*arena)[:first]
		return 0, err
	}
	req.Args, req.Raw = (*arena)[first:len(*arena):len(*arena)], nil
	if clean && in[at-1] == '\n' {
		req.Raw = in[:n]
	}
	return n, nil
}

func (p *Parser) count(in []byte) (count, next int, err error) {
	n, next, ok := shortLength(in, 1)
	if !ok {
		n, next, ok = length(in, 1)
	}
	switch {
	case next == 0 && len(in) > maxLine:
		return 0, 0, ProtocolError("too big mbulk count string")
	case next == 0:
		return 0, 0, nil
	case !ok || n > min(p.MaxArguments, math.MaxInt32):
		return 0, 0, ProtocolError("invalid multibulk length")
	case p.Stranger && n > maxStrangerArgs:
		return 0, 0, ProtocolError("unauthenticated multibulk length")
	}
	return n, next, nil
}

// arguments returns where due arguments from at end, or 0, and whether every
// line ended in CRLF. Redis 7 skips those bytes unread, but later servers hang up.
func (p *Parser) arguments(in []byte, at, due int, arena *[][]byte) (end int, clean bool, err error) {
	clean, p.need = true, 0
	for ; due > 0; due-- {
		n, start, ok := shortLength(in, at+1)
		if !ok {
			if n, start, ok = length(in, at+1); start == 0 {
				if len(in)-at > maxLine {
					err = ProtocolError("too big bulk count string")
				}
				break
			}
			clean = clean && in[start-1] == '\n'
		}
		switch {
		case in[at] != '$':
			return 0, false, ProtocolError("expected '$', got '" + string(in[at:at+1]) + "'")
		case !ok || n < 0 || n > p.MaxValue:
			return 0, false, ProtocolError("invalid bulk length")
		case p.Stranger && n > maxStrangerArgument:
			return 0, false, ProtocolError("unauthenticated bulk length")
		}
		stop := start + n
		if stop+2 > len(in) {
			p.need = stop + 2
			break
		}
		if in[stop] != '\r' || in[stop+1] != '\n' {
			clean = false
		}
		if arena != nil {
			*arena = append(*arena, in[start:stop:stop])
		}
		at = stop + 2
	}
	if p.checked, p.due = at, max(due, 0); due > 0 {
		return 0, false, err
	}
	p.checked = 0
	return at, clean, nil
}

// shortLength reads a length of one or two digits and its CRLF, which is nearly all of them.
func shortLength(in []byte, at int) (n, next int, ok bool) {
	if at+4 > len(in) {
		return 0, 0, false
	}
	b := in[at : at+4]
	if b[0]-'0' <= 9 && b[1] == '\r' && b[2] == '\n' {
		return int(b[0] - '0'), at + 3, true
	}
	return int(b[0]-'0')*10 + int(b[1]-'0'), at + 4, b[0]-'1' <= 8 && b[1]-'0' <= 9 && b[2] == '\r' && b[3] == '\n'
}

// length reads the number on the line at in[at:]. next is 0 if the line is incomplete.
func length(in []byte, at int) (n, next int, ok bool) {
	if at > len(in) {
		return 0, 0, false
	}
	// An empty line's CR is where its type should be.
	end := bytes.IndexByte(in[at-1:], '\r') + at - 1
	if end < at-1 || end+2 > len(in) {
		return 0, 0, false
	}
	v, ok := ParseInt(in[min(at, end):end])
	return int(v), end + 2, ok
}

// ParseInt reads a number as strictly as Redis does: no plus sign, spaces or leading zeros.
func ParseInt(b []byte) (int64, bool) {
	negative := len(b) > 1 && b[0] == '-'
	if negative {
		b = b[1:]
	}
	if len(b) == 0 || len(b) > 19 || b[0] == '0' && (negative || len(b) > 1) {
		return 0, false
	}
	var n uint64
	for _, c := range b {
		if c-'0' > 9 {
			return 0, false
		}
		n = n*10 + uint64(c-'0')
	}
	if negative {
		return -int64(n), n <= -math.MinInt64
	}
	return int64(n), n <= math.MaxInt64
}
