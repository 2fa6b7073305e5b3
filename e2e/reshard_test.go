package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/redistest"
	"github.com/hashfold/hashfold/internal/reshard"
)

func TestReshardUnderLoad(t *testing.T) {
	const still = 5000
	for _, routing := range []string{"slots", "modulo"} {
		t.Run(routing, func(t *testing.T) {
			f := startReshardFleet(t, 3, "--routing", routing)
			f.fill(still)
			load := startReshardLoad(t, f.a, f.b)
			f.a.MustRun("shard", "add", "new="+f.spares[0].Addr)
			load.more(50)
			f.b.MustRun("shard", "remove", "s0", "--yes")
			if left := reshardKeys(t, f.shards[0]); left != 0 {
				t.Errorf("the removed shard still has %d keys", left)
			}
			f.shards[0].Stop()
			f.a.MustRun("shard", "replace", "s1", f.spares[1].Addr)
			f.shards[1].Stop()
			want := load.verify(f.b) + still
			f.checkFilled(f.a, still)

			listing := reshardJSON[reshard.Listing](t, f.b, "shard", "list")
			listed := 0
			for _, s := range listing.Shards {
				listed += int(s.Keys)
			}
			stored := reshardKeys(t, f.shards[2]) + reshardKeys(t, f.spares[0]) + reshardKeys(t, f.spares[1])
			if stored != want || listed != want || len(listing.Shards) != 3 || len(listing.Proxies) != 2 {
				t.Errorf("want %d keys on 3 shards with 2 proxies; %d are stored, and the list is %+v", want, stored, listing)
			}
		})
	}
}

// owner returns the proxy that runs the latest job, and the other.
func (f *reshardFleet) owner() (owner, other *redistest.Proxy) {
	s := f.await(f.a, "keys to move", func(s job.Status) bool { return s.Counts["moved"] > 0 })
	proxies := reshardJSON[reshard.Listing](f.t, f.a, "shard", "list").Proxies
	if slices.ContainsFunc(proxies, func(p reshard.Proxy) bool { return p.ID == s.Owner && p.Listen == f.a.Addr }) {
		return f.a, f.b
	}
	return f.b, f.a
}

func TestReshardOutlivesAKilledProxy(t *testing.T) {
	f := startReshardFleet(t, 2)
	f.fill(5000)
	load := startReshardLoad(t, f.a, f.b)
	add := []string{"shard", "add", "new=" + f.spares[0].Addr}
	id := f.detach(f.a, append(add, "--rate", "100")...)
	owner, other := f.owner()
	load.mayFail.Store(true)
	owner.Kill()
	load.proxies.Store(&[]*redistest.Proxy{other})
	if again := f.detach(other, add...); again != id {
		t.Errorf("asking again gave job %s, want %s", again, id)
	}
	other.MustRun("job", "resume", id, "--rate", "0")
	other.MustRun(add...)
	owner.Restart()
	load.verify(owner)
	f.checkFilled(owner, 5000)
}

func TestReshardOutlivesAFrozenProxy(t *testing.T) {
	f := startReshardFleet(t, 2)
	f.fill(5000)
	load := startReshardLoad(t, f.a, f.b)
	id := f.detach(f.a, "shard", "add", "new="+f.spares[0].Addr, "--rate", "100")
	owner, other := f.owner()
	load.mayFail.Store(true)
	// Writers that are in mid-pipeline stay with the frozen proxy until it thaws.
	owner.Freeze()
	load.proxies.Store(&[]*redistest.Proxy{other})
	bystanders := redistest.Dial(t, other.Addr)
	other.MustRun("job", "resume", id, "--rate", "0")
	for i := 4000; i < 5000; i++ {
		bystanders.Expect(":1\r\n", "DEL", fmt.Sprint("still:", i))
	}
	other.MustRun("job", "wait", id)
	other.MustRun("shard", "remove", "s0", "--yes")
	owner.Thaw()
	load.proxies.Store(&[]*redistest.Proxy{owner, other})
	want := load.verify(owner) + 4000
	f.checkFilled(owner, 4000)
	if stored := reshardKeys(t, f.shards[0]) + reshardKeys(t, f.shards[1]) + reshardKeys(t, f.spares[0]); stored != want {
		t.Errorf("%d keys are stored, want %d", stored, want)
	}
}

func TestReshardCancelMovesKeysBack(t *testing.T) {
	f := startReshardFleet(t, 2, "--routing", "consistent")
	f.fill(3000)
	load := startReshardLoad(t, f.a, f.b)
	id := f.halfway()
	f.refuses("only one move", "shard", "remove", "s0", "--yes")
	f.b.MustRun("job", "cancel", id, "--detach")
	f.a.MustRun("job", "resume", id, "--rate", "0")
	f.refuses("was cancelled", "job", "wait", id)
	want := load.verify(f.a) + 3000
	if back, left := reshardKeys(t, f.shards[0])+reshardKeys(t, f.shards[1]), reshardKeys(t, f.spares[0]); back != want || left != 0 {
		t.Errorf("%d keys are back and %d are not, want %d and 0", back, left, want)
	}
	f.a.MustRun("shard", "add", "new="+f.spares[0].Addr)
	f.checkFilled(f.b, 3000)
}

func TestReshardKeepsSessionsGoing(t *testing.T) {
	const still = 3000
	f := startReshardFleet(t, 2)
	f.fill(still)
	c, subscriber := redistest.Dial(t, f.b.Addr), redistest.Dial(t, f.b.Addr)
	sha := strings.Fields(c.Do("SCRIPT", "LOAD", "return redis.call('GET', KEYS[1])"))[1]
	hasFunctions := c.Do("FUNCTION", "LOAD", "#!lua name=app\nredis.register_function('peek', function(k) return redis.call('GET', k[1]) end)")[0] != '-'
	var blocked []*redistest.Conn
	for i := range 12 {
		blocked = append(blocked, redistest.Dial(t, f.b.Addr))
		blocked[i].Send("BLPOP", fmt.Sprint("queue:", i), "0")
		subscriber.Do("SUBSCRIBE", fmt.Sprint("channel:", i))
	}
	seen := map[string]bool{}
	scan := func(cursor uint64) uint64 {
		keys, next, err := f.b.Client().Scan(t.Context(), cursor, "still:*", 100).Result()
		if err != nil {
			t.Fatal(err)
		}
		for _, key := range keys {
			seen[key] = true
		}
		return next
	}
	cursor := scan(0)

	id := f.halfway()
	for range 5 {
		cursor = scan(cursor)
	}
	key := f.mover("still:")
	value := redistest.Bulk(strings.TrimPrefix(key, "still:"))
	c.Expect(value, "EVALSHA", sha, "1", key)
	if hasFunctions {
		c.Expect(value, "FCALL", "peek", "1", key)
	}
	wake := func(i int) {
		queue, channel := fmt.Sprint("queue:", i), fmt.Sprint("channel:", i)
		c.Expect(":1\r\n", "RPUSH", queue, "x")
		if got, want := blocked[i].Read(), redistest.Encode(queue, "x"); got != want {
			t.Fatalf("BLPOP gave %q, want %q", got, want)
		}
		redistest.Eventually(t, "the subscription", func() bool { return c.Do("PUBLISH", channel, "x") != ":0\r\n" })
		if got, want := subscriber.Read(), redistest.Encode("message", channel, "x"); got != want {
			t.Fatalf("the subscriber read %q, want %q", got, want)
		}
	}
	for i := range 6 {
		wake(i)
	}
	f.complete(id)
	f.a.MustRun("shard", "remove", "s0", "--yes")
	f.shards[0].Stop()
	for i := 6; i < 12; i++ {
		wake(i)
	}
	for cursor != 0 {
		cursor = scan(cursor)
	}
	if len(seen) != still {
		t.Errorf("the scan saw %d keys, want %d", len(seen), still)
	}
}

func TestReshardMovesAHugeKey(t *testing.T) {
	const fields = 100000
	f := startReshardFleet(t, 1)
	f.fill(1000)
	// The tag's slot, 15495, is among the highest, which a new shard takes.
	c := redistest.Dial(t, f.a.Addr)
	c.Expect(":1\r\n", "EVAL", "for i = 1, ARGV[1] do redis.call('HSET', KEYS[1], i, i) end return 1", "1", "{a}huge", strconv.Itoa(fields))
	c.Expect(":1\r\n", "EXPIRE", "{a}huge", "5000")
	id := f.detach(f.a, "shard", "add", "new="+f.spares[0].Addr, "--rate", "1")
	if l := reshardJSON[reshard.Location](t, f.a, "shard", "locate", "{a}huge"); l.From != "s0" {
		t.Fatalf("the key does not move: %+v", l)
	}
	other := redistest.Dial(t, f.b.Addr)
	c.Send("HINCRBY", "{a}huge", "7", "1")
	other.Send("HINCRBY", "{a}huge", "8", "1")
	f.checkFilled(f.a, 1000)
	if got := c.Read() + other.Read(); got != ":8\r\n:9\r\n" {
		t.Errorf("HINCRBY gave %q", got)
	}
	f.complete(id)
	c.Expect(fmt.Sprintf(":%d\r\n", fields), "HLEN", "{a}huge")
	if ttl := c.Do("TTL", "{a}huge"); len(ttl) != len(":5000\r\n") || ttl < ":4000" {
		t.Errorf("the TTL is %q", ttl)
	}
	if stats := f.shards[0].Client().Info(t.Context(), "commandstats").Val(); !strings.Contains(stats, "cmdstat_hscan") {
		t.Error("the key was not copied in pieces")
	}
}

func TestReshardPinsServeUndeclaredKeys(t *testing.T) {
	f := startReshardFleet(t, 1)
	f.fill(3000)
	c := redistest.Dial(t, f.b.Addr)
	c.Expect("+OK\r\n", "SET", "{a}:hidden", "41")
	add := []string{"shard", "add", "new=" + f.spares[0].Addr, "--rate", "1"}
	f.refuses("whole hash tag", append(add, "--pin", "a:")...)
	id := f.detach(f.a, append(add, "--pin", "{a}:")...)
	script := []string{"EVAL", "return redis.call('INCR', KEYS[1] .. 'hidden')", "1", "{a}:"}
	c.Expect(":42\r\n", script...)
	f.a.MustRun("job", "cancel", id, "--detach")
	c.Expect(":43\r\n", script...)
}

func TestReshardTagsServeUndeclaredKeys(t *testing.T) {
	f := startReshardFleet(t, 1)
	f.fill(3000)
	c := redistest.Dial(t, f.b.Addr)
	c.Expect("+OK\r\n", "SET", "{a}:hidden", "41")
	f.detach(f.a, "shard", "add", "new="+f.spares[0].Addr, "--rate", "1")
	// Nothing shows that this script reaches further, so it is stopped when it does.
	if reply := c.Do("EVAL", "return redis.call('INCR', ARGV[1])", "1", "{a}:", "{a}:hidden"); !strings.Contains(reply, "may be moving") {
		t.Errorf("got %q", reply)
	}
	c.Expect(":42\r\n", "EVAL", "return redis.call('INCR', KEYS[1] .. 'hidden')", "1", "{a}:")
}

func TestReshardFlushInMidMove(t *testing.T) {
	f := startReshardFleet(t, 2)
	f.fill(3000)
	id := f.halfway()
	f.a.MustRun("job", "resume", id, "--rate", "500")
	c := redistest.Dial(t, f.b.Addr)
	c.Expect("+OK\r\n", "FLUSHALL")
	f.a.MustRun("job", "wait")
	c.Expect(":0\r\n", "DBSIZE")
}

func TestReshardRelievesFullShardsThatTradeKeys(t *testing.T) {
	const keys = 10000
	f := startReshardFleet(t, 2, "--routing", "modulo")
	pipe := f.a.Client().Pipeline()
	for i := range keys {
		pipe.Set(t.Context(), strconv.Itoa(i), strings.Repeat("x", 1000), 0)
	}
	if _, err := pipe.Exec(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, s := range f.shards {
		used := endpoint.ParseInfo(s.Client().Info(t.Context(), "memory").Val())["used_memory"]
		if err := s.Client().ConfigSet(t.Context(), "maxmemory", used).Err(); err != nil {
			t.Fatal(err)
		}
	}
	f.detach(f.a, "shard", "add", "new="+f.spares[0].Addr)
	f.await(f.a, "the move to end", func(s job.Status) bool { return s.State == job.Done })
	redistest.Dial(t, f.b.Addr).Expect(fmt.Sprintf(":%d\r\n", keys), "DBSIZE")
}

func TestReshardRangesAndDryRuns(t *testing.T) {
	f := startReshardFleet(t, 2, "--routing", "range", "--bounds", "100")
	f.fill(500)
	add := []string{"shard", "add", "new=" + f.spares[0].Addr}
	f.refuses("needs one bound", add...)
	add = append(add, "--bound", "350")
	if r := reshardJSON[reshard.Response](t, f.a, append(add, "--dry-run")...); r.Job != 0 || r.Survey.Keys != 500 || r.Survey.Moving != 150 {
		t.Errorf("the dry run gave %+v, %+v", r, r.Survey)
	}
	if size := f.spares[0].Client().DBSize(t.Context()).Val(); size != 0 {
		t.Errorf("the dry run left %d keys", size)
	}
	if out := f.a.MustRun(add...); !strings.Contains(out, "150 moved") {
		t.Errorf("add printed %q", out)
	}
	if out := f.a.MustRun(add...); !strings.Contains(out, "already") {
		t.Errorf("adding again printed %q", out)
	}
	if out := f.b.MustRun("shard", "locate", "still:400"); !strings.HasPrefix(out, "new ") {
		t.Errorf("locate printed %q", out)
	}
	f.refuses("--yes", "shard", "remove", "s1")
	f.b.MustRun("shard", "remove", "s1", "--yes")
	f.b.MustRun("shard", "remove", "s1", "--yes")
	f.checkFilled(f.a, 500)
}

func TestReshardRefusals(t *testing.T) {
	f := startReshardFleet(t, 2)
	f.fill(100)
	spare := f.spares[0].Addr
	f.refuses("already a shard named", "shard", "add", "s0="+spare)
	f.refuses("is already shard", "shard", "add", "x="+f.shards[1].Addr)
	f.refuses("cannot reach", "shard", "add", "x="+redistest.FreeAddr(t))
	f.refuses("0 for no cap", "shard", "add", "x="+spare, "--rate", "-1")
	f.refuses("no shard named", "shard", "remove", "x", "--yes")
	f.refuses("no job 99", "job", "wait", "99")
	f.refuses("not a job's number", "job", "pause", "x")

	used := redistest.Dial(t, spare)
	used.Expect("+OK\r\n", "SELECT", "3")
	used.Expect("+OK\r\n", "SET", "old", "1")
	f.refuses("database 3 holds old", "shard", "add", "x="+spare)
	f.refuses("database 3 holds old", "shard", "replace", "s0", spare)
	used.Expect(redistest.Bulk("1"), "GET", "old")

	// The key belongs on s1, so clients cannot see this one until s1 is removed.
	outsider := redistest.Dial(t, f.shards[0].Addr)
	outsider.Expect("+OK\r\n", "SET", "{a}stray", "1")
	f.refuses("without going through hashfold", "shard", "add", "x="+f.spares[1].Addr)
	f.refuses("{a}stray on shard s0", "shard", "remove", "s1", "--yes")
	f.checkFilled(f.b, 100)
}

func TestReshardLeavesAnotherPoolsKeysAlone(t *testing.T) {
	f := startReshardFleet(t, 2)
	neighbour := redistest.StartProxy(t, "--backend", "old=redis://"+f.shards[0].Addr+"/2")
	add := []string{"shard", "add", "x=" + f.spares[0].Addr}
	f.refuses("database 2 of shard s0 belongs to another pool", add...)
	f.refuses("another pool", "shard", "remove", "s1", "--yes")
	neighbour.MustRun("shard", "add", "new="+f.spares[1].Addr)
	neighbour.MustRun("shard", "remove", "old", "--yes")
	f.a.MustRun(add...)
}

func TestReshardReplacesAShardThatIsGone(t *testing.T) {
	f := startReshardFleet(t, 2)
	c := redistest.Dial(t, f.b.Addr)
	c.Expect("+OK\r\n", "MSET", "{a}lost", "1", "{b}kept", "2")
	f.shards[1].Stop()
	f.refuses("does not answer", "shard", "replace", "s1", f.spares[0].Addr)
	f.a.MustRun("shard", "replace", "s1", f.spares[0].Addr, "--yes")
	c.Expect("*2\r\n$-1\r\n$1\r\n2\r\n", "MGET", "{a}lost", "{b}kept")
}

func TestReshardReplacesAShardWithAPassword(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		servers := redistest.StartN(t, 2, redistest.WithVersion(v), redistest.WithPassword("sesame"),
			redistest.WithArgs("--repl-diskless-sync-delay", "0"))
		p := redistest.StartProxy(t, "--backend", "s0=redis://:sesame@"+servers[0].Addr)
		c := redistest.Dial(t, p.Addr)
		c.Expect(":1\r\n", "INCR", "n")
		p.MustRun("shard", "replace", "s0", servers[1].Addr)
		servers[0].Stop()
		c.Expect(":2\r\n", "INCR", "n")
	})
}

func TestReshardIsRefusedOnACluster(t *testing.T) {
	cluster := redistest.StartCluster(t, 3, 0)
	f := &reshardFleet{t: t, a: redistest.StartProxy(t, "--backend", cluster.Masters[0].Addr)}
	f.refuses("redis-cli --cluster", "shard", "add", "x="+redistest.FreeAddr(t))
	if l := reshardJSON[reshard.Listing](t, f.a, "shard", "list"); len(l.Shards) != 3 || l.Shards[0].Memory == 0 {
		t.Errorf("the list is %+v", l)
	}
}
