package keyspace

// Match reports whether name matches a glob, as KEYS judges it. It takes at
// most len(glob) × len(name) steps.
func Match[T string | []byte](glob string, name T) bool {
	if len(name) == 0 {
		// Redis matches the empty name against nothing but these.
		return glob == "" || glob == "*"
	}
	g, n := 0, 0
	star, resume := -1, 0
	for n < len(name) {
		if g < len(glob) && glob[g] == '*' {
			g++
			star, resume = g, n
			continue
		}
		if g < len(glob) {
			if width, ok := matchByte(glob[g:], name[n]); ok {
				g += width
				n++
				continue
			}
		}
		if star < 0 {
			return false
		}
		resume++
		g, n = star, resume
	}
	for g < len(glob) && glob[g] == '*' {
		g++
	}
	return g == len(glob)
}

// matchByte tests c against the first element of glob, and returns its width.
func matchByte(glob string, c byte) (width int, ok bool) {
	switch {
	case glob[0] == '?':
		return 1, true
	case glob[0] == '[':
		return matchClass(glob, c)
	case glob[0] == '\\' && len(glob) > 1:
		return 2, glob[1] == c
	}
	return 1, glob[0] == c
}

func matchClass(glob string, c byte) (width int, ok bool) {
	i := 1
	negated := i < len(glob) && glob[i] == '^'
	if negated {
		i++
	}
	for ; i < len(glob); i++ {
		switch {
		case glob[i] == '\\' && i+1 < len(glob):
			i++
			ok = ok || glob[i] == c
		case glob[i] == ']':
			return i + 1, ok != negated
		case i+2 < len(glob) && glob[i+1] == '-':
			// Redis compares C chars, which are signed on x86-64.
			from, to := int8(glob[i]), int8(glob[i+2])
			ok = ok || min(from, to) <= int8(c) && int8(c) <= max(from, to)
			i += 2
		default:
			ok = ok || glob[i] == c
		}
	}
	return i, ok != negated
}

// Escape returns a glob that matches only text.
func Escape(text string) string {
	out := make([]byte, 0, len(text))
	for _, c := range []byte(text) {
		if c == '*' || c == '?' || c == '[' || c == ']' || c == '\\' {
			out = append(out, '\\')
		}
		out = append(out, c)
	}
	return string(out)
}
