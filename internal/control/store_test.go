package control

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/redistest"
)

func TestWithMemoryFull(t *testing.T) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		servers := redistest.StartN(t, 2, redistest.WithVersion(v))
		fillMemory(t, servers...)
		p := open(t, servers...)
		change(t, p, addJob)
		equal(t, "counter", must(p.State().Incr(t.Context(), "n", 2)), 2)
		must(do(t.Context(), p, "DEL", "k"))
		check(t, p.Flush(t.Context(), AllDatabases, false))
		p.Close()
		p = open(t, servers...)
		equal(t, "version", p.Current().Record().Version, 2)
		equal(t, "counter after a flush", must(p.State().Get(t.Context(), "n")), "2")
	})
}

func TestRecordOutlastsLoss(t *testing.T) {
	t.Parallel()
	losses := map[string]func(*testing.T, *redistest.Server){
		"FLUSHALL": func(t *testing.T, s *redistest.Server) { check(t, s.Client().FlushAll(t.Context()).Err()) },
		"eviction": func(t *testing.T, s *redistest.Server) {
			c := redistest.Dial(t, s.Addr)
			c.Do("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
			c.Do("CONFIG", "SET", "maxmemory", "1")
			redistest.Eventually(t, "an eviction", func() bool { return !strings.Contains(c.Do("INFO", "stats"), "evicted_keys:0") })
			c.Do("CONFIG", "SET", "maxmemory", "0")
		},
	}
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		s := redistest.Start(t, redistest.WithVersion(v))
		p := open(t, s)
		want := change(t, p, addJob)
		s.Restart()
		awaitStored(t, p, s)
		for name, lose := range losses {
			lose(t, s)
			awaitStored(t, p, s)
			if !p.Current().Server(0).ExpireTime {
				continue // the server has no functions
			}
			redistest.Eventually(t, "the spare", func() bool { return must(p.readSpare(t.Context(), p.Current().nodes[0])) != "" })
			p.Close()
			lose(t, s)
			equal(t, "keys after "+name, s.Client().DBSize(t.Context()).Val(), 0)
			p = open(t, s)
			equal(t, "pool after "+name, p.Current().Record().Pool, want.Pool)
			equal(t, "version after "+name, p.Current().Record().Version, want.Version)
		}
	})
}

func TestStaleProxyDoesNotRestoreItsRecord(t *testing.T) {
	t.Parallel()
	servers := redistest.StartN(t, 2)
	p := open(t, servers...)
	stale, relays := openRelayed(t, servers)
	old := stale.Current()
	for _, relay := range relays {
		relay.Cut()
	}
	change(t, p, addJob)
	p.Close()
	servers[0].Restart()
	relays[1].Heal()
	relays[0].Heal()
	if _, err := old.Dial(t.Context(), 0, DialOptions{}); !errors.Is(err, ErrStale) {
		t.Fatalf("a dial at the old version: %v", err)
	}
	awaitVersion(t, 2, stale)
	awaitStored(t, stale, servers...)
}

func TestFlush(t *testing.T) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		ctx := t.Context()
		servers := redistest.StartN(t, 3, redistest.WithVersion(v))
		p := open(t, servers[:2]...)
		check(t, p.State().Set(ctx, "cursor", "17"))
		check(t, servers[0].Client().HSet(ctx, keyspace.Scripts, "sha", "return 1").Err())
		for _, moving := range []bool{false, true} {
			if moving {
				change(t, p, addShard("new", servers[2].Addr))
			}
			for db, want := range map[int]string{0: "01", 1: "10", AllDatabases: "00"} {
				e := p.Current()
				for i := range 2 * e.NumShards() {
					check(t, e.Client(i/2, i%2).Set(ctx, "k", "v", 0).Err())
				}
				check(t, p.Flush(ctx, db, db == 1))
				equal(t, "fenced", p.Current().Record().Version > e.Record().Version, moving)
				e = p.Current()
				for i := range e.NumShards() {
					got := fmt.Sprint(must(e.Client(i, 0).Exists(ctx, "k").Result()), "", must(e.Client(i, 1).Exists(ctx, "k").Result()))
					equal(t, fmt.Sprint("keys after flushing ", db), got, want)
					equal(t, "reserved keys", e.Client(i, 0).Exists(ctx, keyspace.Control, keyspace.State).Val(), 2)
				}
			}
		}
		equal(t, "script", servers[0].Client().HGet(ctx, keyspace.Scripts, "sha").Val(), "return 1")
	})
}

func TestFlushCommandInATransaction(t *testing.T) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		s := redistest.Start(t, redistest.WithVersion(v))
		p := open(t, s)
		p.Close() // so that nothing heals the record
		c := redistest.Dial(t, s.Addr)
		c.Do("SELECT", "3")
		for db, left := range map[int]int{0: 1, 3: 0, AllDatabases: 0} {
			c.Do("SET", "k", "v")
			c.Do("MULTI")
			c.Do(p.FlushCommand(db, false)...)
			c.Do("DBSIZE")
			c.Expect(fmt.Sprintf("*2\r\n+OK\r\n:%d\r\n", left), "EXEC")
			equal(t, "record", s.Client().Exists(t.Context(), keyspace.Control).Val(), 1)
		}
	})
}

func TestLateFlushDoesNothing(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	p := open(t, s)
	must(do(t.Context(), p, "SET", "old", "v"))
	doc := abandon(t, open(t, s), s, addJob, func(c *pending) { c.Flush = &flush{DB: AllDatabases} })
	awaitVersion(t, 2, p)
	must(do(t.Context(), p, "SET", "new", "v"))
	check(t, p.flushFenced(t.Context(), p.Current().nodes[0], doc))
	equal(t, "old key", s.Client().Exists(t.Context(), "old").Val(), 0)
	equal(t, "new key", s.Client().Exists(t.Context(), "new").Val(), 1)
}

func TestState(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	servers := redistest.StartN(t, 3)
	pools := []*Pool{open(t, servers...), open(t, servers...)}
	a, b := pools[0].State(), pools[1].State()

	check(t, errors.Join(each([]*State{a, b, a, b}, func(_ int, s *State) (err error) {
		for i := 0; i < 25 && err == nil; i++ {
			_, err = s.Incr(ctx, "job:1:done", 2)
		}
		return err
	})...))
	check(t, a.Set(ctx, "job:1:lease", "a:1"))
	equal(t, "lease", must(b.Get(ctx, "job:1:lease")), "a:1")
	check(t, a.Set(ctx, "job:2:cursor", "x"))
	check(t, a.Set(ctx, "other", "x"))
	check(t, b.Delete(ctx, "job:2:cursor", "absent"))
	_, err := a.Incr(ctx, "other", 1)
	wantError(t, err, "invalid syntax")
	equal(t, "version", pools[0].Current().Record().Version, 1)

	want := map[string]string{"job:1:done": "200", "job:1:lease": "a:1"}
	for i, s := range servers {
		s.Kill()
		if got := must(b.List(ctx, "job:")); !maps.Equal(got, want) {
			t.Fatalf("without shard %d: %v", i, got)
		}
		equal(t, "counter", must(a.Incr(ctx, "restarts", 1)), int64(i+1))
		s.Restart()
		redistest.Eventually(t, "the state's return", func() bool {
			signal(pools[0].untidy)
			return s.Client().HLen(ctx, keyspace.State).Val() == 5 && pools[0].Current().Healthy(i) && pools[1].Current().Healthy(i)
		})
	}
}
