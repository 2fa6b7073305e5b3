package command

import (
	"slices"
	"strings"
	"sync"
)

// MaxID bounds every ID. The table's commands come first, then learned ones.
const MaxID = 1024

// otherID is shared by the learned commands that find no ID free.
const otherID = MaxID - 1

var builtin, builtinIndex = compile(table)

// Lookup returns the command of that name, in any case, or nil if the table
// lacks it. It takes no lock and allocates nothing.
func Lookup(name []byte) *Spec { return builtinIndex.find(name) }

// Must returns a command or a subcommand, such as "client|list". It panics if
// the table lacks it.
func Must(name string) *Spec {
	parent, sub, nested := strings.Cut(name, "|")
	s := Lookup([]byte(parent))
	switch {
	case s != nil && !nested:
		return s
	case s != nil && s.Container():
		if s = s.subs.find([]byte(sub)); s != nil {
			return s
		}
	}
	panic("command: the table has no " + name)
}

// All returns the table's commands and subcommands in the order of their IDs.
func All() []*Spec { return slices.Clone(builtin) }

// Name returns the name of the command with that ID, or "other" if the ID is
// shared or not in use.
func Name(id int) string {
	if id >= 0 && id < len(builtin) {
		return builtin[id].Name
	}
	learnedNames.Lock()
	defer learnedNames.Unlock()
	if i := id - len(builtin); i >= 0 && i < len(learnedNames.list) {
		return learnedNames.list[i]
	}
	return "other"
}

// learnedNames lists learned commands by ID, less len(builtin). It only grows, so
// that counters kept by ID never change their meaning.
var learnedNames struct {
	sync.Mutex
	list []string
}

// learnedID returns a name's ID, and gives it one if need be.
func learnedID(name string) int {
	learnedNames.Lock()
	defer learnedNames.Unlock()
	i := slices.Index(learnedNames.list, name)
	if i < 0 {
		if i = len(learnedNames.list); len(builtin)+i >= otherID {
			return otherID
		}
		learnedNames.list = append(learnedNames.list, name)
	}
	return len(builtin) + i
}

// A group holds commands that are served alike.
type group struct {
	kind   Kind
	typ    DataType
	reason string
	rows   []row
}

type row struct {
	name  string
	arity int
	flags Flags
	keys  []keyRule
}

// compile turns the table into specs, and an index of those that are not
// subcommands.
func compile(groups []group) ([]*Spec, *index) {
	var all []*Spec
	children := map[string][]*Spec{} // by container; "" for the top level
	for _, g := range groups {
		for _, r := range g.rows {
			s := &Spec{Name: r.name, ID: len(all), Arity: r.arity, Flags: r.flags, Kind: g.kind, Type: g.typ, Reason: g.reason}
			if s.Flags.Has(Write) {
				s.Flags |= Mutates
			}
			s.setKeys(r.keys)
			all = append(all, s)
			parent, _, nested := strings.Cut(s.Name, "|")
			if !nested {
				parent = ""
			}
			children[parent] = append(children[parent], s)
		}
	}
	for _, s := range children[""] {
		if subs := children[s.Name]; subs != nil {
			s.subs = newIndex(subs)
		}
	}
	return all, newIndex(children[""])
}
