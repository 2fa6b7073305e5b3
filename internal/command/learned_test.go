package command

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/redistest"
)

// forgetIDs frees the IDs that a test uses up.
func forgetIDs(t *testing.T) {
	t.Cleanup(func() { learnedNames.list = nil })
}

// Learning the core commands, as if the table lacked them, finds the table's keys or refuses.
func TestLearningAgreesWithTable(t *testing.T) {
	forgetIDs(t)
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		addr := redistest.Start(t, redistest.WithVersion(v)).Addr
		for _, protocol := range []int{2, 3} {
			c := redis.NewClient(&redis.Options{Addr: addr, Protocol: protocol, ReadTimeout: redistest.Timeout})
			defer c.Close()
			infos := coreCommands(t, c)
			var calls [][][]byte
			for _, x := range samples {
				calls = append(calls, split(x.line))
			}
			for _, in := range infos {
				calls = append(calls, filler(in, 0), filler(in, 2))
			}
			for _, args := range calls {
				known, in := Lookup(args[0]), infos[word(string(args[0]))]
				if known == nil || in.name == "" {
					continue
				}
				learned := learn(in).Resolve(args)
				if known = known.Resolve(args); known == nil || known.Kind == Refused || learned == nil || learned.Kind == Refused {
					continue
				}
				if got, want := keyNames(learned, args), keyNames(known, args); !slices.Equal(got, want) {
					t.Errorf("learned keys of %q are %q, want %q", args, got, want)
				}
			}
			want := map[string]Kind{"get": Keyed, "mset": Keyed, "lolwut": AnyShard, "sort": Refused,
				"migrate": Refused, "flushall": Refused, "debug": Refused, "publish": Refused}
			if _, modern := infos["client|list"]; modern {
				want["zunionstore"], want["georadius"], want["blpop"] = Keyed, Keyed, Refused
			}
			for name, kind := range want {
				if s := learn(infos[name]); s.Kind != kind {
					t.Errorf("%s is learned as kind %d, want %d (%s)", name, s.Kind, kind, s.Reason)
				}
			}
		}
	})
}

func TestLoad(t *testing.T) {
	forgetIDs(t)
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		server := redistest.Start(t, redistest.WithVersion(v))
		var l Learned
		if s := l.Lookup([]byte("vadd")); s != nil {
			t.Fatalf("found %v before loading", s)
		}
		if err := l.Load(t.Context(), server.Client()); err != nil {
			t.Fatal(err)
		}
		if s := l.Lookup([]byte("get")); s != nil {
			t.Errorf("GET is in the table, yet was learned")
		}
		if v == redistest.Redis88 { // it has the vector set module built in
			s := l.Lookup([]byte("vAdd"))
			if s == nil || s.Kind != Keyed || !s.Single() || s.Flags != Write|DenyOOM|Mutates || Name(s.ID) != "vadd" {
				t.Errorf("VADD is learned as %+v", s)
			}
		}
		server.Stop()
		if err := l.Load(t.Context(), server.Client()); err == nil {
			t.Error("loaded from a dead server")
		}
	})
}

func TestLearningNeverGuesses(t *testing.T) {
	forgetIDs(t)
	keySpec := func(index, last, step int64) []any {
		return []any{[]any{
			"begin_search", []any{"type", "index", "spec", []any{"index", index}},
			"find_keys", []any{"type", "range", "spec", []any{"lastkey", last, "keystep", step}},
		}}
	}
	for name, in := range map[string]info{
		"keys found by the module's code": {flags: []string{"readonly", "movablekeys"}, keySpecs: keySpec(1, 0, 1)},
		"the same, before key specs":      {flags: []string{"readonly", "movablekeys"}, first: 1, last: 1, step: 1},
		"no step":                         {flags: []string{"write"}, keySpecs: keySpec(1, -1, 0)},
		"no position":                     {flags: []string{"write"}, keySpecs: keySpec(0, 0, 1)},
		"an unknown form":                 {flags: []string{"write"}, keySpecs: []any{"?"}},
		"no keys and no flags":            {},
	} {
		if s := learn(in); s.Kind != Refused || s.Reason == "" {
			t.Errorf("%s: learned as %+v", name, s)
		}
	}
	if s := learn(info{first: 1, last: 1, step: 1}); !s.Flags.Has(Mutates) {
		t.Error("a command that is not marked read-only is open to the read-only role")
	}
	if s := learn(info{flags: []string{"readonly"}}); s.Kind != AnyShard || !s.Flags.Has(Partial) {
		t.Errorf("a search is learned as %+v", s)
	}
}

func TestLearnedIDsAreStableAndBounded(t *testing.T) {
	forgetIDs(t)
	var l Learned
	l.add([]info{{name: "mod.first"}})
	first := l.Lookup([]byte("MOD.FIRST")).ID
	var infos []info
	for i := range MaxID {
		infos = append(infos, info{name: "mod.command" + strconv.Itoa(i)})
	}
	l.add(append(infos, info{name: "mod.first"}))
	if id := l.Lookup([]byte("mod.first")).ID; id != first {
		t.Errorf("the ID changed from %d to %d", first, id)
	}
	for _, in := range infos {
		s := l.Lookup([]byte(strings.ToUpper(in.name)))
		if name := Name(s.ID); s.ID >= MaxID || name != in.name && (name != "other" || s.ID != otherID) {
			t.Fatalf("%s has ID %d, named %s", in.name, s.ID, name)
		}
	}
}

// Modules give their commands an arity of -1 unless they say otherwise.
func TestLearnedKeyMayBeMissing(t *testing.T) {
	forgetIDs(t)
	for arity, single := range map[int]bool{-1: false, 1: false, -2: true, 2: true} {
		if s := learn(info{name: "mod.get", arity: arity, first: 1, last: 1, step: 1}); s.Kind != Keyed || s.Single() != single {
			t.Errorf("with arity %d: kind %d, single %t", arity, s.Kind, s.Single())
		}
	}
}
