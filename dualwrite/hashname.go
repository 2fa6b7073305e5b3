package dualwrite

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/resp"
)

// MaxFieldArguments is the most arguments that a command on a hash's fields may
// have. Lua can pass little more to Redis.
const MaxFieldArguments = 7000

// access is what a command may do with a hash's name.
type access uint8

const (
	ordinary access = iota // the rule does not concern it yet
	closed                 // it sees no such key
	open
)

func (k *Key) access(spec *command.Spec) access {
	switch m := k.Rule; {
	case !k.Hash(), m.Phase == Moving && m.Adopt:
		return ordinary
	case m.open(), m.Phase == Synced && spec.Type == command.Hash && spec.Flags.Has(command.ReadOnly):
		return open
	}
	return closed
}

// Admit returns an error if a rule makes c impossible, and counts uses of closed names.
func (t *Tally) Admit(c *Command) error {
	for i := range c.Keys {
		k := &c.Keys[i]
		if !k.Hash() {
			continue
		}
		counters := t.Of(k.Rule)
		if k.access(c.Spec) == closed {
			counters.HashNameUses.Add(1)
		}
		if why := objection(c, k); why != "" {
			counters.Refused.Add(1)
			return fmt.Errorf("%s is a hash of rule %s, %s", keyspace.Text(k.Name), keyspace.Text(k.Rule.Template), why)
		}
	}
	return nil
}

func objection(c *Command, k *Key) string {
	spec := c.Spec
	reads := spec.Flags.Has(command.ReadOnly) && spec.Kind != command.Script || spec.Kind == command.Transaction
	switch k.access(spec) {
	case closed:
		creates := spec.Flags.Has(command.DenyOOM) || spec.Flags.Has(command.Blocking) || spec.Kind == command.Script ||
			spec.Type == command.Unknown || spec.Kind == command.Keyed && len(c.Keys) > 1
		switch {
		case k.Rule.Opened:
			return "which is being rolled back: use the legacy keys"
		case creates && !reads:
			return "and cannot be written by name before cutover"
		}
	case open:
		_, named := fieldLayouts[spec.Name]
		switch {
		case named && len(c.Args) > MaxFieldArguments:
			return "where a command may have at most " + strconv.Itoa(MaxFieldArguments) + " arguments"
		case !named && !reads && spec.Kind != command.SplitCount:
			return "and " + spec.Title() + " cannot be mirrored to its legacy keys: use hash commands or DEL, or retire the rule"
		}
	}
	return ""
}

// withoutClosed returns c with each closed name swapped for one that never exists.
func withoutClosed(c *Command) *Command {
	isClosed := func(k Key) bool { return k.access(c.Spec) == closed }
	if !slices.ContainsFunc(c.Keys, isClosed) {
		return c
	}
	swapped := &Command{Request: resp.Request{Args: slices.Clone(c.Args)}, Spec: c.Spec, Keys: slices.Clone(c.Keys)}
	for i, k := range c.Keys {
		if isClosed(k) {
			void := scratchName(nil, "void", k.Name)
			swapped.Args[k.At], swapped.Keys[i] = void, Key{Name: void, Home: k.Home, At: k.At}
		}
	}
	return swapped
}

// A fieldLayout says where a hash command names its fields, and what field.lua must know of it.
type fieldLayout struct {
	effect string
	step   int  // between fields; 0 if there is just one
	listed bool // they follow FIELDS and a count
}

var fieldLayouts = map[string]fieldLayout{
	"hget": {"read", 0, false}, "hexists": {"read", 0, false}, "hstrlen": {"read", 0, false}, "hmget": {"read", 1, false},
	"hset": {"replace", 2, false}, "hmset": {"replace", 2, false}, "hdel": {"shrink", 1, false},
	"hsetnx": {"update", 0, false}, "hincrby": {"count", 0, false}, "hincrbyfloat": {"update", 0, false},
	"httl": {"read", 1, true}, "hpttl": {"read", 1, true}, "hexpiretime": {"read", 1, true}, "hpexpiretime": {"read", 1, true},
	"hexpire": {"shrink", 1, true}, "hpexpire": {"shrink", 1, true}, "hexpireat": {"shrink", 1, true}, "hpexpireat": {"shrink", 1, true},
	"hpersist": {"shrink", 1, true}, "hgetdel": {"shrink", 1, true}, "hgetex": {"shrink", 1, true}, "hsetex": {"update", 2, true},
}

func (l fieldLayout) fields(args [][]byte) (fields [][]byte) {
	args = args[2:]
	if l.step == 0 {
		return args[:1]
	}
	if l.listed {
		at := slices.IndexFunc(args, func(arg []byte) bool { return resp.Is(arg, "fields") })
		if at < 0 || at+2 > len(args) {
			return nil
		}
		n, _ := resp.ParseInt(args[at+1])
		args = args[at+2:]
		args = args[:min(len(args), int(min(max(n, 0), MaxFieldArguments))*l.step)]
	}
	for i := 0; i < len(args); i += l.step {
		fields = append(fields, args[i])
	}
	return fields
}

// namedFields returns the fields that c names in an open hash.
func namedFields(c *Command) (fieldLayout, [][]byte) {
	layout, ok := fieldLayouts[c.Spec.Name]
	if !ok || len(c.Keys) != 1 || c.Keys[0].access(c.Spec) != open {
		return layout, nil
	}
	return layout, layout.fields(c.Args)
}

// Mirrored returns the legacy keys of the fields that c names in an open hash.
func Mirrored(c *Command) (keys [][]byte) {
	_, fields := namedFields(c)
	for _, f := range fields {
		if key, ok := c.Keys[0].Rule.Join(c.Keys[0].Name, f); ok {
			keys = append(keys, key)
		}
	}
	return keys
}

// Deletes reports whether c deletes k, an open hash, and so its fields' legacy keys.
func Deletes(c *Command, k *Key) bool {
	return c.Spec.Kind == command.SplitCount && c.Spec.Flags.Has(command.Write) && k.access(c.Spec) == open
}

// hashName rewrites the commands on open hashes that cannot go as they are.
func (w *Writer) hashName(c *Command) (op Op, done bool) {
	if slices.ContainsFunc(c.Keys, func(k Key) bool { return Deletes(c, &k) }) {
		w.Out.Atomic = w.Mode != Bare
		return w.count(withoutClosed(c))
	}
	layout, fields := namedFields(c)
	if len(fields) == 0 || layout.listed && !w.Server.FieldExpiry {
		return op, false
	}
	hash := &c.Keys[0]
	if w.Mode == Queued && c.Spec.Flags.Has(command.DenyOOM) {
		// This writes nothing, but unlike a script it is refused as it is queued if memory is full.
		w.Out.Command("SETRANGE", w.scratch("void", hash.Name), []byte("0"), nil)
	}
	if op = w.next(opScript); layout.effect == "count" {
		op.kind = opNumber
	}
	w.eval(fieldScript, 2+len(fields), 1+len(fields)+len(c.Args))
	w.Out.Bulk(hash.Name)
	w.Out.Bulk(w.scratch("mark", hash.Name))
	for _, f := range fields {
		key, ok := hash.Rule.Join(hash.Name, f)
		if !ok {
			key = hash.Name
		}
		w.Out.Bulk(key)
	}
	w.Out.Bulk(hash.Rule.policy(w.Server))
	w.Out.Word(layout.effect)
	for _, f := range fields {
		w.Out.Bulk(f)
	}
	w.Out.Bulk(c.Args[0])
	for _, arg := range c.Args[2:] {
		w.Out.Bulk(arg)
	}
	return op, true
}

func (w *Writer) deleteHash(c *Command, k *Key) {
	if k.access(c.Spec) != open {
		w.Out.Command(c.Spec.Name, k.Name)
		return
	}
	w.Out.Command("EVAL", []byte(w.Rules.lua(w.DB).deleteHash), []byte("1"), k.Name, c.Args[0])
}
