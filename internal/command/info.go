package command

import "slices"

// info is one entry of a server's reply to COMMAND.
type info struct {
	name              string
	arity             int
	flags             []string
	first, last, step int
	keySpecs          []any  // from Redis 7.0
	subs              []info // from Redis 7.0
}

// parseInfos reads entries as go-redis returns them, over RESP2 or RESP3.
func parseInfos(entries []any) []info {
	var infos []info
	for _, entry := range entries {
		var f [10]any
		if copy(f[:], list(entry)) < 6 || word(f[0]) == "" {
			continue
		}
		infos = append(infos, info{
			name: word(f[0]), arity: number(f[1]), flags: words(f[2]),
			first: number(f[3]), last: number(f[4]), step: number(f[5]),
			keySpecs: list(f[8]), subs: parseInfos(list(f[9])),
		})
	}
	return infos
}

func (in info) has(flag string) bool { return slices.Contains(in.flags, flag) }

// keyRules returns the rules for a command's keys, and whether they find them all.
func (in info) keyRules() (rules []keyRule, known bool) {
	movable := in.has("movablekeys")
	if len(in.keySpecs) == 0 {
		if in.first == 0 {
			return nil, !movable
		}
		r := span(in.first, in.last, in.step)
		return []keyRule{r}, !movable && r.valid() && (in.last < 0 || in.last >= in.first)
	}
	fixed := true
	for _, spec := range in.keySpecs {
		flags := words(field(spec, "flags"))
		r, ok := parseKeySpec(spec)
		if !ok || slices.Contains(flags, "incomplete") || slices.Contains(flags, "not_key") {
			return nil, false
		}
		fixed = fixed && r.form == formSpan && r.keyword == ""
		rules = append(rules, r)
	}
	// Keys that move, yet are given fixed positions, are found by the server's code.
	return rules, !movable || !fixed
}

func parseKeySpec(spec any) (r keyRule, ok bool) {
	begin, find := field(spec, "begin_search"), field(spec, "find_keys")
	switch at := field(begin, "spec"); word(field(begin, "type")) {
	case "index":
		r.at = number(field(at, "index"))
	case "keyword":
		r.at, r.keyword = number(field(at, "startfrom")), word(field(at, "keyword"))
	default:
		return r, false
	}
	keys := field(find, "spec")
	r.step = number(field(keys, "keystep"))
	switch word(field(find, "type")) {
	case "range":
		r.form, r.last, r.share = formSpan, number(field(keys, "lastkey")), number(field(keys, "limit"))
	case "keynum":
		r.form, r.count, r.first = formCounted, number(field(keys, "keynumidx")), number(field(keys, "firstkey"))
	default:
		return r, false
	}
	if r.form == formSpan && r.last == 0 {
		r.step = 1 // one key needs no step, and modules often give none
	}
	return r, r.valid()
}

// valid reports whether Keys can follow the rule without looping for ever or
// leaving the arguments.
func (r keyRule) valid() bool {
	return r.step > 0 && r.count >= 0 && r.first >= 0 && (r.at > 0 || r.at < 0 && r.keyword != "")
}

// The functions below give a zero value for a reply of another shape.

func list(v any) []any {
	l, _ := v.([]any)
	return l
}

func number(v any) int {
	n, _ := v.(int64)
	return int(n)
}

// word returns a string in lower case.
func word(v any) string {
	s, _ := v.(string)
	b := []byte(s)
	for i, c := range b {
		b[i] = lower(c)
	}
	return string(b)
}

func words(v any) []string {
	var out []string
	for _, item := range list(v) {
		out = append(out, word(item))
	}
	return out
}

// field returns a map's value. RESP2 sends a map as a list of names and values.
func field(v any, name string) any {
	if m, ok := v.(map[any]any); ok {
		return m[name]
	}
	for l := list(v); len(l) >= 2; l = l[2:] {
		if word(l[0]) == name {
			return l[1]
		}
	}
	return nil
}
