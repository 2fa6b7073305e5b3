package dropin

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/hashfold/hashfold/internal/redistest"
)

// scan returns the names from a whole scan, sorted. go-redis takes only cursors that fit 64 bits.
func scan(t *testing.T, addr, pattern, kind string) []string {
	t.Helper()
	it := redistest.NewClient(t, addr).ScanType(t.Context(), 0, pattern, 7, kind).Iterator()
	names := slices.Sorted(it.Vals(t.Context()))
	if err := it.Err(); err != nil {
		t.Fatal(err)
	}
	return names
}

func TestWholeKeyspace(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]string{
		"no rule":       "",
		"dual-write":    rule,
		"no-dual-write": rule + " --no-dual-write",
		"buckets":       "session:<field> --buckets 4 --no-dual-write",
		"fields":        rule + " --fields n*,[a-b]ge --no-dual-write",
		"except":        rule + " --except na?e --no-dual-write",
		"one hash":      "<field> --hash all --no-dual-write",
	} {
		t.Run(name, func(t *testing.T) {
			p := start(t)
			if flags != "" {
				p.MustRun(append([]string{"migrate", "start"}, strings.Fields(flags)...)...)
			}
			w := p.twin()
			w.same("RANDOMKEY; DBSIZE; KEYS *; SCAN 0; SCAN x; SCAN 0 COUNT 0; SCAN 0 MATCH; FLUSHDB x; SET user:7:name a; RANDOMKEY; SCAN 0")
			for i := range 20 {
				w.same(with([]string{strconv.Itoa(i)}, "MSET user:$0:name a user:$0:age 1 session:$0 s plain$0 p user:$0:a:b c; "+
					"SET user:$0:nonce n EX 1000; RPUSH user:$0:notes x; SET user:$0:n[1]* odd"))
			}
			for _, pattern := range []string{"*", "user:*", "user:1*", "user:1:*", "user:1:name", "*:n[a-o]*", "se?sion:1?", `user:2:n\[1\]\*`, "plain1", "__*", "all"} {
				w.sameSet("KEYS " + pattern)
				for _, kind := range []string{"", "string", "list"} {
					// SCAN may repeat a key.
					got, want := slices.Compact(scan(t, p.Addr, pattern, kind)), slices.Compact(scan(t, p.plain.Addr, pattern, kind))
					if diff := cmp.Diff(want, got); diff != "" {
						t.Errorf("SCAN MATCH %s TYPE %q (-want +got):\n%s", pattern, kind, diff)
					}
				}
			}
			for range 30 {
				w.oracle.Expect(":1\r\n", "EXISTS", strings.Split(w.run("RANDOMKEY"), "\r\n")[1])
			}
			var stored int64
			for _, s := range p.shards {
				stored += s.Client().DBSize(t.Context()).Val() - int64(len(s.Client().Keys(t.Context(), "__hashfold__*").Val()))
			}
			w.is(fmt.Sprintf(":%d\r\n", stored), "DBSIZE")

			w.same("SELECT 1; SET user:1:name other; KEYS *; FLUSHDB; DBSIZE; SET k v; SELECT 0; GET user:1:name; FLUSHDB ASYNC; KEYS *; GET user:1:name")
			w.same("SET user:1:name b; SELECT 1; GET k; FLUSHALL; GET k; SELECT 0; GET user:1:name; DBSIZE")
			contains(t, w.run("INFO hashfold"), fmt.Sprintf("hashfold_rules:%d\r\n", min(len(flags), 1)))
		})
	}
}

func TestConfigReachesEveryShard(t *testing.T) {
	p := start(t)
	p.twin().same("CONFIG GET appendonly; CONFIG GET nope; CONFIG SET nope 1; CONFIG SET hz x; CONFIG SET hz 17; CONFIG GET hz")
	for _, s := range p.shards {
		dial(t, s.Addr).is(array("hz", "17"), "CONFIG GET hz")
	}
}

func TestCommandsOverSeveralShards(t *testing.T) {
	check := func(_ *testing.T, p *pool) {
		w, keys := p.twin(), append(p.spread("user:", ":s"), "none", "user:0:text")
		w.same(with(keys, "SADD $0 a b c d; SADD $1 b c d e; SADD $2 c d f; SET $4 x; EXISTS $0 $1 $2 $3 $0 $4; TOUCH $0 $2 $3"))
		for range 2 {
			for _, name := range []string{"SUNION", "SINTER", "SDIFF"} {
				for _, operands := range []string{"$0 $1", "$0 $1 $2", "$2 $0 $1", "$0 $1 $0", "$3 $0 $1", "$0 $3 $1", "$0 $1 $2 $4", "$3 $1 $2 $4"} {
					w.sameSet(with(keys, name+" "+operands))
				}
			}
			w.same(with(keys, "SINTERCARD 3 $0 $1 $2; SINTERCARD 2 $0 $1 LIMIT 2; SINTERCARD 2 $0 $1 LIMIT 0; SINTERCARD 2 $0 $1 LIMIT -1; "+
				"SINTERCARD 3 $0 $1; SINTERCARD 1 $0 $1; SINTERCARD 0 $0; SINTERCARD 3 $1 $2 $4"))
			w.run("HELLO 3")
			w.oracle.run("HELLO 3")
		}
		w.same(with(keys, "MGET $0 $4 $3; DEL $0 $1 $0 $3; UNLINK $2 $4"))
	}
	t.Parallel()
	t.Run("no rule", func(t *testing.T) { check(t, start(t)) })
	t.Run("rule", func(t *testing.T) { check(t, start(t, "--migrate", rule, "--no-dual-write")) })
}

func TestSortPatterns(t *testing.T) {
	w := start(t, "--pin", "app:", "--migrate", rule).twin()
	w.same("RPUSH {t}ids 1 2; MSET {t}w1 9 {t}w2 3; SORT {t}ids BY {t}w* GET # GET {t}w*; SORT {t}ids BY nosort; SORT {t}ids DESC STORE {t}out")
	w.same("RPUSH app:ids 1 2; HSET app:1 w 9; HSET app:2 w 3; SORT_RO app:ids BY app:*->w")
	w.fails("SORT {t}ids BY w*", "other shards")
	w.fails("SORT {t}ids GET user:*:name", rule)
	w.fails("SORT {t}ids GET user:*->name", rule)
}

func TestWithOneBackendNothingSpans(t *testing.T) {
	t.Parallel()
	alone(t, redistest.Default).twin().same("MSETNX w1 9 w2 3; RPUSH ids 1 2; SORT ids BY w* STORE out; RENAME out a; WATCH a b; MULTI; DEL a; SET c 1; DBSIZE; EXEC")
}

func TestHashNamesOpenAtCutover(t *testing.T) {
	check := func(t *testing.T, flags ...string) {
		p := start(t)
		p.MustRun(append([]string{"migrate", "start", rule}, flags...)...)
		c := p.dial()
		c.is(ok, "MSET user:1:name ann user:1:age 30")
		c.is(bulk("ann"), "HGET user:1 name")
		p.cutOver()

		c.is(":1\r\n", "HSET user:1 name bob city rome")
		c.is(array("bob", "rome"), "MGET user:1:name user:1:city")
		c.is(":31\r\n", "INCR user:1:age")
		c.is(":33\r\n", "HINCRBY user:1 age 2")
		c.is(bulk("33"), "GET user:1:age")
		c.is(":1\r\n", "HDEL user:1 city")
		c.is(":1\r\n", "DEL user:1:city user:1:age")
		c.is(array("name", "bob"), "HGETALL user:1")
		equal(t, strings.Join(scan(t, p.Addr, "", "hash"), " "), "user:1")
		c.is(array("user:1:name"), "KEYS *")

		// A key with an expiry may stay under its own name, where its field still finds it.
		c.is(ok, "SET user:1:token t EX 1000")
		c.is(bulk("t"), "HGET user:1 token")
		c.is(":1\r\n", "HDEL user:1 token")
		c.is(null, "GET user:1:token")
		c.fails("EXPIRE user:1 10", "cannot be mirrored")

		for watched, write := range map[string]string{"user:1:name": "HSET user:1 name eve", "user:1": "SET user:1:name eva", "user:1:new": "HSET user:1 new 1"} {
			c.is(ok, "WATCH "+watched)
			p.dial().run(write)
			equal(t, c.transact("PING"), nullArray)
		}
		c.is(":1\r\n", "DEL user:1")
		c.is("*0\r\n", "KEYS *")
	}
	t.Parallel()
	t.Run("dual-write", func(t *testing.T) { check(t) })
	t.Run("no-dual-write", func(t *testing.T) { check(t, "--no-dual-write") })
}

func TestHashNamesAreClosedBeforeCutover(t *testing.T) {
	p := start(t, "--migrate", rule, "--no-dual-write")
	w := p.twin()
	w.same("SET user:1:name ann; EXISTS user:1; TYPE user:1; GET user:1; DEL user:1; HDEL user:1 name; EXPIRE user:1 1; DUMP user:1; GET user:1:name")
	for _, line := range []string{"SET user:1 x", "HSET user:1 name bob", "RENAME user:1:name user:1", "EVAL return 1 user:1"} {
		w.fails(line, "user:1", "before cutover")
	}
	w.same("GET user:1:name; KEYS *")
}
