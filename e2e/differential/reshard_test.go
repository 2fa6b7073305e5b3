package differential

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
	"github.com/hashfold/hashfold/internal/reshard"
)

// startTwemproxyPool returns a pool of two shards, and a spare server.
func startTwemproxyPool(t *testing.T, settings []string, flags ...string) (p *pair, spare *redistest.Server) {
	servers := redistest.StartN(t, 4)
	p = &pair{t: t, shards: servers[:2], plain: servers[2], oracle: redistest.Dial(t, servers[2].Addr)}
	text := fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  hash_tag: '{}'\n  %s\n  servers:\n",
		redistest.FreeAddr(t), strings.Join(settings, "\n  "))
	for i, s := range p.shards {
		text += fmt.Sprintf("    - %s:%d s%d\n", s.Addr, i+1, i)
	}
	path := filepath.Join(t.TempDir(), "nutcracker.yml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		proxy := redistest.StartProxy(t, append(flags, "--config", path)...)
		p.proxies, p.conns = append(p.proxies, proxy), append(p.conns, redistest.Dial(t, proxy.Addr))
	}
	return p, servers[3]
}

// beginMove starts a move that all but stands still, and returns its job.
func (p *pair) beginMove(args ...string) string {
	p.t.Helper()
	var r reshard.Response
	if err := json.Unmarshal([]byte(p.proxies[0].MustRun(append(args, "--rate", "1", "--detach", "--yes", "--json")...)), &r); err != nil {
		p.t.Fatal(err)
	}
	return fmt.Sprint(r.Job)
}

// compareListings checks the commands that see every key.
func (p *pair) compareListings() {
	p.t.Helper()
	ctx, c := p.t.Context(), p.proxies[1].Client()
	want := slices.Sorted(slices.Values(p.plain.Client().Keys(ctx, "*").Val()))
	if got := slices.Sorted(slices.Values(c.Keys(ctx, "*").Val())); !slices.Equal(got, want) {
		p.t.Fatalf("KEYS lists %q, want %q", got, want)
	}
	if got := slices.Compact(slices.Sorted(c.Scan(ctx, 0, "", 7).Iterator().Vals(ctx))); !slices.Equal(got, want) {
		p.t.Fatalf("SCAN lists %q, want %q", got, want)
	}
	if got := c.RandomKey(ctx).Val(); len(want) > 0 && !slices.Contains(want, got) {
		p.t.Fatalf("RANDOMKEY gave %q", got)
	}
}

// others are commands on the types and databases that the generator leaves out.
func others(g *generator, databases bool) (commands [][]string) {
	patterns := []string{
		"XADD @s MAXLEN 5 0-* f v", "XGROUP CREATE @s g 0 MKSTREAM", "XREADGROUP GROUP g c COUNT 1 STREAMS @s >",
		"XPENDING @s g", "XAUTOCLAIM @s g d 0 0 COUNT 1", "XACK @s g 0-1 0-2", "XRANGE @s - +", "RENAME @s @t", "COPY @t @s REPLACE", "DEL @s",
		"RPUSH @l a b", "RPUSH @l c;BLMOVE @l @m LEFT LEFT 1", "LRANGE @m 0 -1", "RPUSH @m d;BRPOP @l @m 1",
		"WATCH @l @m;MULTI;RPUSH @l e;LLEN @m;EXEC", "WATCH @l;RPUSH @l f;MULTI;LLEN @m;EXEC",
	}
	if databases {
		patterns = append(patterns, "MOVE @l 1", "COPY @m @l DB 1", "SELECT 1;LRANGE @l 0 -1;SELECT 0", "SELECT 1;MOVE @l 0;SELECT 0",
			"MULTI;SELECT 1;RPUSH @l g;SELECT 0;EXEC")
	}
	for range 40 {
		for command := range strings.SplitSeq(strings.ReplaceAll(g.pick(patterns), "@", fmt.Sprintf("{%d}", g.IntN(users))), ";") {
			commands = append(commands, strings.Fields(command))
		}
	}
	return commands
}

func TestThroughResharding(t *testing.T) {
	for name, c := range map[string]struct {
		settings, flags []string
		databases       bool
	}{
		"ketama": {settings: []string{"distribution: ketama", "hash: md5"}, databases: true},
		"modula": {settings: []string{"distribution: modula", "redis_db: 3"}, flags: []string{"--migrate", rule}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, spare := startTwemproxyPool(t, c.settings, c.flags...)
			g := newGenerator(5)
			g.tagsOnly = true
			some := func() {
				t.Helper()
				p.run(g.pipeline())
				p.run(others(g, c.databases))
				p.compareListings()
			}
			for range 10 {
				some()
			}
			for _, cancel := range []bool{true, false} {
				id := p.beginMove("shard", "add", "new="+spare.Addr)
				if some(); cancel {
					p.proxies[1].MustRun("job", "cancel", id, "--detach")
					some()
				}
				p.proxies[0].Run("job", "resume", id, "--rate", "0") // the clients may have left it nothing to do
				some()
				if _, errOut, code := p.proxies[0].Run("job", "wait", id); (code != 0) != cancel {
					t.Fatalf("exit status %d: %s", code, errOut)
				}
			}
			some()
			p.compareAll()
		})
	}
}
