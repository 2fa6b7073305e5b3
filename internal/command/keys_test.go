package command

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
)

type sample struct{ line, keys string }

// samples are calls on whose keys every server's COMMAND GETKEYS agrees.
var samples = []sample{
	{"BLMPOP 0 2 a b LEFT COUNT 1", "a b"},
	{"BZMPOP 0 1 a MIN", "a"},
	{"LMPOP 2 a b LEFT", "a b"},
	{"ZMPOP 3 a b c MAX COUNT 2", "a b c"},
	{"EVAL script 2 a b x y", "a b"},
	{"EVAL_RO script 1 a x", "a"},
	{"EVALSHA sha 10 a b c d e f g h i j", "a b c d e f g h i j"},
	{"EVALSHA_RO sha 1 a", "a"},
	{"FCALL f 1 a x", "a"},
	{"FCALL_RO f 2 a b", "a b"},
	{"GEORADIUS a 0 0 1 km", "a"},
	{"GEORADIUS a 0 0 1 km COUNT 3 ASC store b", "a b"},
	{"GEORADIUSBYMEMBER a store 1 km STOREDIST b", "a b"},
	{"MEMORY USAGE a SAMPLES 0", "a"},
	{"OBJECT ENCODING a", "a"},
	{"XINFO STREAM a FULL", "a"},
	{"XGROUP CREATE a g $", "a"},
	{"MSETEX 2 a 1 b 2 EX 10", "a b"},
	{"SINTERCARD 2 a b LIMIT 1", "a b"},
	{"SORT a", "a"},
	{"SORT a BY store LIMIT 0 1 GET store ALPHA STORE b", "a b"},
	{"SORT a STORE b STORE c", "a c"},
	{"SORT_RO a BY w* GET #", "a"},
	{"STRALGO LCS IDX KEYS a b", "a b"},
	{"XREAD COUNT 1 BLOCK 0 STREAMS a b 0 0", "a b"},
	{"XREAD streams streams 0", "streams"},
	{"XREADGROUP GROUP g c NOACK STREAMS a b > >", "a b"},
	{"ZDIFF 2 a b WITHSCORES", "a b"},
	{"ZINTER 1 a WEIGHTS 2", "a"},
	{"ZUNION 2 a b", "a b"},
	{"ZINTERCARD 2 a b LIMIT 1", "a b"},
	{"ZDIFFSTORE d 1 a", "a d"},
	{"ZINTERSTORE d 2 a b AGGREGATE MAX", "a b d"},
	{"ZUNIONSTORE d 2 a b WEIGHTS 1 2", "a b d"},
}

// oddities are malformed, or fool some server's COMMAND GETKEYS.
var oddities = []sample{
	{"GET", ""},
	{"RENAME a", "a"},
	{"BLPOP 0", ""},
	{"MSET a 1 b", "a b"},
	{"EVAL script 0 x", ""},
	{"EVAL script -1 a", ""},
	{"EVAL script 2 a", ""},
	{"EVAL script 01 a", ""},
	{"EVAL script +1 a", ""},
	{"EVAL script 18446744073709551617 a", ""},
	{"ZUNIONSTORE d x a", "d"},
	{"XREAD STREAMS a b 0", ""},
	{"XREAD COUNT 1 a 0", ""},
	{"XREADGROUP GROUP streams streams STREAMS a >", "a"},
	{"SORT a STORE", "a"},
	{"SORT a STORE store ALPHA", "a store"},
	{"SORT a STORE\x00x b", "a b"},
	{"GEORADIUS a 0 0 1 km STORE b STOREDIST c", "a c"},
	{"STRALGO LCS STRINGS keys a LEN", ""},
	{"SPUBLISH channel message", ""},
}

func TestKeys(t *testing.T) {
	for _, x := range slices.Concat(samples, oddities) {
		args := split(x.line)
		s := Lookup(args[0]).Resolve(args)
		if got := strings.Join(slices.Sorted(slices.Values(keyNames(s, args))), " "); got != x.keys {
			t.Errorf("%q has keys %q, want %q", x.line, got, x.keys)
		}
		if n := testing.AllocsPerRun(10, func() { s.Keys(args, make([]int, 0, 16)) }); n != 0 {
			t.Errorf("%q: Keys allocates %v times", x.line, n)
		}
	}
}

func TestSamplesMatchServer(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		c := redistest.Start(t, redistest.WithVersion(v)).Client()
		infos := coreCommands(t, c)
		for _, x := range samples {
			args := split(x.line)
			if _, ok := infos[Lookup(args[0]).Name]; !ok {
				continue
			}
			call := []any{"COMMAND", "GETKEYS"}
			for _, arg := range args {
				call = append(call, arg)
			}
			keys, err := c.Do(t.Context(), call...).StringSlice()
			slices.Sort(keys)
			if got := strings.Join(keys, " "); got != x.keys {
				t.Errorf("the server finds %q in %q (%v), want %q", got, x.line, err, x.keys)
			}
		}
	})
}

// Where a command names several destinations, routing must see the one that is written.
func TestDestinationIsTheKeyWritten(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		conn := redistest.Dial(t, redistest.Start(t, redistest.WithVersion(v)).Addr)
		conn.Expect(":1\r\n", "GEOADD", "a", "0", "0", "m")
		for _, line := range []string{
			"SORT a STORE store ALPHA",
			"SORT a ALPHA STORE b STORE c",
			"SORT a ALPHA STORE\x00x d",
			"GEORADIUS a 0 0 1 km STORE e STOREDIST f",
			"GEORADIUSBYMEMBER a m 1 km STOREDIST store STORE g",
		} {
			args := split(line)
			conn.Expect(":1\r\n", strings.Split(line, " ")...)
			conn.Expect(":1\r\n", "DEL", keyNames(Lookup(args[0]), args)[1])
			conn.Expect(":1\r\n", "DBSIZE")
		}
	})
}

func FuzzKeys(f *testing.F) {
	for _, x := range slices.Concat(samples, oddities) {
		f.Add([]byte(x.line))
	}
	// Any command may be given any arguments, so try each on all of them.
	f.Fuzz(func(t *testing.T, line []byte) {
		args := bytes.Split(line, []byte(" "))
		for _, s := range builtin {
			keys := s.Keys(args, []int{0})
			for i := 1; i < len(keys); i++ {
				if keys[i] <= keys[i-1] || keys[i] >= len(args) {
					t.Fatalf("%s finds keys at %v in %q", s.Name, keys[1:], args)
				}
			}
		}
	})
}
