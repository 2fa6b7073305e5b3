// Package command is the one table of Redis commands: their arity, where their
// keys are, what they do to them, and how the proxy serves them. Commands that
// the table lacks are learned from a backend; see Learned.
package command

//go:generate go test -run TestDocs -update

import "strings"

// Kind says how the proxy serves a command.
type Kind uint8

// The kinds of command.
const (
	// Keyed commands go to the shard of their keys, which must share one. Those
	// that name no key, as when malformed, may go to any shard.
	Keyed Kind = iota
	// SplitGet is MGET: each shard gets its keys, and the values are put in order.
	SplitGet
	// SplitSet is MSET: each shard gets its pairs.
	SplitSet
	// SplitCount commands are split by key, and the shards' counts are added.
	SplitCount
	// SetAlgebra commands are computed by the proxy when their keys span shards.
	SetAlgebra
	// Script commands are routed by their declared keys.
	Script
	// Transaction commands change a session's transaction.
	Transaction
	// PubSub commands publish, subscribe, or ask about subscriptions.
	PubSub
	// Local commands are answered by the proxy.
	Local
	// AnyShard commands go to one healthy shard.
	AnyShard
	// AllShards commands go to every shard, and the replies are merged.
	AllShards
	// Refused commands cannot be proxied.
	Refused
)

// DataType is the type of value that a command expects at its keys.
type DataType uint8

// The data types, as finely as folding needs to tell them apart.
const (
	None       DataType = iota // takes no keys
	Generic                    // any type, or several
	String                     // strings, bitmaps and HyperLogLogs
	Hash                       // hashes
	Collection                 // lists, sets, sorted sets, streams, geo indexes and arrays
	Unknown                    // a learned command
)

// Flags is a set of facts about a command.
type Flags uint16

// The flags. Those that Redis has too mean what they mean there.
const (
	// Write commands may change data.
	Write Flags = 1 << iota
	// ReadOnly commands read data and never change it, except that PFCOUNT
	// updates the count that is cached inside its value.
	ReadOnly
	// DenyOOM commands are refused by a server whose memory is full.
	DenyOOM
	// Blocking commands may wait, and so hold up the connection they are on.
	Blocking
	// Operator commands need the operator role.
	Operator
	// NoMulti commands are not allowed inside a transaction.
	NoMulti
	// NoAuth commands are allowed before authentication.
	NoAuth
	// Mutates marks what a read-only role must not run. Write implies it.
	Mutates
	// Hangup marks the words that open an HTTP request. As Redis does, close the
	// connection at once, so that a web page cannot run commands in a form's body.
	Hangup
	// Partial marks a learned command without keys, such as a search. It may look
	// at all of a server's data, so its answer is whole only in a pool of one shard.
	Partial
)

// Has reports whether f holds every flag of want.
func (f Flags) Has(want Flags) bool { return f&want == want }

// Spec describes a command or a subcommand. It never changes, and is shared.
type Spec struct {
	// Name is in lower case. A subcommand's is like "client|list".
	Name string
	// ID is below MaxID, and stays the same while the process runs.
	ID int
	// Arity counts the arguments with the name; -n means at least n. Where server
	// versions differ it is the most permissive, and the backend judges the rest.
	Arity int
	Flags Flags
	Kind  Kind
	Type  DataType
	// Reason is a clause that says why a Refused command is refused.
	Reason string

	single bool
	keys   []keyRule
	subs   *index // nil unless the command is a container
}

// ArityOK reports whether the command can have argc arguments, with its name.
func (s *Spec) ArityOK(argc int) bool {
	return argc == s.Arity || s.Arity < 0 && argc >= -s.Arity
}

// Single reports whether the command has exactly one key, always at position 1.
func (s *Spec) Single() bool { return s.single }

// Container reports whether the command's first argument names a subcommand.
// A command that is refused whatever follows it, such as CLUSTER, is not one.
func (s *Spec) Container() bool { return s.subs != nil }

// Resolve returns the spec that governs args: a container's subcommand, or nil
// if it has no such subcommand, and otherwise s itself.
func (s *Spec) Resolve(args [][]byte) *Spec {
	if s.subs == nil || len(args) < 2 {
		return s
	}
	return s.subs.find(args[1])
}

// Refusal returns the error for a Refused command, without RESP's framing.
func (s *Spec) Refusal() string {
	if s.Reason == noCluster {
		// Clients that detect clusters look for Redis's own words.
		return "ERR This instance has cluster support disabled"
	}
	return "ERR hashfold does not serve " + s.Title() + ": " + s.Reason
}

// Title returns the name as people write it, such as "CLIENT LIST".
func (s *Spec) Title() string {
	return strings.ToUpper(strings.ReplaceAll(s.Name, "|", " "))
}

// setKeys gives the command its key rules.
func (s *Spec) setKeys(rules []keyRule) {
	s.keys = rules
	s.single = len(rules) == 1 && rules[0] == span(1, 1, 1) && !s.ArityOK(1) // a module's arity may let the key be missing
}
