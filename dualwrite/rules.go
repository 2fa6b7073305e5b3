package dualwrite

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/hashfold/hashfold/internal/keyspace"
)

// Rules is a set of rules that do not overlap. It is immutable, and nil is the empty set.
type Rules struct {
	all   []*Mapping
	names map[int]*luaNames // by database
}

// Compile checks rules, each alone and against the others.
func Compile(rules []Rule) (*Rules, error) {
	if len(rules) == 0 {
		return nil, nil
	}
	rs := &Rules{names: map[int]*luaNames{}}
	for _, r := range rules {
		m, err := NewMapping(r)
		if err != nil {
			return nil, err
		}
		for _, other := range rs.all {
			if m.collides(other) {
				return nil, fmt.Errorf("rule %s overlaps rule %s: some name would be a key or a hash of both",
					keyspace.Text(r.Template), keyspace.Text(other.Template))
			}
		}
		rs.all = append(rs.all, m)
	}
	for _, m := range rs.all {
		if rs.names[m.DB] == nil {
			rs.names[m.DB] = newLuaNames(rs.all, m.DB)
		}
	}
	return rs, nil
}

func (m *Mapping) collides(other *Mapping) bool {
	return m.DB == other.DB && (other.covers(m.key.shape()) || other.covers(m.hashShape()))
}

func (m *Mapping) covers(s shape) bool { return s.overlaps(m.key.shape()) || s.overlaps(m.hashShape()) }

// All returns the rules in the order in which they were given.
func (rs *Rules) All() []*Mapping {
	if rs == nil {
		return nil
	}
	return rs.all
}

// In reports whether a database has any rule.
func (rs *Rules) In(db int) bool { return rs != nil && rs.names[db] != nil }

// Key is a name, and what the rules make of it.
type Key struct {
	Name []byte
	// Home is the name that chooses the shard: the hash's for a legacy key, else Name.
	Home []byte
	// Field is set for a legacy key.
	Field []byte
	// Rule is set for a legacy key, and for a hash's name.
	Rule *Mapping
	// At is the name's position among its command's arguments. The caller sets it.
	At int
}

// Legacy reports whether k is a legacy key.
func (k *Key) Legacy() bool { return k.Field != nil }

// Hash reports whether k is the name of a rule's hash.
func (k *Key) Hash() bool { return k.Rule != nil && k.Field == nil }

// folds reports whether k's value may be in a field.
func (k *Key) folds() bool { return k.Field != nil && k.Rule.Phase != Moving }

// Classify fills in k for a name. It may append to *arena.
func (rs *Rules) Classify(k *Key, db int, name []byte, arena *[]byte) {
	*k = Key{Name: name, Home: name}
	for _, m := range rs.All() {
		if m.DB != db {
			continue
		}
		if hash, field, ok := m.Split(name, arena); ok {
			k.Home, k.Field, k.Rule = hash, field, m
			return
		}
		if m.IsHash(name) {
			k.Rule = m
			return
		}
	}
}

// Home returns the name that routes key: its hash's, or key itself. The result
// may use scratch's memory.
func (rs *Rules) Home(db int, key, scratch []byte) []byte {
	scratch = scratch[:0]
	for _, m := range rs.All() {
		if m.DB == db {
			if hash, _, ok := m.Split(key, &scratch); ok {
				return hash
			}
		}
	}
	return key
}

// Reached returns a rule whose keys or hashes a BY or GET pattern of SORT could name, or nil.
func (rs *Rules) Reached(db int, pattern []byte) *Mapping {
	before, after, found := bytes.Cut(pattern, []byte("*"))
	if !found || !rs.In(db) {
		return nil
	}
	after, _, _ = bytes.Cut(after, []byte("->"))
	element := stepOf(func(byte) bool { return true })
	element.repeat = true
	s := append(shape{}.text(string(before[:min(len(before), maxTemplate)])), element)
	if len(pattern) <= maxTemplate {
		s = s.text(string(after))
	}
	if i := slices.IndexFunc(rs.all, func(m *Mapping) bool { return m.DB == db && m.covers(s) }); i >= 0 {
		return rs.all[i]
	}
	return nil
}
