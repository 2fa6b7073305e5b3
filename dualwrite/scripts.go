package dualwrite

import "strings"

// ListScript returns the script that stands in for KEYS and SCAN under a
// database's rules. lua/list.lua gives its arguments.
func (rs *Rules) ListScript(db int) string { return rs.lua(db).list }

// RandomScript returns the script that stands in for RANDOMKEY. It replies with
// the number of keys and one of them.
func (rs *Rules) RandomScript(db int) string { return rs.lua(db).random }

// Guard returns a client's script, changed to refuse keys that hashfold keeps
// for itself and legacy keys that it does not declare. Its lines keep their numbers.
func (rs *Rules) Guard(db int, body string) string {
	guard := rs.lua(db).guard
	if strings.HasPrefix(body, "#!") {
		if shebang, rest, ok := strings.Cut(body, "\n"); ok {
			return shebang + "\n" + guard + rest
		}
		return body
	}
	return guard + body
}
