package dualwrite

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/hashfold/hashfold/internal/keyspace"
)

// Mapping is a compiled rule. Any goroutine may use it.
type Mapping struct {
	Rule

	key, hash template
	// prefixed says that a key is its hash's name, a separator and the field.
	prefixed bool
	// shadowed says that some names fit both templates. They are hashes.
	shadowed bool

	target    target
	fieldWins bool
	policies  [3][]byte // for each kind of server
	counters  atomic.Pointer[Counters]
}

// NewMapping checks a rule and compiles it. It ignores Phase.
func NewMapping(r Rule) (*Mapping, error) {
	m := &Mapping{Rule: r, target: r.target(), fieldWins: r.fieldWins()}
	for i, s := range []Server{{}, {FieldExpiry: true}, {FoldExpiry: true}} {
		m.policies[i] = []byte(r.Policy(s))
	}
	if err := m.compile(); err != nil {
		return nil, fmt.Errorf("rule %s: %w", keyspace.Text(r.Template), err)
	}
	return m, nil
}

func (m *Mapping) compile() (err error) {
	sep, names := separator(m.Template), []string{fieldName}
	if m.key, err = parseTemplate(m.Template, sep, &names); err != nil {
		return err
	}
	hash := m.Hash
	if hash == "" {
		hash = withoutField(m.Template, sep)
	}
	switch {
	case m.key.find(0) < 0:
		return errors.New("it needs a <field>, as in user:<id>:<field>")
	case hash == "":
		return errors.New("nothing is left to name the hash: give --hash")
	case keyspace.Reserved(m.Template) || keyspace.Reserved(hash):
		return errors.New("names that start with " + keyspace.Prefix + " are reserved")
	case m.Buckets < 0 || m.Buckets > MaxBuckets:
		return fmt.Errorf("--buckets must be from 1 to %d", MaxBuckets)
	case m.DB < 0:
		return errors.New("--db cannot be negative")
	}
	if err := m.compileHash(hash, names); err != nil {
		return fmt.Errorf("hash %s: %w", keyspace.Text(hash), err)
	}
	m.prefixed = m.Buckets == 0 && m.Template == hash+string(sep)+"<field>"
	m.shadowed = m.key.shape().overlaps(m.hashShape())
	return nil
}

func (m *Mapping) compileHash(text string, names []string) (err error) {
	known := len(names)
	if m.hash, err = parseTemplate(text, m.key.sep, &names); err != nil {
		return err
	}
	if len(names) > known {
		return fmt.Errorf("<%s> is not in the rule", names[known])
	}
	if m.hash.find(0) >= 0 {
		return errors.New("it cannot hold <field>")
	}
	for _, h := range m.key.holes {
		if i := m.hash.find(h.slot); i >= 0 {
			m.hash.holes[i].digits = h.digits
		} else if h.slot != 0 {
			return fmt.Errorf("without <%s>, different keys would share one field", names[h.slot])
		}
	}
	return nil
}

func (m *Mapping) policy(s Server) []byte {
	switch {
	case s.FoldExpiry:
		return m.policies[2]
	case s.FieldExpiry:
		return m.policies[1]
	}
	return m.policies[0]
}

func (m *Mapping) hashShape() shape {
	if m.Buckets > 0 {
		return m.hash.shape().text("::").some(isDigit)
	}
	return m.hash.shape()
}

// Split returns the hash and field of a legacy key. The hash's name is a part
// of key, or else is appended to *arena.
func (m *Mapping) Split(key []byte, arena *[]byte) (hash, field []byte, ok bool) {
	var v values
	if !m.key.match(key, &v) || !m.takes(v[0]) || m.shadowed && m.IsHash(key) || keyspace.Reserved(key) {
		return nil, nil, false
	}
	if m.prefixed {
		return key[:len(key)-len(v[0])-1], v[0], true
	}
	start := len(*arena)
	*arena = m.hash.expand(*arena, &v)
	if m.Buckets > 0 {
		// Slicing key again keeps v off the heap.
		bucket := crc32.ChecksumIEEE(key[cap(key)-cap(v[0]):][:len(v[0])]) % uint32(m.Buckets)
		*arena = strconv.AppendUint(append(*arena, "::"...), uint64(bucket), 10)
	}
	hash = slices.Clip((*arena)[start:])
	return hash, v[0], !keyspace.Reserved(hash)
}

func (m *Mapping) takes(field []byte) bool {
	if len(m.Fields)+len(m.Except) == 0 {
		return true
	}
	matches := func(glob string) bool { return keyspace.Match(glob, field) }
	return (len(m.Fields) == 0 || slices.ContainsFunc(m.Fields, matches)) && !slices.ContainsFunc(m.Except, matches)
}

// IsHash reports whether name is that of one of the rule's hashes.
func (m *Mapping) IsHash(name []byte) bool {
	var v values
	return m.matchHash(name, &v)
}

func (m *Mapping) matchHash(name []byte, v *values) bool {
	if m.Buckets > 0 {
		at := bytes.LastIndex(name, []byte("::"))
		if at < 0 {
			return false
		}
		digits := name[at+2:]
		if len(digits) == 0 || len(digits) > 8 || !allDigits(digits) || digits[0] == '0' && len(digits) > 1 {
			return false
		}
		if n, _ := strconv.Atoi(string(digits)); n >= m.Buckets {
			return false
		}
		name = name[:at]
	}
	return m.hash.match(name, v) && !keyspace.Reserved(name)
}

// Join returns the legacy key that a field stands for. An adopted hash can have
// fields that stand for none.
func (m *Mapping) Join(hash, field []byte) (key []byte, ok bool) {
	var v values
	if !m.matchHash(hash, &v) {
		return nil, false
	}
	v[0] = field
	key = m.key.expand(make([]byte, 0, len(m.Template)+len(hash)+len(field)), &v)
	var arena []byte
	h, f, ok := m.Split(key, &arena)
	return key, ok && bytes.Equal(h, hash) && bytes.Equal(f, field)
}

// KeyGlob is a pattern for SCAN that matches every legacy key, and other names too.
func (m *Mapping) KeyGlob() string { return m.key.render(keyspace.Escape, anything) }

// HashGlob is like KeyGlob, for the hashes.
func (m *Mapping) HashGlob() string {
	if m.Buckets > 0 {
		return m.hash.render(keyspace.Escape, anything) + "::*"
	}
	return m.hash.render(keyspace.Escape, anything)
}

func anything(hole) string { return "*" }

// SharesTag reports whether the templates give every key its hash's hash tag,
// as Redis Cluster needs.
func (m *Mapping) SharesTag() bool {
	// A brace inside a placeholder's value moves the tag. That is harmless if the
	// two names agree up to the closing brace, or if no placeholder precedes the opening one.
	head := func(t *template) (lead, tag string) {
		text := t.render(func(s string) string { return s }, func(h hole) string { return "<" + strconv.Itoa(h.slot) + ">" })
		lead, rest, _ := strings.Cut(text, "{")
		tag, _, closed := strings.Cut(rest, "}")
		if !closed {
			return "", ""
		}
		if !strings.Contains(lead, "<") {
			lead = ""
		}
		return lead, tag
	}
	keyLead, keyTag := head(&m.key)
	hashLead, hashTag := head(&m.hash)
	return keyTag != "" && keyTag == hashTag && keyLead == hashLead
}
