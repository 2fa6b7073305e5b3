package dualwrite

// ListScript returns the script that stands in for KEYS and SCAN under a
// database's rules. lua/list.lua gives its arguments.
func (rs *Rules) ListScript(db int) string { return rs.lua(db).list }

// RandomScript returns the script that stands in for RANDOMKEY. It replies with
// the number of keys and one of them.
func (rs *Rules) RandomScript(db int) string { return rs.lua(db).random }
