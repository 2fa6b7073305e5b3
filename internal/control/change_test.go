package control

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/redistest"
)

// load runs step in a loop on each pool, until the function it returns is called.
func load(t testing.TB, pools []*Pool, step func(*Pool) error) (stop func()) {
	var stopped atomic.Bool
	var workers sync.WaitGroup
	for _, p := range pools {
		workers.Go(func() {
			for !stopped.Load() {
				if err := step(p); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	stop = func() { stopped.Store(true); workers.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestVersionsNeverInterleave(t *testing.T) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		ctx := t.Context()
		servers := redistest.StartN(t, 2, redistest.WithVersion(v))
		pools := []*Pool{open(t, servers...), open(t, servers...), open(t, servers...)}
		// Each write logs its version; one that follows a later version's is a breach.
		stop := load(t, pools, func(p *Pool) error {
			e, err := p.Enter(ctx, 1)
			if err != nil {
				return err
			}
			defer e.Leave(1)
			for i := range e.NumShards() {
				if err := e.Client(i, 0).RPush(ctx, "log", e.Record().Version).Err(); err != nil && !Stale(err) {
					return err
				}
			}
			return nil
		})
		const rounds = 8
		check(t, errors.Join(each(pools, func(_ int, p *Pool) (err error) {
			for i := 0; i < rounds && err == nil; i++ {
				_, err = p.Change(ctx, addJob)
				time.Sleep(10 * time.Millisecond) // lets some writes in
			}
			return err
		})...))
		stop()
		awaitVersion(t, 1+3*rounds, pools...)
		for _, p := range pools {
			equal(t, "jobs, one from each change", len(p.Current().Record().Jobs), 3*rounds)
		}
		for _, s := range servers {
			var versions []int
			check(t, s.Client().LRange(ctx, "log", 0, -1).ScanSlice(&versions))
			if versions = slices.Compact(versions); len(versions) < 2 || !slices.IsSorted(versions) {
				t.Fatalf("versions in order of writing: %v", versions)
			}
		}
	})
}

func TestChangeWaitsForEntrants(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s := redistest.Start(t)
	author, p := open(t, s), open(t, s)
	e := must(p.Enter(ctx, 7))
	c := must(e.Dial(ctx, 0, DialOptions{DB: 2, RESP3: true}))
	free := must(p.DialFree(ctx, e.Shard(0), DialOptions{}))
	defer free.Close()
	changed := make(chan error, 1)
	go func() {
		_, err := author.Change(ctx, addJob)
		changed <- err
	}()
	<-e.Done()
	must(c.Call(ctx, "SET", "k", "written while draining"))
	if _, err := e.Dial(ctx, 0, DialOptions{}); !errors.Is(err, ErrStale) {
		t.Fatalf("a dial during the change: %v", err)
	}
	brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	if _, err := p.Enter(brief, 0); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("entering during the change: %v", err)
	}
	e.Leave(7)
	check(t, <-changed)

	next := must(p.Enter(ctx, 0))
	defer next.Leave(0)
	equal(t, "version", next.Record().Version, 2)
	equal(t, "value", next.Client(0, 2).Get(ctx, "k").Val(), "written while draining")
	equal(t, "old connection closed", c.Closed(), true)
	equal(t, "old client stale", Stale(e.Client(0, 0).Ping(ctx).Err()), true)
	must(free.Call(ctx, "PING"))
}

func TestEntrantThatNeverLeavesIsKilled(t *testing.T) {
	t.Parallel()
	p := open(t, redistest.Start(t))
	e := must(p.Enter(t.Context(), 0))
	defer e.Leave(0)
	c := must(e.Dial(t.Context(), 0, DialOptions{}))
	change(t, p, addJob)
	if _, err := c.Call(t.Context(), "SET", "k", "v"); err == nil {
		t.Fatal("a write at the old version succeeded")
	}
}

func TestCutOffProxyIsFenced(t *testing.T) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		ctx := t.Context()
		servers := redistest.StartN(t, 2, redistest.WithVersion(v))
		p := open(t, servers...)
		lost, relays := openRelayed(t, servers)
		e := must(lost.Enter(ctx, 0))
		c := must(e.Dial(ctx, 0, DialOptions{}))
		for _, relay := range relays {
			relay.Blackhole()
		}
		check(t, c.Send("SET", "late", "v"))
		change(t, p, addJob)
		for _, relay := range relays {
			relay.Heal()
		}
		if _, err := c.Call(ctx, "PING"); err == nil {
			t.Fatal("the old connection lives")
		}
		e.Leave(0)
		awaitVersion(t, 2, lost)
		equal(t, "the delayed write", servers[0].Client().Exists(ctx, "late").Val(), 0)
		must(do(ctx, lost, "SET", "k", "v"))
	})
}

func TestChangeOfDeadAuthorIsCompleted(t *testing.T) {
	t.Parallel()
	servers := redistest.StartN(t, 3)
	for i, s := range servers {
		live := open(t, servers...)
		abandon(t, open(t, servers...), s, addJob)
		awaitVersion(t, uint64(i+2), live)
		awaitStored(t, live, servers...)
		live.Close()
	}
	abandon(t, open(t, servers...), servers[1], addJob)
	booted := open(t, servers...)
	e := must(booted.Enter(t.Context(), 0))
	defer e.Leave(0)
	equal(t, "jobs seen by a proxy that boots into the change", len(e.Record().Jobs), 4)
}

func TestShardMissedByAChangeIsFencedLater(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	servers := redistest.StartN(t, 2)
	author := open(t, servers...)
	p, relays := openRelayed(t, servers)
	sleeper := redistest.Dial(t, servers[1].Addr)
	sleeper.Do("CLIENT", "SETNAME", NamePrefix+p.poolID()+":sleeper:1")
	relays[1].Cut()
	abandon(t, author, servers[0], addJob)
	awaitVersion(t, 2, p)
	sleeper.Expect("+PONG\r\n", "PING")

	relays[1].Heal()
	must(p.Current().Dial(ctx, 1, DialOptions{}))
	equal(t, "old connection killed", sleeper.Closed(), true)
}

func TestChangeRefuses(t *testing.T) {
	t.Parallel()
	s := redistest.StartN(t, 3)
	p := open(t, s[0], s[1])
	open(t, s[2])
	replica := redistest.Start(t, redistest.WithArgs("--replicaof", "127.0.0.1", s[0].Port()))
	for want, edit := range map[string]func(*Record) error{
		"of my own":           func(r *Record) error { r.Shards = nil; return errors.New("of my own") },
		"has no address":      func(r *Record) error { r.Shards = r.Shards[:1]; return nil },
		"invalid character":   func(r *Record) error { r.Jobs = []Job{{Args: []byte("oops")}}; return nil },
		"without credentials": addShard("new", "redis://:sesame@"+s[2].Addr),
		"another pool":        addShard("new", s[2].Addr),
		"cannot reach":        addShard("new", redistest.FreeAddr(t)),
		"are one server":      addShard("new", redistest.StartRelay(t, s[0].Addr).Addr),
		"is a replica":        addShard("new", replica.Addr),
	} {
		_, err := p.Change(t.Context(), edit)
		wantError(t, err, want)
	}
	_, err := p.Inspect(t.Context(), must(endpoint.Parse(s[1].Addr)))
	wantError(t, err, "already shard s1")
	equal(t, "version", change(t, p, func(*Record) error { return ErrUnchanged }).Version, 1)

	s[1].Kill()
	_, err = p.Change(t.Context(), addJob)
	wantError(t, err, "shard s1", "hashfold shard replace")
	check(t, p.Current().Client(0, 0).Ping(t.Context()).Err())
}

func TestShardsJoinAndLeave(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	old, added := redistest.Start(t), redistest.Start(t, redistest.WithPassword("sesame"))
	p := open(t, old)
	check(t, p.State().Set(ctx, "cursor", "17"))
	addr := must(endpoint.Parse("redis://:sesame@" + added.Addr))
	equal(t, "databases", must(p.Inspect(ctx, addr)).Databases, 16)
	change(t, p, addShard("new", added.Addr))
	e := p.Current()
	equal(t, "moving", e.Moving(), true)
	equal(t, "target", e.Locate(0, []byte("foo"), nil), 1)
	equal(t, "source", e.Source(0, []byte("foo"), nil), 0)

	change(t, p, dropShard("s0"))
	equal(t, "state", must(p.State().Get(ctx, "cursor")), "17")
	change(t, p, addJob)
	o := options(old.Addr)
	o.Dialer = p.dialer
	equal(t, "version found through the tombstone", openWith(t, o).Current().Record().Version, 4)

	other := open(t, redistest.Start(t))
	change(t, other, addShard("reused", old.Addr))
	equal(t, "state of the other pool", must(other.State().Get(ctx, "cursor")), "")
	awaitStored(t, other, old)
}

func TestEnterDoesNotAllocate(t *testing.T) {
	p := open(t, redistest.Start(t))
	ctx, key := t.Context(), []byte("user:1:name")
	equal(t, "allocations", testing.AllocsPerRun(10000, func() {
		e, _ := p.Enter(ctx, 3)
		e.Locate(0, key, nil)
		e.Leave(3)
	}), 0)
	p.Close()
	if _, err := p.Enter(ctx, 0); !errors.Is(err, ErrClosed) {
		t.Fatalf("entering a closed pool: %v", err)
	}
}

// BenchmarkChangePause reports the longest wait of any client during a change,
// for two proxies and four shards.
func BenchmarkChangePause(b *testing.B) {
	servers := redistest.StartN(b, 4)
	pools := []*Pool{open(b, servers...), open(b, servers...)}
	var mu sync.Mutex
	var longest time.Duration
	stop := load(b, pools, func(p *Pool) error {
		start := time.Now()
		_, err := do(b.Context(), p, "INCR", start.Nanosecond()%97)
		mu.Lock()
		defer mu.Unlock()
		longest = max(longest, time.Since(start))
		return err
	})
	defer stop()
	var pauses []time.Duration
	for b.Loop() {
		change(b, pools[0], func(*Record) error { return nil })
		time.Sleep(50 * time.Millisecond)
		mu.Lock()
		pauses, longest = append(pauses, longest), 0
		mu.Unlock()
	}
	slices.Sort(pauses)
	b.ReportMetric(pauses[len(pauses)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(pauses[len(pauses)-1].Seconds()*1000, "worst-ms")
}
