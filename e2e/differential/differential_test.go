// Package differential gives hashfold and one plain Redis the same commands, and compares their replies.
package differential

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/redistest"
)

const rule = "user:<id>:<field>"

var writeModes = map[string][]string{"dual-write": nil, "no-dual-write": {"--no-dual-write"}}

type pair struct {
	t       *testing.T
	shards  []*redistest.Server
	plain   *redistest.Server
	proxies []*redistest.Proxy
	oracle  *redistest.Conn
	conns   []*redistest.Conn
	sent    int
}

func start(t *testing.T, v redistest.Version, proxies int, args ...string) *pair {
	servers := redistest.StartN(t, 4, redistest.WithVersion(v))
	p := &pair{t: t, shards: servers[:3], plain: servers[3], oracle: redistest.Dial(t, servers[3].Addr)}
	for range proxies {
		proxy := redistest.StartProxy(t, append(redistest.BackendArgs(p.shards...), args...)...)
		p.proxies, p.conns = append(p.proxies, proxy), append(p.conns, redistest.Dial(t, proxy.Addr))
	}
	return p
}

func (p *pair) speak(protocol string) {
	for _, c := range append(p.conns, p.oracle) {
		c.Do("HELLO", protocol)
	}
}

// run sends one pipeline to the oracle and to a proxy.
func (p *pair) run(commands [][]string) {
	p.t.Helper()
	var raw strings.Builder
	for _, args := range commands {
		raw.WriteString(redistest.Encode(args...))
	}
	conn := p.conns[p.sent%len(p.conns)]
	conn.Write(raw.String())
	p.oracle.Write(raw.String())
	for i, args := range commands {
		if got, want := conn.Read(), p.oracle.Read(); got != want && !sameButForTime(args[0], got, want) {
			p.t.Fatalf("command %d, %q: got %q, want %q\nafter %q", p.sent+i, args, got, want, related(commands[:i], args))
		}
	}
	p.sent += len(commands)
}

func related(before [][]string, args []string) [][]string {
	if args[0] == "EXEC" {
		return before[max(0, len(before)-6):]
	}
	return slices.DeleteFunc(slices.Clone(before), func(c []string) bool { return !slices.Contains(c, args[1]) })
}

var bigInteger = regexp.MustCompile(`:\d{5,}\r\n`)

// sameButForTime lets expiries differ by the minute or so that can part the two runs.
func sameButForTime(name, got, want string) bool {
	slack := map[string]int64{"TTL": 60, "PTTL": 60_000, "PEXPIRETIME": 60_000, "EXEC": 60_000}[name]
	a, b := bigInteger.FindAllString(got, -1), bigInteger.FindAllString(want, -1)
	if bigInteger.ReplaceAllString(got, "#") != bigInteger.ReplaceAllString(want, "#") || len(a) != len(b) {
		return false
	}
	for i := range a {
		x, _ := strconv.ParseInt(strings.Trim(a[i], ":\r\n"), 10, 64)
		y, _ := strconv.ParseInt(strings.Trim(b[i], ":\r\n"), 10, 64)
		if max(x-y, y-x) > slack {
			return false
		}
	}
	return true
}

func (p *pair) runMany(g *generator, commands int) {
	p.t.Helper()
	for goal := p.sent + commands; p.sent < goal; {
		p.run(g.pipeline())
	}
}

// compareAll reads every key, and checks what the shards store.
func (p *pair) compareAll() (hashes int) {
	p.t.Helper()
	var commands [][]string
	for n := range users {
		for _, f := range fields {
			for _, name := range []string{"TYPE", "GET", "PTTL"} {
				commands = append(commands, []string{name, userName(n) + ":" + f})
			}
		}
	}
	p.run(commands)
	ctx := p.t.Context()
	got, want := p.proxies[0].Client().Keys(ctx, "*").Val(), p.plain.Client().Keys(ctx, "*").Val()
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		p.t.Fatalf("KEYS lists %q, want %q", got, want)
	}
	for _, shard := range p.shards {
		c := shard.Client()
		for _, key := range c.Keys(ctx, "*").Val() {
			if keyspace.Reserved(key) && !slices.Contains(keyspace.Lasting, key) {
				p.t.Errorf("scratch key %s was left behind", key)
			}
			if !strings.HasPrefix(key, "user:") || strings.Count(key, ":") != 1 {
				continue
			}
			hashes++
			for f, value := range c.HGetAll(ctx, key).Val() {
				if own := key + ":" + f; c.Exists(ctx, own).Val() == 1 && c.Get(ctx, own).Val() != value {
					p.t.Errorf("%s differs from its field", own)
				}
			}
		}
	}
	return hashes
}

func eachMode(t *testing.T, f func(t *testing.T, v redistest.Version, flags []string)) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		for name, flags := range writeModes {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				f(t, v, flags)
			})
		}
	})
}

func TestFolded(t *testing.T) {
	eachMode(t, func(t *testing.T, v redistest.Version, flags []string) {
		p, g := start(t, v, 1, append(flags, "--migrate", rule)...), newGenerator(1)
		p.runMany(g, 75_000)
		p.speak("3")
		p.runMany(g, 25_000)
		if p.compareAll() == 0 {
			t.Error("nothing was folded")
		}
	})
}

func TestWithoutRules(t *testing.T) {
	p, g := start(t, redistest.Default, 1), newGenerator(2)
	g.tagsOnly = true
	p.runMany(g, 20_000)
	p.compareAll()
}

func TestWithMemoryFull(t *testing.T) {
	eachMode(t, func(t *testing.T, v redistest.Version, flags []string) {
		p, g := start(t, v, 1, append(flags, "--migrate", rule)...), newGenerator(3)
		g.simple = true
		limit := func(bytes string) {
			for _, s := range append(p.shards[:3:3], p.plain) {
				if err := s.Client().ConfigSet(t.Context(), "maxmemory", bytes).Err(); err != nil {
					t.Fatal(err)
				}
			}
		}
		for round := range 6 {
			p.speak(fmt.Sprint(2 + round%2))
			p.runMany(g, 1000)
			limit("1")
			p.runMany(g, 300)
			p.compareAll()
			limit("0")
		}
	})
}

func TestThroughEveryPhase(t *testing.T) {
	eachMode(t, func(t *testing.T, v redistest.Version, flags []string) {
		p, g := start(t, v, 2), newGenerator(4)
		g.tagsOnly = true
		p.runMany(g, 1000)
		for i, step := range []string{"start", "rollback", "start", "verify", "cutover", "finish", "rollback"} {
			args := []string{"migrate", step, rule, "--yes"}
			if step == "start" {
				args = append(args, flags...)
			}
			if step != "cutover" {
				args = append(args, "--rate", "400") // so that commands meet the job half done
			}
			done := make(chan string, 1)
			go func() {
				stdout, stderr, code := p.proxies[i%2].Run(args...)
				if code != 0 {
					done <- stdout + stderr
				}
				close(done)
			}()
			for running := true; running; {
				select {
				case output, failed := <-done:
					if running = false; failed {
						t.Fatalf("%s: %s", step, output)
					}
				default:
					p.run(g.pipeline())
				}
			}
			p.runMany(g, 1000)
			if hashes := p.compareAll(); (hashes == 0) != (step == "rollback") {
				t.Fatalf("after %s there are %d hashes", step, hashes)
			}
		}
		t.Logf("%d commands", p.sent)
	})
}
