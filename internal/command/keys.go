package command

// A keyRule finds one run of a command's keys. It is data rather than a function
// so that the slices passed to Keys can stay on the caller's stack.
type keyRule struct {
	form keyForm
	// at is where the rule starts. With a keyword, it is where the search for that
	// starts (backwards from the end, if negative), and the rule starts after it.
	at      int
	keyword string
	step    int
	// For formSpan: the last key, counted from the first, or from the end if
	// negative. With share n, the keys take one nth of the remaining arguments.
	last, share int
	// For formCounted: where the count and the first key are, from the start.
	count, first int
}

type keyForm uint8

const (
	formSpan    keyForm = iota // keys at fixed positions
	formCounted                // a count, then so many keys
	formStreams                // XREAD and XREADGROUP
	formSort                   // SORT's destination
	formGeo                    // GEORADIUS's destination
	formStralgo                // STRALGO LCS
)

// span takes Redis's own first, last and step.
func span(first, last, step int) keyRule {
	if last > 0 {
		last -= first
	}
	return keyRule{form: formSpan, at: first, last: last, step: step}
}

// counted describes keys that follow their count.
func counted(at, step int) keyRule {
	return keyRule{form: formCounted, at: at, first: 1, step: step}
}

// Keys appends the positions of the keys in args to dst, and allocates only if
// dst is too small. From malformed arguments it returns what can be found, which
// may be nothing; the backend will reject them. Keys that a command makes up as
// it runs, such as those of SORT's BY and GET, are not among them.
func (s *Spec) Keys(args [][]byte, dst []int) []int {
	for i := range s.keys {
		r := &s.keys[i]
		at := r.start(args)
		if at >= len(args) {
			continue
		}
		switch r.form {
		case formSpan:
			dst = r.spanKeys(len(args), at, dst)
		case formCounted:
			dst = r.countedKeys(args, at, dst)
		case formStreams:
			dst = streamKeys(args, at, dst)
		case formSort:
			dst = sortKeys(args, at, dst)
		case formGeo:
			dst = geoKeys(args, at, dst)
		case formStralgo:
			dst = stralgoKeys(args, at, dst)
		}
	}
	return dst
}

// start returns where the rule starts, which is past the end if it does not apply.
func (r *keyRule) start(args [][]byte) int {
	if r.keyword == "" {
		return r.at
	}
	i, step := r.at, 1
	if i < 0 {
		i, step = len(args)+i, -1
	}
	for ; i > 0 && i < len(args); i += step {
		if is(args[i], r.keyword) {
			return i + 1
		}
	}
	return len(args)
}

func (r *keyRule) spanKeys(argc, at int, dst []int) []int {
	last := at + r.last
	if r.last < 0 {
		last += (argc - at) / max(r.share, 1)
	}
	for i := at; i <= last && i < argc; i += r.step {
		dst = append(dst, i)
	}
	return dst
}

func (r *keyRule) countedKeys(args [][]byte, at int, dst []int) []int {
	if at+r.count >= len(args) {
		return dst
	}
	n, first := parseCount(args[at+r.count], len(args)), at+r.first
	if first+(n-1)*r.step >= len(args) {
		return dst
	}
	for i := range n {
		dst = append(dst, first+i*r.step)
	}
	return dst
}

// parseCount returns the number in b, or 0 unless it is from 1 to limit and
// written as Redis demands: with no sign, space or leading zero.
func parseCount(b []byte, limit int) int {
	n := 0
	for _, c := range b {
		if n = n*10 + int(c-'0'); c < '0' || c > '9' || n == 0 || n > limit {
			return 0
		}
	}
	return n
}

// The functions below step over options as the commands do, since an option's
// value may look like a keyword: a consumer can be called "streams".

func streamKeys(args [][]byte, at int, dst []int) []int {
	for i := at; i < len(args); i++ {
		switch arg := args[i]; {
		case option(arg, "group"):
			i += 2
		case option(arg, "streams"):
			// Each key has an ID. The options' other values are numbers.
			if rest := len(args) - i - 1; rest%2 == 0 {
				for k := range rest / 2 {
					dst = append(dst, i+1+k)
				}
			}
			return dst
		}
	}
	return dst
}

func sortKeys(args [][]byte, at int, dst []int) []int {
	store := 0
	for i := at; i+1 < len(args); i++ {
		switch arg := args[i]; {
		case option(arg, "by"), option(arg, "get"):
			i++
		case option(arg, "store"):
			i++
			store = i // the last one wins
		}
	}
	if store == 0 {
		return dst
	}
	return append(dst, store)
}

func geoKeys(args [][]byte, at int, dst []int) []int {
	store := 0
	for i := at; i+1 < len(args); i++ {
		if option(args[i], "store") || option(args[i], "storedist") {
			i++
			store = i // the last one wins
		}
	}
	if store == 0 {
		return dst
	}
	return append(dst, store)
}

func stralgoKeys(args [][]byte, at int, dst []int) []int {
	for i := at; i+2 < len(args); i++ {
		switch {
		case option(args[i], "strings"):
			return dst
		case option(args[i], "keys"):
			return append(dst, i+1, i+2)
		}
	}
	return dst
}

// option reports whether Redis takes arg for the option word. It compares
// options as C strings, so whatever follows a zero byte does not count.
func option(arg []byte, word string) bool {
	if len(arg) > len(word) && arg[len(word)] == 0 {
		arg = arg[:len(word)]
	}
	return is(arg, word)
}
