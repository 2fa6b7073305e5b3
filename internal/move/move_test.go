package move

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/operator"
	"github.com/hashfold/hashfold/internal/redistest"
)

const farOff = 4102444800123 // in 2100

// fillTypes makes a key of each type with n items, and returns the commands that read them.
func fillTypes(c *redistest.Conn, prefix string, n int) [][]string {
	lua(c, `local p = '%s'
for i = 1, %d do
  local item = 'item\0\255' .. i .. string.rep('x', 40)
  redis.call('APPEND', p .. 'string', item)
  redis.call('RPUSH', p .. 'list', item)
  redis.call('SADD', p .. 'set', item)
  redis.call('ZADD', p .. 'zset', i == 1 and '-inf' or i / 7, item)
  redis.call('HSET', p .. 'hash', item, i)
  redis.call('XADD', p .. 'stream', i .. '-1', 'f', item)
end
redis.call('XGROUP', 'CREATE', p .. 'stream', 'g', 0)
redis.pcall('HPEXPIREAT', p .. 'hash', '%d', 'FIELDS', 1, 'item\0\255' .. 1 .. string.rep('x', 40))`, prefix, n, farOff)
	c.Do("XREADGROUP", "GROUP", "g", "me", "COUNT", "2", "STREAMS", prefix+"stream", ">")
	c.Expect(":1\r\n", "PEXPIREAT", prefix+"list", strconv.Itoa(farOff))
	return [][]string{
		{"GET", prefix + "string"},
		{"LRANGE", prefix + "list", "0", "-1"},
		{"SORT", prefix + "set", "ALPHA"},
		{"ZRANGE", prefix + "zset", "0", "-1", "WITHSCORES"},
		{"HGETALL", prefix + "hash"},
		{"HPEXPIRETIME", prefix + "hash", "FIELDS", "1", "item\x00\xff1" + strings.Repeat("x", 40)},
		{"XRANGE", prefix + "stream", "-", "+"},
		{"XPENDING", prefix + "stream", "g"},
		{"PEXPIRETIME", prefix + "list"},
		{"TTL", prefix + "set"},
	}
}

func readAll(c *redistest.Conn, reads [][]string) (replies []string) {
	for _, read := range reads {
		reply := c.Do(read...)
		if read[0] == "HGETALL" || read[0] == "SORT" { // in no set order
			reply = strings.Join(slices.Sorted(strings.Lines(reply)), "")
		}
		replies = append(replies, reply)
	}
	return replies
}

func TestEveryTypeSizeAndDatabase(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		g := newRig(t, redistest.WithVersion(v))
		reads := slices.Concat(fillTypes(g.source, "small:", 5), fillTypes(g.source, "big:", 9000), fillTypes(g.source, "asked:", 9000),
			[][]string{{"GET", ""}, {"PEXPIRETIME", "far"}, {"SELECT", "7"}})
		g.source.Expect("+OK\r\n", "SET", "", "the empty name")
		g.source.Expect("+OK\r\n", "SET", "far", "1", "PXAT", "4611686018427387905")
		g.source.Expect("+OK\r\n", "SELECT", "7")
		reads = append(append(reads, fillTypes(g.source, "seven:", 5)...), []string{"SELECT", "0"})
		g.source.Expect("+OK\r\n", "SELECT", "0")
		want := readAll(g.source, reads)

		g.begin()
		var rivals errgroup.Group
		for range 3 {
			m, _ := g.proxy()
			rivals.Go(func() error {
				return bring(m, "asked:string", "asked:list", "asked:set", "asked:zset", "asked:hash", "asked:stream", "absent")
			})
		}
		check(t, rivals.Wait())
		g.source.Expect("*0\r\n", "KEYS", "asked:*")
		g.runJob()
		if s := g.awaitJob(); s.Counts[Moved] != 20 {
			t.Errorf("the job moved %d keys, want 20", s.Counts[Moved])
		}
		for i, got := range readAll(g.target, reads) {
			if got != want[i] {
				t.Errorf("%q gives %.80q, want %.80q", reads[i], got, want[i])
			}
		}
		for _, key := range []string{"small:list", "big:list"} {
			left := must(g.new.Client().PTTL(t.Context(), key).Result())
			if off := time.Until(time.UnixMilli(farOff)) - left; off.Abs() > time.Minute {
				t.Errorf("the expiry of %s is off by %v", key, off)
			}
		}
		g.source.Expect("*0\r\n", "KEYS", "[^_]*")
		g.target.Expect("*0\r\n", "KEYS", copyPrefix+"*")
		g.target.Expect(":0\r\n", "EXISTS", keyspace.Tickets)
		stats := must(job.ReadInfo(t.Context(), g.new.Client(), "commandstats"))
		if renames := stats.Part("cmdstat_rename", "calls"); renames != "11" {
			t.Errorf("%s keys were copied in pieces, want ten big ones and the one with the far expiry", renames)
		}
	})
}

func TestExpiringKeysNeverBecomeLasting(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		g := newRig(t, redistest.WithVersion(v))
		g.begin()
		keys := make([]string, 100)
		for round := range 30 {
			for i := range keys {
				keys[i] = fmt.Sprint("k", round, ":", i)
			}
			lua(g.source, `for i = 0, 99 do redis.call('SET', 'k%d:' .. i, 1, 'PX', 1 + i %% 5) end`, round)
			check(t, bring(g.Mover, keys...))
		}
		redistest.Eventually(t, "every key to expire", func() bool { return g.target.Do("KEYS", "k*") == "*0\r\n" })
	})
}

// One mover stalls with the value in hand, having claimed its ticket before or
// after another mover restored the key. A client then deletes the key.
func TestStalledMoverCannotRevive(t *testing.T) {
	for _, late := range []bool{false, true} {
		t.Run(fmt.Sprint("late=", late), func(t *testing.T) {
			g := newRig(t)
			g.source.Expect("+OK\r\n", "SET", "k", "old")
			g.begin()
			ctx, stalled := t.Context(), g.stalledRoute()
			if late {
				g.target.Expect("+OK\r\n", "SET", "k", "old")
			}
			parcels := must(stalled.claim(ctx, []string{"k"}, &haul{}))
			must(stalled.dump(ctx, parcels, &haul{}))
			if late {
				g.source.Expect(":1\r\n", "DEL", "k")
			}
			check(t, bring(g.Mover, "k"))
			g.target.Expect(":1\r\n", "DEL", "k")

			must(stalled.claim(ctx, []string{"k"}, &haul{})) // a newer ticket must not help
			if lacking := must(stalled.deliver(ctx, parcels, &haul{})); len(lacking) != 1 {
				t.Errorf("the stalled mover was not sent back: %v", lacking)
			}
			g.target.Expect(":0\r\n", "EXISTS", "k")
		})
	}
}

func TestStalledCopyCannotRevive(t *testing.T) {
	g := newRig(t)
	g.source.Expect("+OK\r\n", "SET", "k", strings.Repeat("x", 2*callBytes))
	g.begin()
	ctx, stalled := t.Context(), g.stalledRoute()
	p := must(stalled.claim(ctx, []string{"k"}, &haul{}))[0]
	keys := []string{keyspace.Tickets, copyPrefix + "stalled", "k"}
	check(t, stalled.copyPieces(ctx, p, keys, shapes["string"]))
	check(t, bring(g.Mover, "k"))
	g.target.Expect(":1\r\n", "DEL", "k")
	if outcome := must(adoptScript.Run(ctx, stalled.to.client, keys, p.ticket, 0, "STRLEN", 2*callBytes).Text()); outcome != "void" {
		t.Errorf("the stalled copy's outcome is %s", outcome)
	}
	g.runJob()
	g.awaitJob()
	g.target.Expect(":0\r\n", "EXISTS", "k", keys[1])
}

func TestDamagedCopyIsNotUsed(t *testing.T) {
	g := newRig(t)
	value := strings.Repeat("x", 2*callBytes)
	g.source.Expect("+OK\r\n", "SET", "k", value)
	g.begin()
	stalled := g.stalledRoute()
	p := must(stalled.claim(t.Context(), []string{"k"}, &haul{}))[0]
	check(t, stalled.copyPieces(t.Context(), p, []string{keyspace.Tickets, copyName("k"), "k"}, shapes["string"]))
	g.target.Expect(":1\r\n", "DEL", copyName("k")) // as eviction would
	check(t, bring(g.Mover, "k"))
	if g.target.Do("GET", "k") != redistest.Bulk(value) {
		t.Error("the value did not arrive whole")
	}
}

func TestFullTarget(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		g := newRig(t, redistest.WithVersion(v))
		lua(g.source, `for i = 1, 200 do redis.call('SET', 'k' .. i, i) end`)
		g.source.Expect("+OK\r\n", "SET", "big", strings.Repeat("x", 2*callBytes))
		g.begin()
		g.target.Expect("+OK\r\n", "CONFIG", "SET", "maxmemory", "1")
		g.runJob()
		redistest.Eventually(t, "the job to wait", func() bool {
			return strings.Contains(must(g.runner.Status(t.Context(), g.id)).Reason, "shard new: low on memory")
		})
		check(t, bring(g.Mover, "k1", "k2", "big"))
		g.target.Expect(redistest.Bulk("1"), "GET", "k1")
		g.target.Expect(":2\r\n", "DEL", "k2", "big")
		g.target.Expect("+OK\r\n", "CONFIG", "SET", "maxmemory", "0")
		g.awaitJob()
		if keys := must(g.new.Client().Keys(t.Context(), "k*").Result()); len(keys) != 199 {
			t.Errorf("%d keys arrived, want 199", len(keys))
		}
	})
}

func TestPinnedKeysComeTogether(t *testing.T) {
	g := newRig(t)
	g.source.Expect("+OK\r\n", "MSET", "q[1]:a", "1", "q[1]:b", "2", "other", "3")
	g.begin("q[1]:")
	check(t, bring(g.Mover, "q[1]:declared"))
	g.target.Expect(":2\r\n", "EXISTS", "q[1]:a", "q[1]:b", "other")
}

func TestDeadTargetLosesNothing(t *testing.T) {
	g := newRig(t)
	g.source.Expect("+OK\r\n", "SET", "k", "v")
	g.begin()
	g.new.Kill()
	if err := bring(g.Mover, "k"); err == nil || !strings.Contains(err.Error(), "shard new") {
		t.Errorf("Bring gave %v", err)
	}
	g.source.Expect(redistest.Bulk("v"), "GET", "k")
}

func TestSourceWaitsForTheTargetsReplica(t *testing.T) {
	group := redistest.StartSentinel(t)
	g := rigOn(t, redistest.Start(t), group.Master)
	g.source.Expect("+OK\r\n", "SET", "k", "v")
	g.beginAt("sentinel://" + strings.Join(redistest.Addrs(group.Sentinels), ",") + "/" + group.Name)
	group.Replica.Freeze()
	brought := make(chan error, 1)
	go func() { brought <- bring(g.Mover, "k") }()
	redistest.Eventually(t, "a WAIT", func() bool { return strings.Contains(g.target.Do("INFO", "commandstats"), "cmdstat_wait") })
	group.Replica.Thaw()
	check(t, <-brought)
	if got := group.Replica.Client().Get(t.Context(), "k").Val(); got != "v" {
		t.Errorf("the replica has %q", got)
	}
}

func TestRuleMovesKeysToTheirHash(t *testing.T) {
	g := newRig(t)
	lua(g.source, `for i = 1, 300 do redis.call('MSET', 'user:' .. i .. ':a', i, 'user:' .. i .. ':b', i) end`)
	spread := layoutOf("old")
	spread.Routing = must(spread.Routing.Add(layoutOf("new").Routing.Shards[0]))
	folded := spread
	folded.Rules = []dualwrite.Rule{{Template: "user:<id>:<field>", Phase: dualwrite.Moving}}
	g.runJob()
	for _, next := range []control.Layout{spread, folded} {
		survey := must(g.Check(t.Context(), next))
		must(g.pool.Change(t.Context(), func(rec *control.Record) error {
			rec.Shards = []control.Shard{{Name: "old", Addr: g.old.Addr}, {Name: "new", Addr: g.new.Addr}}
			g.id = job.Add(rec, "move", 0, Stage())
			return Begin(rec, next)
		}))
		if moved := g.awaitJob().Counts[Moved]; survey.Keys != 600 || survey.Moving != moved || moved == 0 {
			t.Errorf("moved %d keys after the survey %+v", moved, survey)
		}
	}
	for i := 1; i <= 300; i++ {
		home := []*redistest.Conn{g.source, g.target}[g.pool.Current().Place(fmt.Append(nil, "user:", i))]
		home.Expect(":2\r\n", "EXISTS", fmt.Sprint("user:", i, ":a"), fmt.Sprint("user:", i, ":b"))
	}
}

func TestCheckTriesPayloadsBothWays(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		g := rigOn(t, redistest.Start(t), redistest.Start(t, redistest.WithVersion(v)))
		loads := func(from, to *redis.Client) bool {
			from.Set(t.Context(), "k", 1, 0)
			return to.RestoreReplace(t.Context(), "k", 0, from.Dump(t.Context(), "k").Val()).Err() == nil
		}
		_, err := g.CheckPlan(t.Context(), Plan{Next: layoutOf("new"), Joining: map[string]*redis.Client{"new": g.new.Client()}})
		if want := loads(g.old.Client(), g.new.Client()) && loads(g.new.Client(), g.old.Client()); want != (err == nil) ||
			!want && !strings.Contains(err.Error(), "another version") {
			t.Errorf("compatible: %v, but the check gave %v", want, err)
		}
	})
}

func TestCheckNamesADeniedCommand(t *testing.T) {
	g := newRig(t)
	g.target.Expect("+OK\r\n", "ACL", "SETUSER", "default", "-dump")
	_, err := g.CheckPlan(t.Context(), Plan{Next: layoutOf("new"), Joining: map[string]*redis.Client{"new": g.new.Client()}})
	if err == nil || !strings.Contains(err.Error(), "shard new cannot DUMP") {
		t.Errorf("the check gave %v", err)
	}
}

// serverSeconds returns the processor time that both servers have used.
func (g *rig) serverSeconds() (total float64) {
	for _, s := range []*redistest.Server{g.old, g.new} {
		info := must(job.ReadInfo(g.t.Context(), s.Client(), "cpu"))
		total += must(strconv.ParseFloat(info["used_cpu_user"], 64)) + must(strconv.ParseFloat(info["used_cpu_sys"], 64))
	}
	return total
}

// BenchmarkMove moves a shard's keys with a job, and with a bare pipelined loop.
func BenchmarkMove(b *testing.B) {
	const keys = 200000
	run := func(name string, move func(*rig)) {
		b.Run(name, func(b *testing.B) {
			var spent float64
			for b.Loop() {
				b.StopTimer()
				g := newRig(b)
				lua(g.source, `for i = 1, %d do redis.call('SET', 'key:' .. i, '%x') end`, keys, rand.Uint64())
				g.begin()
				spent -= g.serverSeconds()
				b.StartTimer()
				move(g)
				spent += g.serverSeconds()
			}
			b.ReportMetric(spent*1e6/float64(keys*b.N), "server-µs/key")
			b.ReportMetric(float64(keys*b.N)/b.Elapsed().Seconds(), "keys/s")
		})
	}
	run("job", func(g *rig) {
		g.runJob()
		g.awaitJob()
	})
	run("bare", func(g *rig) {
		ctx, from, to := b.Context(), g.old.Client(), g.new.Client()
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			var names []string
			var err error
			names, cursor, err = from.Scan(ctx, cursor, "key:*", 500).Result()
			reads, writes := from.Pipeline(), to.Pipeline()
			for _, name := range names {
				reads.Dump(ctx, name)
			}
			for i, dump := range must(reads.Exec(ctx)) {
				writes.Restore(ctx, names[i], 0, dump.(*redis.StringCmd).Val())
			}
			if must(writes.Exec(ctx)); len(names) > 0 {
				check(b, errors.Join(err, from.Del(ctx, names...).Err()))
			}
		}
	})
}

func TestCheckShowsItsProgress(t *testing.T) {
	g := newRig(t)
	lua(g.source, `for db = 0, 1 do redis.call('SELECT', db) for i = 1, 1500 do redis.call('SET', i, i) end end`)
	mux, scan := new(operator.Mux), job.Scan{Token: "t"}
	g.runner.Handle(mux)
	ctx, done := g.runner.Meter(t.Context(), scan, 0)
	defer done()
	must(g.Check(ctx, layoutOf("old")))
	if s := must(operator.Call[job.Status](t.Context(), mux, job.VerbScan, scan)); s.Seen < 3000 || s.Seen != s.Total {
		t.Errorf("the scan saw %d of %d keys", s.Seen, s.Total)
	}
}
