// Package dualwrite defines how legacy keys are folded into hash fields, and
// rewrites commands so that a client cannot tell.
//
// A legacy key lives as a field, or under its own name, or both with equal
// value and expiry. Its [Rule] says which field, and the rule's [Phase] says
// where writes go.
package dualwrite

import "strconv"

// Phase is how far a rule's migration has come.
type Phase string

// The phases, in order. Undoing can follow any other.
const (
	Moving   Phase = "moving"   // keys go to their hash's shard, and nothing is folded yet
	Copying  Phase = "copying"  // writes are folded, and the backfill runs
	Synced   Phase = "synced"   // the backfill has ended
	Cutover  Phase = "cutover"  // the field wins, and hash names are open
	Finished Phase = "finished" // strings are dropped
	Undoing  Phase = "undoing"  // fields become strings again
)

// MaxBuckets is the most hashes that one hash's fields can be spread over.
const MaxBuckets = 1 << 24

// Rule maps legacy keys to fields. Its JSON form is stored in the control record.
type Rule struct {
	// Template is the shape of the legacy keys, such as "user:<id>:<field>".
	Template string `json:"template"`
	// Hash is the shape of the hashes' names. Empty means Template less its field.
	Hash string `json:"hash,omitempty"`
	// Fields and Except are globs that narrow which fields are folded.
	Fields []string `json:"fields,omitempty"`
	Except []string `json:"except,omitempty"`
	// Buckets, if set, puts a field in "<hash>::<CRC-32 of the field mod Buckets>".
	Buckets int `json:"buckets,omitempty"`
	DB      int `json:"db,omitempty"`

	NoDualWrite bool `json:"no_dual_write,omitempty"`
	// Adopt says that the hashes were in use before the rule, and outlive it.
	Adopt bool `json:"adopt,omitempty"`
	// Opened says that cutover was reached, even if the rule is now being undone.
	Opened bool  `json:"opened,omitempty"`
	Phase  Phase `json:"phase"`
}

// ID tells a rule from every other that can be in force beside it.
func (r Rule) ID() string {
	if r.DB == 0 {
		return r.Template
	}
	return r.Template + " (db " + strconv.Itoa(r.DB) + ")"
}

// Server is what folding needs to know about a backend.
type Server struct {
	FieldExpiry bool // it has HPEXPIREAT
	FoldExpiry  bool // a key with an expiry may become a field
	ExpireTime  bool // it has PEXPIRETIME
}

// target is where writes go. The values are those that the Lua code reads.
type target byte

const (
	toBoth   target = 'b'
	toField  target = 'f'
	toString target = 's'
)

func (r Rule) target() target {
	switch {
	case r.Phase == Undoing && r.Adopt:
		return toBoth // the hashes have users of their own, who must lose nothing
	case r.Phase == Undoing, r.Phase == Moving:
		return toString
	case r.Phase == Finished, r.NoDualWrite:
		return toField
	}
	return toBoth
}

// fieldWins says which copy is believed if the two differ.
func (r Rule) fieldWins() bool {
	return r.Phase == Cutover || r.Phase == Finished || r.Phase == Undoing && r.Opened
}

// open reports whether clients may use the hashes by name.
func (r Rule) open() bool {
	return r.Adopt || r.Phase == Cutover || r.Phase == Finished
}

// Policy is the argument that tells the functions of [Library] how to treat
// the rule's keys on a server.
func (r Rule) Policy(s Server) string {
	winner, expiry := byte('s'), byte('n')
	if r.fieldWins() {
		winner = 'f'
	}
	if s.FoldExpiry {
		expiry = 'w'
	} else if s.FieldExpiry {
		expiry = 'r'
	}
	return string([]byte{byte(r.target()), winner, expiry})
}
