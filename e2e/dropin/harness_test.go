// Package dropin checks what applications expect of Redis, through real proxies on three shards.
package dropin

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
)

const (
	rule = "user:<id>:<field>"

	ok, queued, pong = "+OK\r\n", "+QUEUED\r\n", "+PONG\r\n"
	null, nullArray  = "$-1\r\n", "*-1\r\n"
)

var bulk, array = redistest.Bulk, redistest.Encode

type pool struct {
	*redistest.Proxy
	t       *testing.T
	version redistest.Version
	shards  []*redistest.Server
	plain   *redistest.Server // started when first needed
}

// start runs a proxy with the given flags. Each test has its own, so all run in parallel.
func start(t *testing.T, flags ...string) *pool {
	t.Parallel()
	return startOn(t, redistest.Default, flags...)
}

func startOn(t *testing.T, v redistest.Version, flags ...string) *pool {
	p := &pool{t: t, version: v, shards: redistest.StartN(t, 3, redistest.WithVersion(v))}
	p.Proxy = p.another(flags...)
	return p
}

// alone runs a proxy on one shard.
func alone(t *testing.T, v redistest.Version, opts ...redistest.Option) *pool {
	p := &pool{t: t, version: v, shards: redistest.StartN(t, 1, append(opts, redistest.WithVersion(v))...)}
	p.Proxy = p.another()
	return p
}

func (p *pool) another(flags ...string) *redistest.Proxy {
	return redistest.StartProxy(p.t, append(redistest.BackendArgs(p.shards...), flags...)...)
}

// eachMode runs f on a pool in each of the states in which a rule treats writes differently.
func eachMode(t *testing.T, f func(*testing.T, *pool)) {
	t.Parallel()
	t.Run("dual-write", func(t *testing.T) { f(t, start(t, "--migrate", rule)) })
	t.Run("no-dual-write", func(t *testing.T) { f(t, start(t, "--migrate", rule, "--no-dual-write")) })
	t.Run("cutover", func(t *testing.T) {
		p := start(t)
		p.MustRun("migrate", "start", rule)
		p.cutOver()
		f(t, p)
	})
}

var writeModes = map[string][]string{"dual-write": nil, "no-dual-write": {"--no-dual-write"}}

// open starts the rule, and takes it to cutover.
func (p *pool) open(flags ...string) {
	p.MustRun(append([]string{"migrate", "start", rule, "--yes"}, flags...)...)
	p.cutOver()
}

func (p *pool) cutOver() {
	p.MustRun("migrate", "verify", rule)
	p.MustRun("migrate", "cutover", rule, "--yes")
}

// spread returns a key for each shard, in their order, by seeing where the proxy puts a list.
func (p *pool) spread(prefix, suffix string) []string {
	keys, c := make([]string, len(p.shards)), p.dial()
	defer c.Close()
	for i := 0; slices.Contains(keys, ""); i++ {
		key := prefix + strconv.Itoa(i) + suffix
		c.Expect(":1\r\n", "RPUSH", key, "x")
		for shard := range keys {
			if p.stored(shard, key) && keys[shard] == "" {
				keys[shard] = key
			}
		}
		c.Expect(":1\r\n", "DEL", key)
	}
	return keys
}

func (p *pool) stored(shard int, key string) bool {
	return p.shards[shard].Client().Exists(p.t.Context(), key).Val() == 1
}

// awaitBlocked waits until the shards have so many blocked connections.
func (p *pool) awaitBlocked(want int) {
	p.t.Helper()
	redistest.Eventually(p.t, strconv.Itoa(want)+" blocked connections", func() bool {
		n := 0
		for _, s := range p.shards {
			n += strings.Count(s.Client().ClientList(p.t.Context()).Val(), " flags=b ")
		}
		return n == want
	})
}

// conn takes a command as a line of words, where that is easier to read.
type conn struct {
	*redistest.Conn
	t *testing.T
}

func dial(t *testing.T, addr string) conn { return conn{redistest.Dial(t, addr), t} }

func (p *pool) dial() conn { return dial(p.t, p.Addr) }

func (c conn) run(line string) string { return c.Do(strings.Fields(line)...) }

func (c conn) is(want, line string) {
	c.t.Helper()
	c.Expect(want, strings.Fields(line)...)
}

// next checks the replies or messages that come next.
func (c conn) next(want ...string) {
	c.t.Helper()
	for _, w := range want {
		if got := c.Read(); got != w {
			c.t.Fatalf("got %q, want %q", got, w)
		}
	}
}

// fails checks that a command gets an error with each of the parts.
func (c conn) fails(line string, parts ...string) {
	c.t.Helper()
	contains(c.t, "^"+c.run(line), append(parts, "^-")...)
}

// transact sends MULTI, the commands and EXEC, and returns EXEC's reply.
func (c conn) transact(lines ...string) string {
	c.t.Helper()
	c.is(ok, "MULTI")
	for _, line := range lines {
		c.is(queued, line)
	}
	return c.Do("EXEC")
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q lacks %q", text, part)
		}
	}
}

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

// twin gives the proxy and one plain Redis the same commands.
type twin struct {
	conn
	oracle conn
}

func (p *pool) twin() twin {
	if p.plain == nil {
		p.plain = redistest.Start(p.t, redistest.WithVersion(p.version))
	}
	return twin{p.dial(), dial(p.t, p.plain.Addr)}
}

// same runs commands that are parted by semicolons.
func (w twin) same(lines string) {
	w.t.Helper()
	for line := range strings.SplitSeq(lines, ";") {
		w.sameArgs(strings.Fields(line)...)
	}
}

func (w twin) sameArgs(args ...string) {
	w.t.Helper()
	if got, want := w.Do(args...), w.oracle.Do(args...); got != want {
		w.t.Errorf("%q: got %q, want %q", args, got, want)
	}
}

// sameSet is same for replies in any order.
func (w twin) sameSet(lines string) {
	w.t.Helper()
	sorted := func(reply string) string {
		return strings.Join(slices.Sorted(strings.SplitSeq(reply, "\r\n")), " ")
	}
	for line := range strings.SplitSeq(lines, ";") {
		if got, want := sorted(w.run(line)), sorted(w.oracle.run(line)); got != want {
			w.t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

// sameBytes sends raw input, and compares so many replies.
func (w twin) sameBytes(raw string, replies int) {
	w.t.Helper()
	w.Write(raw)
	w.oracle.Write(raw)
	for range replies {
		if got, want := w.Read(), w.oracle.Read(); got != want {
			w.t.Errorf("%.60q: got %q, want %q", raw, got, want)
		}
	}
}

// with writes keys into lines, in place of $0, $1 and so on.
func with(keys []string, lines string) string {
	for i, key := range keys {
		lines = strings.ReplaceAll(lines, "$"+strconv.Itoa(i), key)
	}
	return lines
}
