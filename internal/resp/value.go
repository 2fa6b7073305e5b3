package resp

import (
	"bytes"
	"iter"
	"strconv"
)

// Replies that are the same everywhere.
const (
	OK     = "+OK\r\n"
	Queued = "+QUEUED\r\n"
)

// The functions here read replies that a Scanner has found whole.

// IsError reports whether reply is an error.
func IsError(reply []byte) bool { return reply[0] == '-' || reply[0] == '!' }

// HasCode reports whether reply is an error that starts with the given word.
func HasCode(reply []byte, code string) bool {
	return len(reply) > len(code)+1 && reply[0] == '-' && string(reply[1:1+len(code)]) == code && reply[1+len(code)] <= ' '
}

// IsNull reports whether reply is any of the three nulls.
func IsNull(reply []byte) bool {
	return reply[0] == '_' || reply[1] == '-' && (reply[0] == '$' || reply[0] == '*')
}

// Int returns the value of an integer reply, and 0 for any other.
func Int(reply []byte) int64 {
	if reply[0] != ':' {
		return 0
	}
	n, _ := ParseInt(reply[1 : len(reply)-2])
	return n
}

// Text returns the content of a string, error or number, and nil for a null.
func Text(reply []byte) []byte {
	switch {
	case IsNull(reply):
		return nil
	case reply[0] == '$' || reply[0] == '!':
		return reply[bytes.IndexByte(reply, '\n')+1 : len(reply)-2]
	case reply[0] == '=':
		return reply[bytes.IndexByte(reply, '\n')+len("\ntxt:") : len(reply)-2]
	}
	return reply[1 : len(reply)-2]
}

// Inside returns the elements of an array, set or map, end to end.
func Inside(reply []byte) []byte { return reply[bytes.IndexByte(reply, '\n')+1:] }

// Cut splits the first value from a run of them.
func Cut(values []byte) (first, rest []byte) {
	if n := shortValue(values); n > 0 {
		return values[:n], values[n:]
	}
	var s Scanner
	n, _, _ := s.Scan(values)
	return values[:n], values[n:]
}

// Elements yields the elements of an array or set, or a map's keys and values in turn.
func Elements(reply []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if k := reply[0]; k != '*' && k != '~' && k != '%' && k != '>' {
			return
		}
		var element []byte
		for rest := Inside(reply); len(rest) > 0; {
			if element, rest = Cut(rest); !yield(element) {
				return
			}
		}
	}
}

// AppendHeader appends the line that starts an aggregate or a bulk string.
func AppendHeader(dst []byte, kind byte, n int) []byte {
	switch {
	case uint(n) < 10:
		return append(dst, kind, byte('0'+n), '\r', '\n')
	case uint(n) < 100:
		return append(dst, kind, byte('0'+n/10), byte('0'+n%10), '\r', '\n')
	}
	return append(strconv.AppendInt(append(dst, kind), int64(n), 10), '\r', '\n')
}

// Protocol is a version of RESP. Its methods append what differs between the two.
type Protocol uint8

// The versions.
const (
	V2 Protocol = 2
	V3 Protocol = 3
)

func (p Protocol) pick(dst []byte, v2, v3 string) []byte {
	if p == V3 {
		return append(dst, v3...)
	}
	return append(dst, v2...)
}

// Null appends a missing string.
func (p Protocol) Null(dst []byte) []byte { return p.pick(dst, "$-1\r\n", "_\r\n") }

// NullArray appends a missing array.
func (p Protocol) NullArray(dst []byte) []byte { return p.pick(dst, "*-1\r\n", "_\r\n") }

// Map starts a map of n pairs.
func (p Protocol) Map(dst []byte, n int) []byte {
	if p == V3 {
		return AppendHeader(dst, '%', n)
	}
	return AppendHeader(dst, '*', 2*n)
}

// Set starts a set.
func (p Protocol) Set(dst []byte, n int) []byte { return p.aggregate(dst, '~', n) }

// Push starts a message that answers no command.
func (p Protocol) Push(dst []byte, n int) []byte { return p.aggregate(dst, '>', n) }

func (p Protocol) aggregate(dst []byte, kind byte, n int) []byte {
	if p != V3 {
		kind = '*'
	}
	return AppendHeader(dst, kind, n)
}

// Verbatim appends text that is meant for people.
func (p Protocol) Verbatim(dst []byte, text string) []byte {
	kind := byte('$')
	if p == V3 {
		kind, text = '=', "txt:"+text
	}
	return append(append(AppendHeader(dst, kind, len(text)), text...), '\r', '\n')
}

// Is reports whether Redis takes arg for word, which is in lower case. It
// ignores letter case, and whatever follows a zero byte.
func Is(arg []byte, word string) bool {
	if len(arg) < len(word) || len(arg) > len(word) && arg[len(word)] != 0 {
		return false
	}
	for i, c := range arg[:len(word)] {
		if c != word[i] && (c-'A' > 'Z'-'A' || c+'a'-'A' != word[i]) {
			return false
		}
	}
	return true
}
