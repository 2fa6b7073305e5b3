package dualwrite

import (
	"slices"
	"strconv"
	"strings"

	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/resp"
)

// Command is a client's command, with what the rules make of its keys.
type Command struct {
	resp.Request
	Spec *command.Spec
	Keys []Key
}

// Mode narrows how commands may be rewritten.
type Mode uint8

// The modes.
const (
	// Fastest takes any path.
	Fastest Mode = iota
	// Queued is for a client's transaction: Redis must see each write as it is
	// queued, to refuse the whole transaction when memory is full.
	Queued
	// Bare does without MULTI, which some servers refuse while memory is full.
	Bare
)

// Writer rewrites the commands bound for one shard, and reads their replies.
// It belongs to one goroutine.
type Writer struct {
	Out      *resp.Pipeline
	Rules    *Rules
	Server   Server
	Protocol resp.Protocol
	DB       int
	Mode     Mode
	Tally    *Tally

	sets  []pair // to go in one script
	arena []byte // for replies and names

	// Uses of one rule are counted here, to touch the shared counter less often.
	used *Mapping
	uses int64
}

// Op says how to get a command's reply from its pipeline's.
type Op struct {
	first int32
	kind  opKind
}

type opKind uint8

const (
	opPlain   opKind = iota // the reply itself
	opGeneral               // the reply, after that of the first step
	opScript                // a script's reply
	opNumber                // a script's reply: an integer, perhaps as text
	opStored                // OK, unless a script failed
	opFar                   // the command's own reply if too large for Lua, and then never a field's; else the script's
	opGet
	opGetMany
	opCount
	opExpiry
)

// Plain adds a command that no rule concerns.
func (w *Writer) Plain(req *resp.Request) Op {
	if len(w.sets) > 0 {
		w.sealSets()
	}
	w.Out.Forward(req)
	return Op{first: int32(w.Out.Count - 1)}
}

// Add adds a command that [Admit] has let through.
func (w *Writer) Add(c *Command) Op {
	folds, hashes := false, false
	for i := range c.Keys {
		k := &c.Keys[i]
		if k.Legacy() && k.Rule != w.used {
			w.countUses()
			w.used = k.Rule
		}
		folds, hashes = folds || k.folds(), hashes || k.Hash()
	}
	if w.used != nil && slices.ContainsFunc(c.Keys, func(k Key) bool { return k.Field != nil }) {
		w.uses++
	}
	if hashes {
		if op, done := w.hashName(c); done {
			return op
		}
		c = withoutClosed(c)
	}
	if !folds {
		return w.Plain(&c.Request)
	}
	if w.Mode == Bare {
		return w.inline(c)
	}
	w.Out.Atomic = true
	if fast := fastPaths[c.Spec.ID]; fast != nil {
		if op, ok := fast(w, c); ok {
			return op
		}
	}
	return w.general(c)
}

// Seal must follow the last command.
func (w *Writer) Seal() {
	w.sealSets()
	w.countUses()
}

func (w *Writer) countUses() {
	if w.uses > 0 {
		w.Tally.Of(w.used).Commands.Add(w.uses)
	}
	w.used, w.uses = nil, 0
}

// Reset forgets everything but Out, and ends the life of the replies that w made.
func (w *Writer) Reset() {
	clear(w.sets)
	*w = Writer{Out: w.Out, sets: w.sets[:0], arena: w.arena[:0]}
	if cap(w.arena) > 1<<20 {
		w.arena = nil
	}
}

// next starts an op at the next command.
func (w *Writer) next(kind opKind) Op {
	if len(w.sets) > 0 {
		w.sealSets()
	}
	return Op{int32(w.Out.Count), kind}
}

var pfcount = command.Must("pfcount")

// stepsOf names the steps that go before and after a command.
func stepsOf(spec *command.Spec) (before, after string) {
	if spec.Flags.Has(command.ReadOnly) && spec != pfcount { // it caches its result in the value
		return "lend", "recall"
	}
	return "bring", "settle"
}

// general gives any command Redis's own behaviour, by running it untouched
// while its keys are under their own names.
func (w *Writer) general(c *Command) Op {
	w.sealSets()
	before, after := stepsOf(c.Spec)
	w.step(before, c.Keys)
	op := w.next(opGeneral)
	w.Out.Forward(&c.Request)
	w.step(after, c.Keys)
	return op
}

// step runs one step on the keys, each in its rule's database: MOVE and COPY name two.
func (w *Writer) step(name string, keys []Key) {
	if i := slices.IndexFunc(keys, func(k Key) bool { return k.folds() && k.Rule.DB != w.DB }); i >= 0 {
		db := keys[i].Rule.DB
		w.Out.Command("SELECT", strconv.AppendInt(nil, int64(db), 10))
		w.startSteps(stepScript, db, keys, name, "", 0)
		w.Out.Command("SELECT", strconv.AppendInt(nil, int64(w.DB), 10))
	}
	w.startSteps(stepScript, w.DB, keys, name, "", 0)
}

// startSteps writes a call of a script that includes steps.lua, less its last
// more arguments. It writes nothing if db has none of the keys.
func (w *Writer) startSteps(s *resp.Script, db int, keys []Key, first, second string, more int) {
	concerned := func(yield func(*Key) bool) {
		for i := range keys {
			if k := &keys[i]; k.folds() && k.Rule.DB == db && !yield(k) {
				return
			}
		}
	}
	n, last := 0, (*Key)(nil)
	for last = range concerned {
		n++
	}
	if n == 0 {
		return
	}
	w.eval(s, 3*n+1, 2+2*n+more)
	for k := range concerned {
		w.Out.Bulk(k.Name)
		w.Out.Bulk(k.Home)
		w.Out.Bulk(w.scratch("mark", k.Name))
	}
	w.Out.Bulk(w.scratch("void", last.Name))
	w.Out.Word(first)
	w.Out.Word(second)
	for k := range concerned {
		w.Out.Bulk(k.Rule.policy(w.Server))
		w.Out.Bulk(k.Field)
	}
}

// scratch returns a reserved name with the same hash tag as name.
func (w *Writer) scratch(use string, name []byte) []byte {
	start := len(w.arena)
	w.arena = scratchName(w.arena, use, name)
	return w.arena[start:]
}

func scratchName(dst []byte, use string, name []byte) []byte {
	return append(append(append(append(dst, keyspace.Prefix+":"...), use...), ':'), name...)
}

// eval starts a script's call, which the caller completes with keys and arguments.
func (w *Writer) eval(s *resp.Script, keys, args int) {
	if w.Mode == Bare {
		w.Out.Begin(3+keys+args, "EVAL")
		w.Out.Word(s.Body)
	} else {
		w.Out.Need(s)
		w.Out.Begin(3+keys+args, "EVALSHA")
		w.Out.Word(s.SHA)
	}
	var digits [20]byte
	w.Out.Word(string(strconv.AppendInt(digits[:0], int64(keys), 10)))
}

// Lua cuts an array short at RESP3's null, which these commands put in one.
var holed = []*command.Spec{command.Must("hmget"), command.Must("zmscore"), command.Must("geopos"), command.Must("geohash")}

// inline is general without MULTI. It is for commands that a script can run.
func (w *Writer) inline(c *Command) Op {
	op := w.next(opScript)
	if name := c.Spec.Name; strings.HasSuffix(name, "ttl") || strings.HasSuffix(name, "expiretime") {
		op.kind = opFar
		w.Out.Forward(&c.Request)
	}
	before, after := stepsOf(c.Spec)
	w.startSteps(inlineScript, w.DB, c.Keys, before, after, 1+len(c.Args))
	if w.Protocol == resp.V3 && (c.Spec.Type == command.Collection || c.Spec.Type == command.Hash) && !slices.Contains(holed, c.Spec) {
		w.Out.Word("3")
	} else {
		w.Out.Word("2")
	}
	for _, arg := range c.Args {
		w.Out.Bulk(arg)
	}
	return op
}

// CanGoBare reports whether a command whose MULTI was refused for memory can be
// tried in Bare mode, and whether Redis would have let it run.
func CanGoBare(c *Command, db int) bool {
	return !c.Spec.Flags.Has(command.DenyOOM) && !c.Spec.Flags.Has(command.Blocking) && c.Spec.Kind != command.Script &&
		!slices.ContainsFunc(c.Keys, func(k Key) bool { return k.Rule != nil && k.Rule.DB != db })
}

// Watch adds WATCH for the keys, outside MULTI. Its reply is the first error or OK.
func (w *Writer) Watch(c *Command) {
	c = withoutClosed(c)
	w.Mode = Bare
	// Without the second copy, a write just before WATCH could take the string away.
	w.step("watch", c.Keys)
	w.Out.Forward(&c.Request)
	w.step("watch", c.Keys)
}
