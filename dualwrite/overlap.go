package dualwrite

// A shape is a set of names, as a row of steps that each take one byte.
type shape []step

type step struct {
	bytes  [4]uint64 // a bit for each byte that it takes
	repeat bool      // it takes any number of them, even none
}

func stepOf(takes func(byte) bool) (s step) {
	for c := range 256 {
		if takes(byte(c)) {
			s.bytes[c/64] |= 1 << (c % 64)
		}
	}
	return s
}

func (s shape) text(text string) shape {
	for _, c := range []byte(text) {
		var one step
		one.bytes[c/64] = 1 << (c % 64)
		s = append(s, one)
	}
	return s
}

// some adds one or more bytes.
func (s shape) some(takes func(byte) bool) shape {
	one := stepOf(takes)
	return append(s, one, step{one.bytes, true})
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func (t *template) shape() (s shape) {
	for _, h := range t.holes {
		s = s.text(h.before).some(func(c byte) bool { return c != t.sep && (!h.digits || isDigit(c)) }).text(h.after)
	}
	return s.text(t.tail)
}

// overlaps reports whether some name has both shapes.
func (s shape) overlaps(t shape) bool {
	seen := map[[2]int]bool{}
	var reach func(i, j int) bool
	reach = func(i, j int) bool {
		if seen[[2]int{i, j}] {
			return false
		}
		seen[[2]int{i, j}] = true
		switch {
		case i < len(s) && s[i].repeat && reach(i+1, j), j < len(t) && t[j].repeat && reach(i, j+1):
			return true
		case i == len(s) || j == len(t):
			return i == len(s) && j == len(t)
		}
		a, b := s[i].bytes, t[j].bytes
		return a[0]&b[0]|a[1]&b[1]|a[2]&b[2]|a[3]&b[3] != 0 && reach(s.next(i), t.next(j))
	}
	return reach(0, 0)
}

func (s shape) next(i int) int {
	if s[i].repeat {
		return i
	}
	return i + 1
}
