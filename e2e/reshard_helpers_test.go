package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/redistest"
	"github.com/hashfold/hashfold/internal/reshard"
)

// reshardFleet is a pool whose shards are s0, s1 and so on, and two spare servers.
type reshardFleet struct {
	t              *testing.T
	shards, spares []*redistest.Server
	a, b           *redistest.Proxy
}

func startReshardFleet(t *testing.T, shards int, flags ...string) *reshardFleet {
	servers := redistest.StartN(t, shards+2, redistest.WithArgs("--repl-diskless-sync-delay", "0"))
	f := &reshardFleet{t: t, shards: servers[:shards], spares: servers[shards:]}
	for i, s := range f.shards {
		flags = append(flags, "--backend", fmt.Sprintf("s%d=%s", i, s.Addr))
	}
	f.a, f.b = redistest.StartProxy(t, flags...), redistest.StartProxy(t, flags...)
	return f
}

func reshardJSON[T any](t *testing.T, p *redistest.Proxy, args ...string) (result T) {
	t.Helper()
	out := p.MustRun(append(args, "--json", "--yes")...)
	if err := json.Unmarshal([]byte(out), &result); err != nil {
		t.Fatalf("%v printed %q: %v", args, out, err)
	}
	return result
}

// detach starts a job and returns its id.
func (f *reshardFleet) detach(p *redistest.Proxy, args ...string) string {
	f.t.Helper()
	return strconv.Itoa(reshardJSON[reshard.Response](f.t, p, append(args, "--detach")...).Job)
}

// await returns the latest job's status, once cond holds for it.
func (f *reshardFleet) await(p *redistest.Proxy, what string, cond func(job.Status) bool) (s job.Status) {
	f.t.Helper()
	redistest.Eventually(f.t, what, func() bool {
		jobs := reshardJSON[[]job.Status](f.t, p, "job", "list")
		s = jobs[len(jobs)-1]
		return cond(s)
	})
	return s
}

// halfway starts adding a shard, and pauses the move after it has moved something.
func (f *reshardFleet) halfway() string {
	f.t.Helper()
	id := f.detach(f.a, "shard", "add", "new="+f.spares[0].Addr, "--rate", "50")
	f.await(f.a, "keys to move", func(s job.Status) bool { return s.Counts["moved"] > 0 })
	f.a.MustRun("job", "pause", id)
	return id
}

func (f *reshardFleet) complete(id string) {
	f.t.Helper()
	f.a.MustRun("job", "resume", id, "--rate", "0")
	f.b.MustRun("job", "wait", id)
}

// mover returns a name that moves to the shard being added.
func (f *reshardFleet) mover(prefix string) string {
	for i := 0; ; i++ {
		if key := prefix + strconv.Itoa(i); reshardJSON[reshard.Location](f.t, f.a, "shard", "locate", key).From != "" {
			return key
		}
	}
}

func (f *reshardFleet) fill(n int) {
	f.t.Helper()
	pipe := f.a.Client().Pipeline()
	for i := range n {
		pipe.Set(f.t.Context(), fmt.Sprint("still:", i), i, 0)
	}
	if _, err := pipe.Exec(f.t.Context()); err != nil {
		f.t.Fatal(err)
	}
}

func (f *reshardFleet) checkFilled(p *redistest.Proxy, n int) {
	f.t.Helper()
	pipe := p.Client().Pipeline()
	for i := range n {
		pipe.Get(f.t.Context(), fmt.Sprint("still:", i))
	}
	replies, _ := pipe.Exec(f.t.Context())
	for i, reply := range replies {
		if got, err := reply.(*redis.StringCmd).Int(); err != nil || got != i {
			f.t.Fatalf("still:%d is %d, %v", i, got, err)
		}
	}
}

// reshardKeys counts the clients' keys on a server.
func reshardKeys(t *testing.T, s *redistest.Server) (n int) {
	t.Helper()
	c := redistest.NewClient(t, s.Addr)
	defer c.Close() // or it would count as a client that bypasses the proxies
	keys, err := c.Keys(t.Context(), "*").Result()
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range keys {
		if !keyspace.Reserved(key) {
			n++
		}
	}
	return n
}

// reshardLoad is writers that each own some keys, and so know every reply in
// advance. Each sends its pipelines to the proxies in turn.
type reshardLoad struct {
	t       *testing.T
	rounds  atomic.Int64
	stopped atomic.Bool
	running sync.WaitGroup
	writers []*reshardWriter
	// mayFail is set while a proxy is being killed or frozen.
	mayFail atomic.Bool
	proxies atomic.Pointer[[]*redistest.Proxy]
}

type reshardValue struct {
	n               int64
	exists, expires bool
}

type reshardWriter struct {
	id     int
	random *rand.Rand
	// names gives each of the writer's slots its key. A key whose write went
	// unanswered may yet change, so its slot takes a fresh one.
	names  []string
	values []reshardValue
	doubts map[string][2]reshardValue // such a key's value before and after
}

func startReshardLoad(t *testing.T, proxies ...*redistest.Proxy) *reshardLoad {
	l := &reshardLoad{t: t}
	l.proxies.Store(&proxies)
	for id := range 4 {
		w := &reshardWriter{id: id, random: rand.New(rand.NewPCG(1, uint64(id))), values: make([]reshardValue, 1500), doubts: map[string][2]reshardValue{}}
		for i := range w.values {
			w.names = append(w.names, fmt.Sprintf("w%d:%d", id, i))
		}
		l.writers = append(l.writers, w)
		l.running.Go(func() {
			for turn := id; !l.stopped.Load() && !t.Failed(); turn++ {
				live := *l.proxies.Load()
				w.round(l, live[turn%len(live)].Client())
				l.rounds.Add(1)
				time.Sleep(2 * time.Millisecond)
			}
		})
	}
	t.Cleanup(l.stop)
	l.more(300)
	return l
}

func (l *reshardLoad) more(rounds int64) {
	l.t.Helper()
	goal := l.rounds.Load() + rounds
	redistest.Eventually(l.t, "the writers", func() bool { return l.rounds.Load() >= goal || l.t.Failed() })
}

func (l *reshardLoad) stop() {
	l.stopped.Store(true)
	l.running.Wait()
}

func (w *reshardWriter) round(l *reshardLoad, c *redis.Client) {
	type step struct {
		slot  int
		after reshardValue
		want  string
		reply *redis.Cmd
	}
	ctx, cancel := context.WithTimeout(context.Background(), redistest.Timeout)
	defer cancel()
	pipe, steps := c.Pipeline(), make([]step, 24)
	first := w.random.IntN(len(w.names))
	for i := range steps {
		s := step{slot: (first + 7*i) % len(w.names), want: "0"}
		key, was := w.names[s.slot], w.values[s.slot]
		if was.exists {
			s.want = "1"
		}
		switch w.random.IntN(5) {
		case 0:
			s.after = reshardValue{n: w.random.Int64N(1e9), exists: true}
			s.want, s.reply = "OK", pipe.Do(ctx, "SET", key, s.after.n)
		case 1:
			s.reply = pipe.Do(ctx, "DEL", key)
		case 2:
			s.after = reshardValue{n: was.n, exists: was.exists, expires: was.exists}
			s.reply = pipe.Do(ctx, "EXPIRE", key, 100000)
		default:
			s.after = reshardValue{n: was.n + 1, exists: true, expires: was.expires}
			s.want, s.reply = fmt.Sprint(s.after.n), pipe.Do(ctx, "INCR", key)
		}
		steps[i] = s
	}
	_, _ = pipe.Exec(ctx)
	for _, s := range steps {
		got, err := s.reply.Result()
		switch key := w.names[s.slot]; {
		case (err != nil || got == nil) && l.mayFail.Load():
			w.doubts[key] = [2]reshardValue{w.values[s.slot], s.after}
			w.names[s.slot], w.values[s.slot] = fmt.Sprintf("w%d:again:%d", w.id, len(w.doubts)), reshardValue{}
		case err != nil || fmt.Sprint(got) != s.want:
			l.t.Errorf("%v gave %v, %v; want %s", s.reply.Args(), got, err, s.want)
			return
		default:
			w.values[s.slot] = s.after
		}
	}
}

// verify stops the writers and checks every key. It returns how many exist.
func (l *reshardLoad) verify(p *redistest.Proxy) (existing int) {
	l.t.Helper()
	l.more(100)
	l.stop()
	for _, w := range l.writers {
		for i, key := range w.names {
			w.doubts[key] = [2]reshardValue{w.values[i], w.values[i]}
		}
		pipe, gets, ttls := p.Client().Pipeline(), map[string]*redis.StringCmd{}, map[string]*redis.DurationCmd{}
		for key := range w.doubts {
			gets[key], ttls[key] = pipe.Get(l.t.Context(), key), pipe.TTL(l.t.Context(), key)
		}
		_, _ = pipe.Exec(l.t.Context())
		for key, allowed := range w.doubts {
			n, err := gets[key].Int64()
			got := reshardValue{n: n, exists: err == nil, expires: ttls[key].Val() > 0}
			if err != nil && !errors.Is(err, redis.Nil) || got != allowed[0] && got != allowed[1] {
				l.t.Fatalf("%s is %+v (%v), want %+v", key, got, err, allowed)
			}
			if got.exists {
				existing++
			}
		}
	}
	return existing
}

// refuses checks that a command is refused with the given words.
func (f *reshardFleet) refuses(words string, args ...string) {
	f.t.Helper()
	if out, errOut, code := f.a.Run(args...); code == 0 || !strings.Contains(errOut, words) {
		f.t.Errorf("%v: exit %d, %q, %q; want a refusal with %q", args, code, out, errOut, words)
	}
}
