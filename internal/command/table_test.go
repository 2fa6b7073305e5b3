package command

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/redistest"
)

// split turns a line into a command's arguments.
func split(line string) [][]byte {
	var args [][]byte
	for _, arg := range strings.Split(line, " ") {
		args = append(args, []byte(arg))
	}
	return args
}

func keyNames(s *Spec, args [][]byte) []string {
	var names []string
	for _, i := range s.Keys(args, nil) {
		names = append(names, string(args[i]))
	}
	return names
}

// coreCommands returns a server's commands and subcommands by name, less those of modules.
func coreCommands(t *testing.T, c *redis.Client) map[string]info {
	t.Helper()
	entries, err := c.Do(t.Context(), "COMMAND").Slice()
	if err != nil {
		t.Fatal(err)
	}
	infos := map[string]info{}
	for _, in := range parseInfos(entries) {
		for _, in := range append(in.subs, in) {
			if !in.has("module") {
				infos[in.name] = in
			}
		}
	}
	if len(infos) < 200 {
		t.Fatalf("read only %d commands", len(infos))
	}
	return infos
}

// filler returns a call of the command with extra arguments beyond the fewest.
func filler(in info, extra int) [][]byte {
	args := split(strings.ReplaceAll(in.name, "|", " "))
	argc := max(in.arity, -in.arity+extra)
	for len(args) < argc {
		args = append(args, []byte("arg"+strconv.Itoa(len(args))))
	}
	return args
}

func TestTableMatchesServer(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		infos := coreCommands(t, redistest.Start(t, redistest.WithVersion(v)).Client())
		_, modern := infos["client|list"]
		for name, in := range infos {
			args := filler(in, 0)
			s := Lookup(args[0])
			if s != nil && strings.Contains(name, "|") {
				s = s.Resolve(args)
			}
			switch {
			case s == nil && v == redistest.Default:
				// The machine's server may be newer than the table.
				t.Logf("%s is not in the table, and would be learned", name)
			case s == nil:
				t.Errorf("%s is not in the table", name)
			case s.Name != name && s.Kind != Refused:
				t.Errorf("%s is served as %s", name, s.Name)
			case s.Name == name:
				checkArity(t, s, in)
				if s.Kind != Refused && !s.Container() {
					checkFlags(t, s, in, modern)
					checkPositions(t, s, in)
				}
			}
		}
	})
}

func checkArity(t *testing.T, s *Spec, in info) {
	t.Helper()
	differs := strings.Fields("expire expireat pexpire pexpireat pfdebug xsetid zrank zrevrank " +
		"command|getkeys command|getkeysandflags script|debug")
	if s.Arity != in.arity && (!slices.Contains(differs, s.Name) || s.Arity > 0 || !s.ArityOK(len(filler(in, 0)))) {
		t.Errorf("%s has arity %d, and %d on the server", s.Name, s.Arity, in.arity)
	}
}

func checkFlags(t *testing.T, s *Spec, in info, modern bool) {
	t.Helper()
	flags := map[string]Flags{"write": Write, "readonly": ReadOnly}
	if s.Kind != PubSub { // Redis 8 alone refuses subscriptions when memory is full.
		flags["denyoom"] = DenyOOM
	}
	if modern {
		flags["no_auth"] = NoAuth
		if s.Name != "wait" { // Redis 7.0 does not mark it.
			flags["blocking"] = Blocking
		}
		if s.Kind != Transaction && s.Name != "client|reply" { // Valkey alone marks these.
			flags["no_multi"] = NoMulti
		}
	}
	for name, flag := range flags {
		if s.Flags.Has(flag) != in.has(name) {
			t.Errorf("%s: %s is %t, and %t on the server", s.Name, name, s.Flags.Has(flag), in.has(name))
		}
	}
}

func checkPositions(t *testing.T, s *Spec, in info) {
	t.Helper()
	if s.Kind == PubSub {
		in.first = 0 // shard channels
	}
	if in.has("movablekeys") {
		if !slices.ContainsFunc(samples, func(x sample) bool { return Lookup(split(x.line)[0]) == s }) {
			t.Errorf("%s has keys that move, and no sample", s.Name)
		}
		return
	}
	for extra := range 4 {
		args := filler(in, extra)
		last := in.last
		if last < 0 {
			last += len(args)
		}
		var want []int
		for i := in.first; i > 0 && i <= last; i += in.step {
			want = append(want, i)
		}
		if got := s.Keys(args, nil); !slices.Equal(got, want) {
			t.Errorf("keys of %q are at %v, and at %v on the server", args, got, want)
		}
	}
	if want := in.first == 1 && in.last == 1; s.Single() != want {
		t.Errorf("%s: Single is %t", s.Name, s.Single())
	}
}

func TestTypesMatchServer(t *testing.T) {
	categories := map[string]DataType{
		"string": String, "bitmap": String, "hyperloglog": String, "hash": Hash,
		"list": Collection, "set": Collection, "sortedset": Collection, "stream": Collection, "geo": Collection,
	}
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		c := redistest.Start(t, redistest.WithVersion(v)).Client()
		for category, want := range categories {
			names, err := c.Do(t.Context(), "ACL", "CAT", category).StringSlice()
			if err != nil || len(names) == 0 {
				t.Fatalf("ACL CAT %s: %v, %v", category, names, err)
			}
			for _, s := range All() {
				sorts := strings.HasPrefix(s.Name, "sort") // BY and GET read strings and hashes
				if slices.Contains(names, s.Name) && s.keys != nil && !sorts && s.Type != want {
					t.Errorf("%s has type %d, and is a %s command", s.Name, s.Type, category)
				}
			}
		}
	})
}

func TestTableIsConsistent(t *testing.T) {
	all := All()
	if free := otherID - len(all); free < 512 {
		t.Errorf("only %d IDs are left for learned commands", free)
	}
	for id, s := range all {
		for fault, found := range map[string]bool{
			"is listed twice, or lacks its container": Must(s.Name) != s,
			"has the wrong ID":                        s.ID != id || Name(id) != s.Name,
			"needs a reason only if refused":          (s.Kind == Refused) != (s.Reason != ""),
			"needs a type only if it has keys":        (s.Type == None) != (s.keys == nil),
			"is keyed without keys":                   s.Kind <= Script && s.keys == nil,
			"both reads only and mutates":             s.Flags.Has(ReadOnly | Mutates),
			"writes and does not mutate":              s.Flags.Has(Write) && !s.Flags.Has(Mutates),
		} {
			if found {
				t.Errorf("%s %s", s.Name, fault)
			}
		}
	}
}

func TestRolesCannotBeEscaped(t *testing.T) {
	for flag, names := range map[Flags]string{
		Mutates:  "eval evalsha fcall publish spublish script|flush script|kill function|kill function|load flushall getex sort",
		Operator: "hashfold config|set config|rewrite config|resetstat client|kill client|unblock slowlog|reset save bgsave",
	} {
		for name := range strings.FieldsSeq(names) {
			if !Must(name).Flags.Has(flag) {
				t.Errorf("%s lacks flag %#x", name, flag)
			}
		}
	}
}

func TestRefusal(t *testing.T) {
	conn := redistest.Dial(t, redistest.Start(t).Addr)
	conn.Expect("-"+Must("cluster").Refusal()+"\r\n", "CLUSTER", "INFO")

	const want = "ERR hashfold does not serve CLIENT PAUSE: it concerns one server, so send it to a backend"
	if got := Must("client|pause").Refusal(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
