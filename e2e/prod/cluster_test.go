package prod

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/redistest"
	"github.com/hashfold/hashfold/router"
)

var bulk = redistest.Bulk

// owner returns the position of the master that has a tag's slot at the start.
func owner(c *redistest.Cluster, tag string) int {
	return ((router.Slot([]byte(tag))+1)*len(c.Masters) - 1) / router.SlotCount
}

// migrate moves a tag's slot as redis-cli does, but slowly, so that the load meets every state.
func migrate(t *testing.T, c *redistest.Cluster, tag string, from, to *redistest.Server) {
	t.Helper()
	ctx, slot := t.Context(), router.Slot([]byte(tag))
	setSlot := func(on *redistest.Server, state string, node *redistest.Server) {
		must(t, on.Client().Do(ctx, "CLUSTER", "SETSLOT", slot, state, node.NodeID()).Err())
		time.Sleep(20 * time.Millisecond)
	}
	setSlot(to, "IMPORTING", from)
	setSlot(from, "MIGRATING", to)
	for {
		keys, err := from.Client().ClusterGetKeysInSlot(ctx, slot, 1).Result()
		if must(t, err); len(keys) == 0 {
			break
		}
		must(t, from.Client().Migrate(ctx, "127.0.0.1", to.Port(), keys[0], 0, redistest.Timeout).Err())
		time.Sleep(10 * time.Millisecond)
	}
	setSlot(to, "NODE", to)
	for _, m := range c.Masters {
		setSlot(m, "NODE", to)
	}
}

// singles has one key in each command, so it is served throughout a migration.
func singles(key string) func(int) []step {
	return func(round int) (steps []step) {
		for i := range 5 {
			steps = append(steps, expect(number(5*(round-1)+i+1), "INCR", key+":n"))
		}
		return append(steps, expect(ok, "SET", key+":brief", "x"), expect(bulk("x"), "GETDEL", key+":brief"), expect(number(0), "EXISTS", key+":brief"))
	}
}

// severals mixes commands on several keys with others on the same keys, which must not overtake them.
func severals(key string) func(int) []step {
	a, b, far := key+":a", key+":b", "far:"+strings.NewReplacer("{", "", "}", "").Replace(key)
	return func(round int) []step {
		n, next := strconv.Itoa(round), strconv.Itoa(round+1)
		return []step{
			expect(ok, "MSET", a, n, far, n, b, n),
			expect(number(round+1), "INCR", a),
			expect(array(bulk(next), bulk(n), bulk(n)), "MGET", a, far, b),
			expect(number(2), "DEL", far, b),
			expect(number(1), "INCR", b),
			expect(ok, "SET", a, "x"),
			expect(number(2), "APPEND", a, "y"),
		}
	}
}

func atomics(key string) func(int) []step {
	a, b := key+":a", key+":b"
	return func(round int) []step {
		return []step{
			expect(ok, "MULTI"), expect("+QUEUED\r\n", "INCR", a), expect("+QUEUED\r\n", "INCR", b),
			expect(array(number(3*round-2), number(2*round-1)), "EXEC"),
			expect(array(number(3*round-1), number(2*round)), "EVAL", "return {redis.call('INCR', KEYS[1]), redis.call('INCR', KEYS[2])}", "2", a, b),
			expect(number(3*round), "INCR", a),
		}
	}
}

// mixedLoad uses keys that start with prefix, and takes no error.
func mixedLoad(t *testing.T, p *redistest.Proxy, prefix string) *load {
	l := newLoad(t)
	for i, pipeline := range []func(string) func(int) []step{singles, severals, atomics} {
		// Under a rule the last segment is the field.
		l.add(p.Addr, renamed(pipeline(prefix), prefix+":", fmt.Sprint(prefix, ":", i)), exactly)
	}
	l.advance()
	return l
}

func renamed(pipeline func(int) []step, from, to string) func(int) []step {
	return func(round int) []step {
		steps := pipeline(round)
		for _, s := range steps {
			for i := range s.args {
				s.args[i] = strings.Replace(s.args[i], from, to, 1)
			}
		}
		return steps
	}
}

func shardChannels(t *testing.T, c *redistest.Cluster) bool {
	return c.Masters[0].Client().Do(t.Context(), "PUBSUB", "SHARDCHANNELS").Err() == nil
}

func TestClusterSlotMigration(t *testing.T) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		ctx, c := t.Context(), redistest.StartCluster(t, 3, 0, redistest.WithVersion(v))
		p := redistest.StartProxy(t, "--backend", c.Masters[0].Addr)
		var want []string
		for i := range 200 {
			want = append(want, fmt.Sprint("spread:", i))
			must(t, p.Client().Set(ctx, want[i], i, 0).Err())
		}
		slices.Sort(want)
		redistest.Dial(t, p.Addr).Expect(number(len(want)), "DBSIZE")

		here, there := c.Masters[owner(c, "t")], c.Masters[(owner(c, "t")+1)%3]
		subscriber, sharded, blocked := redistest.Dial(t, p.Addr), redistest.Dial(t, p.Addr), redistest.Dial(t, p.Addr)
		subscriber.Do("SUBSCRIBE", "news")
		if shardChannels(t, c) {
			contains(t, sharded.Do("SSUBSCRIBE", "{t}news"), "ssubscribe")
		}
		l := mixedLoad(t, p, "{t}")
		for range 2 {
			blocked.Send("BLPOP", "{t}jobs", "0")
			awaitInfo(t, here, "blocked_clients:1")
			migrate(t, c, "t", here, there)
			l.advance()
			must(t, p.Client().RPush(ctx, "{t}jobs", "job").Err())
			reads(t, blocked, redistest.Encode("{t}jobs", "job"))
			must(t, p.Client().Publish(ctx, "news", "once").Err())
			reads(t, subscriber, redistest.Encode("message", "news", "once"))
			if shardChannels(t, c) {
				hears(t, p, sharded, "SPUBLISH", "{t}news")
			}
			here, there = there, here
		}
		l.stop()
		subscriber.Expect(redistest.Encode("pong", ""), "PING")
		contains(t, here.Client().Info(ctx, "errorstats").Val()+there.Client().Info(ctx, "errorstats").Val(), "_MOVED", "_ASK", "_TRYAGAIN")

		got := slices.Sorted(p.Client().Scan(ctx, 0, "spread:*", 7).Iterator().Vals(ctx))
		if !slices.Equal(slices.Compact(got), want) {
			t.Errorf("SCAN gave %d of %d keys", len(got), len(want))
		}
		contains(t, blocked.Do("RENAME", "spread:1", "spread:2"), "CROSSSLOT", "different slots")
	})
}

func TestClusterRule(t *testing.T) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		const rule = "user:{<id>}:<field>"
		ctx, c := t.Context(), redistest.StartCluster(t, 3, 0, redistest.WithVersion(v))
		p := redistest.StartProxy(t, "--backend", c.Masters[0].Addr)
		for i := range 50 {
			must(t, p.Client().Set(ctx, fmt.Sprintf("user:{%d}:name", i), i, 0).Err())
		}
		_, stderr, code := p.Run("migrate", "start", "order:<id>:<field>")
		if contains(t, stderr, "Redis Cluster", "slot"); code == 0 {
			t.Fatal("a rule without a tag was started")
		}

		here, there := c.Masters[owner(c, "7")], c.Masters[(owner(c, "7")+1)%3]
		l := mixedLoad(t, p, "user:{7}")
		for _, verbs := range [][]string{{"start"}, {"verify", "cutover", "finish"}} {
			for _, verb := range verbs {
				args := []string{"migrate", verb, rule}
				if verb != "verify" {
					args = append(args, "--yes")
				}
				p.MustRun(args...)
			}
			migrate(t, c, "7", here, there)
			l.advance()
			here, there = there, here
		}
		l.stop()
		client := redistest.Dial(t, p.Addr)
		for i := range 50 {
			client.Expect(bulk(strconv.Itoa(i)), "GET", fmt.Sprintf("user:{%d}:name", i))
		}
		if keys := here.Client().ClusterGetKeysInSlot(ctx, router.Slot([]byte("7")), 100).Val(); !slices.Equal(keys, []string{"user:{7}"}) {
			t.Errorf("the slot holds %q, want only the hash", keys)
		}
	})
}

func TestClusterManualFailover(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), redistest.StartCluster(t, 3, 1)
	p := redistest.StartProxy(t, "--backend", c.Masters[0].Addr)
	master := c.Masters[owner(c, "t")]
	subscriber, blocked := redistest.Dial(t, p.Addr), redistest.Dial(t, p.Addr)
	subscriber.Do("SUBSCRIBE", "news")
	blocked.Send("BLPOP", "{t}jobs", "0")
	awaitInfo(t, master, "blocked_clients:1")
	l := mixedLoad(t, p, "{t}")
	scanAcross(t, p, func() {
		for i, replica := range c.Replicas {
			must(t, replica.Client().ClusterFailover(ctx).Err())
			awaitInfo(t, c.Masters[i], "role:slave")
			l.advance()
		}
		redistest.Eventually(t, "the proxy to know the new masters", func() bool {
			list := p.MustRun("shard", "list")
			return !slices.ContainsFunc(c.Masters, func(m *redistest.Server) bool { return strings.Contains(list, m.Addr) })
		})
	})
	hears(t, p, subscriber, "PUBLISH", "news")
	must(t, p.Client().RPush(ctx, "{t}jobs", "job").Err())
	reads(t, blocked, redistest.Encode("{t}jobs", "job"))
}

// The master that holds the control record is the worst to lose.
func TestClusterMasterKilled(t *testing.T) {
	t.Parallel()
	const tag = "__hashfold__:control"
	c := redistest.StartCluster(t, 3, 1)
	master, replica := c.Masters[owner(c, tag)], c.Replicas[owner(c, tag)]
	p := redistest.StartProxy(t, "--backend", master.Addr)
	subscriber, blocked := redistest.Dial(t, p.Addr), redistest.Dial(t, p.Addr)
	subscriber.Do("SUBSCRIBE", "news")
	blocked.Send("BLPOP", "{"+tag+"}jobs", "0")
	awaitInfo(t, master, "blocked_clients:1")
	l := newLoad(t)
	other := "journal"
	for owner(c, other) == owner(c, tag) {
		other += "x"
	}
	near, far := l.addJournal(p.Addr, "{"+tag+"}journal"), l.addJournal(p.Addr, other)
	l.advance()

	master.Kill()
	awaitInfo(t, replica, "role:master")
	t.Logf("the new master served its first write %v after its promotion", near.servedAfter(t, time.Now()).Round(time.Millisecond))
	far.servedAfter(t, time.Now())
	hears(t, p, subscriber, "PUBLISH", "news")
	popped(t, p, blocked, "{"+tag+"}jobs")
	l.stop()
	near.check(t, p)
	lost, failed := far.check(t, p)
	if lost+failed > 0 {
		t.Errorf("on another master, %d writes were lost and %d failed", lost, failed)
	}
}

func TestClusterThatStaysDownFailsFast(t *testing.T) {
	t.Parallel()
	c := redistest.StartCluster(t, 3, 0)
	p := startLimited(t, "backend_timeout: 1s", "--backend", c.Masters[0].Addr)
	client, key := redistest.Dial(t, p.Addr), keyOn(t, p, c.Masters[0])
	c.Masters[1].Kill()
	redistest.Eventually(t, "CLUSTERDOWN", func() bool { return strings.HasPrefix(client.Do("GET", key), "-CLUSTERDOWN") })
	const commands = 30
	start := time.Now()
	client.Write(strings.Repeat(redistest.Encode("GET", key), commands))
	for range commands {
		contains(t, client.Read(), "-CLUSTERDOWN")
	}
	if took := time.Since(start); took > commands*time.Second/2 {
		t.Errorf("the errors took %v", took)
	}
}

func TestScriptsOwnErrorIsNoRedirection(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 1, 0)
	c := redistest.Dial(t, startLimited(t, "backend_timeout: 1s", "--backend", cluster.Masters[0].Addr).Addr)
	for i, text := range []string{"TRYAGAIN the lock is held", "MOVED to the archive", "ASK an operator", "CLUSTERDOWN for repairs"} {
		c.Expect("-"+text+"\r\n", "EVAL", "redis.call('INCR', KEYS[1]) return redis.error_reply(ARGV[1])", "1", "n", text)
		c.Expect(number(i+1), "INCRBY", "n", "0")
	}
}
