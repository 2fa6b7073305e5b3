package dualwrite

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/hashfold/hashfold/internal/keyspace"
)

// luaNames holds the scripts that know one database's rules. They are for
// work that meets keys which the proxy never saw.
type luaNames struct {
	functions, list, random, deleteHash string
}

// noRules serves a database that has only reserved keys to hide.
var noRules = newLuaNames(nil, 0)

// newLuaNames starts each script with three functions. reserved(name) says
// whether a name is hashfold's. legacy(name), for a legacy key, returns its rule's
// number. around(name), for a hash, returns the text before and after a field in
// its legacy key, whether writes go to both, and its rule's number; then, if a
// client could have put a field in the wrong bucket, its bucket and their count.
func newLuaNames(all []*Mapping, db int) *luaNames {
	var around, legacy, globs strings.Builder
	for i, m := range all {
		if m.DB == db {
			around.WriteString(m.luaAround(i))
			legacy.WriteString(m.luaLegacy(i))
			globs.WriteString(luaString(m.HashGlob()) + ",")
		}
	}
	names := fmt.Sprintf("local match = string.match "+
		"local function reserved(name) return string.sub(name, 1, %d) == %s end "+
		"local function around(name) if reserved(name) then return end %s end "+
		"local function legacy(name) %s return false end ",
		len(keyspace.Prefix), luaString(keyspace.Prefix), &around, &legacy)
	return &luaNames{
		functions:  names,
		list:       names + "local globs = {" + globs.String() + "} " + lua("keys_of", "list"),
		random:     names + lua("keys_of", "random"),
		deleteHash: names + lua("keys_of", "delete_hash"),
	}
}

func (rs *Rules) lua(db int) *luaNames {
	if !rs.In(db) {
		return noRules
	}
	return rs.names[db]
}

func (m *Mapping) luaAround(number int) string {
	if m.Phase == Moving && m.Adopt {
		return "" // until their keys have come, these are ordinary hashes
	}
	pattern := m.hash.render(luaLiteral, func(h hole) string { return "(" + m.luaClass(h) + ")" })
	var captures string
	for _, h := range m.hash.holes {
		captures += "v" + strconv.Itoa(h.slot) + ", "
	}
	last, test := "()", "n"
	if m.Buckets > 0 {
		last, test = "::(%d+)", fmt.Sprintf("n and tonumber(n) < %d and tostring(tonumber(n)) == n", m.Buckets)
	}
	sides := m.key.render(func(s string) string { return luaString(s) + " .. " }, func(h hole) string {
		if h.slot == 0 {
			return `"", `
		}
		return "v" + strconv.Itoa(h.slot) + " .. "
	})
	var bucket string
	if m.Buckets > 0 && (m.open() || m.Opened) {
		bucket = ", tonumber(n), " + strconv.Itoa(m.Buckets)
	}
	return fmt.Sprintf(`do local %sn = match(name, %s) if %s then return %s"", %t, %d%s end end `,
		captures, luaString("^"+pattern+last+"$"), test, sides, m.target == toBoth, number, bucket)
}

func (m *Mapping) luaLegacy(number int) string {
	pattern := m.key.render(luaLiteral, func(h hole) string {
		if h.slot == 0 {
			return "(" + m.luaClass(h) + ")"
		}
		return m.luaClass(h)
	})
	test := "f"
	if len(m.Fields) > 0 {
		test += " and " + luaAnyGlob(m.Fields)
	}
	if len(m.Except) > 0 {
		test += " and not " + luaAnyGlob(m.Except)
	}
	return fmt.Sprintf("do local f = match(name, %s) if %s then return not (reserved(name) or around(name)) and %d end end ",
		luaString("^"+pattern+"$"), test, number)
}

func (m *Mapping) luaClass(h hole) string {
	if h.digits {
		return "%d+"
	}
	return "[^" + luaLiteral(string(m.key.sep)) + "]+"
}

func luaAnyGlob(globs []string) string {
	tests := make([]string, len(globs))
	for i, glob := range globs {
		tests[i] = "match(f, " + luaString("^"+luaGlob(glob)+"$") + ")"
	}
	return "(" + strings.Join(tests, " or ") + ")"
}

// luaGlob turns one of Redis's globs into a Lua pattern.
func luaGlob(glob string) string {
	var b strings.Builder
	for i := 0; i < len(glob); i++ {
		switch c := glob[i]; {
		case c == '*':
			b.WriteString(".*")
		case c == '?':
			b.WriteByte('.')
		case c == '[':
			end := i + 1
			for ; end < len(glob)-1 && glob[end] != ']'; end++ {
				if glob[end] == '\\' {
					end++
				}
			}
			end = min(end, len(glob)-1)
			b.WriteString(luaSet(glob[i : end+1]))
			i = end
		case c == '\\' && i+1 < len(glob):
			i++
			fallthrough
		default:
			b.WriteString(luaLiteral(glob[i : i+1]))
		}
	}
	return b.String()
}

// luaSet lists the bytes that a glob's [class] takes.
func luaSet(class string) string {
	var set []byte
	for c := range 256 {
		if keyspace.Match(class, []byte{byte(c)}) {
			set = append(set, byte(c))
		}
	}
	if set == nil {
		return "[^%s%S]"
	}
	return "[" + luaLiteral(string(set)) + "]"
}

// luaLiteral returns a Lua pattern that matches s.
func luaLiteral(s string) string {
	var b strings.Builder
	for _, c := range []byte(s) {
		switch {
		case c == 0:
			b.WriteString("%z")
			continue
		case strings.IndexByte("^$()%.[]*+-?", c) >= 0:
			b.WriteByte('%')
		}
		b.WriteByte(c)
	}
	return b.String()
}

// luaString returns s as Lua source.
func luaString(s string) string {
	var b strings.Builder
	for _, c := range []byte(s) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			fmt.Fprintf(&b, `\%03d`, c)
		} else {
			b.WriteByte(c)
		}
	}
	return `"` + b.String() + `"`
}
