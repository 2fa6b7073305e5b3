// Package keyspace holds what every part of hashfold must agree on about key
// names: which are reserved, how globs match, and how a name is shown.
package keyspace

import (
	"strconv"
	"unicode/utf8"
)

// Prefix starts the name of every key that hashfold keeps for itself. Clients
// can neither see nor use such keys.
const Prefix = "__hashfold__"

// The reserved keys that outlive a command.
const (
	// Control holds the control record. It is in the pool's first database.
	Control = Prefix + ":control"
	// State holds job cursors and counters, beside Control.
	State = Prefix + ":state"
	// Scripts holds the bodies given to SCRIPT LOAD, beside Control.
	Scripts = Prefix + ":scripts"
	// Tickets fences movers. It is in each database while keys move.
	Tickets = Prefix + ":tickets"
)

// Lasting lists the reserved keys that outlive a command.
var Lasting = []string{Control, State, Scripts, Tickets}

// Reserved reports whether key belongs to hashfold.
func Reserved[T string | []byte](key T) bool {
	return len(key) >= len(Prefix) && key[0] == '_' && string(key[:len(Prefix)]) == Prefix
}

// Text returns a key or value in a form that is safe in a terminal, a log or
// an error reply: as it is if plain, and otherwise quoted.
func Text[T string | []byte](key T) string {
	const most = 200
	if len(key) > most {
		return strconv.Quote(string(key[:most])) + "..."
	}
	s := string(key)
	for _, r := range s {
		if r == ' ' || r == '"' || r == utf8.RuneError || !strconv.IsPrint(r) {
			return strconv.Quote(s)
		}
	}
	if s == "" {
		return `""`
	}
	return s
}
