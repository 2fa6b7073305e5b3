package job

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/redistest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is two shards with perShard keys each, and a kind, "visit", that notes the keys it sees.
type rig struct {
	t       *testing.T
	servers []*redistest.Server
	adjust  func(*Work)
	// commands is the load of the next runner's proxy.
	commands func() uint64

	mu     sync.Mutex
	visits map[string]int
}

const perShard = 600

func newRig(t *testing.T) *rig {
	g := &rig{t: t, servers: redistest.StartN(t, 2), visits: map[string]int{}, adjust: func(*Work) {}}
	for i := range g.servers {
		g.fill(i, "key")
	}
	return g
}

// fill puts half the keys in database 0, and half in database 5.
func (g *rig) fill(shard int, prefix string) {
	const script = `for i = 1, ARGV[2] do redis.call('SELECT', i % 2 * 5) redis.call('SET', ARGV[1] .. i, 1) end return 1`
	c := redistest.Dial(g.t, g.servers[shard].Addr)
	c.Expect(":1\r\n", "EVAL", script, "0", fmt.Sprint(prefix, shard, ":"), fmt.Sprint(perShard))
}

func (g *rig) visited() (keys, visits int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, n := range g.visits {
		visits += n
	}
	return len(g.visits), visits
}

// runner returns a proxy's runner, not yet running.
func (g *rig) runner(o Options) *Runner {
	options := control.Options{Commands: g.commands, AllowStrays: true}
	for i, addr := range redistest.Addrs(g.servers) {
		options.Backends = append(options.Backends, control.Backend{Name: fmt.Sprint("s", i), Addr: must(endpoint.Parse(addr))})
	}
	pool := must(control.Open(g.t.Context(), options))
	g.t.Cleanup(pool.Close)
	r := NewRunner(pool, o)
	Register(r, "visit", func(count string) Work {
		w := Work{Lanes: Everywhere, Batch: func(ctx context.Context, b *Batch) error {
			keys, err := b.Scan(ctx, "", "")
			b.Count(count, int64(len(keys)))
			g.mu.Lock()
			defer g.mu.Unlock()
			for _, key := range keys {
				g.visits[key]++
			}
			return err
		}}
		g.adjust(&w)
		return w
	})
	return r
}

func (g *rig) run(r *Runner) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	g.t.Cleanup(stop)
	return stop
}

func (g *rig) start(rate int) (*Runner, int) {
	r := g.runner(Options{})
	g.run(r)
	return r, must(r.Start(g.t.Context(), "visit all", rate, NewStage("visit", "seen")))
}

func (g *rig) await(r *Runner, id int, what string, cond func(Status) bool) (s Status) {
	g.t.Helper()
	redistest.Eventually(g.t, what, func() bool {
		s = must(r.Status(g.t.Context(), id))
		return cond(s)
	})
	return s
}

func (g *rig) ends(r *Runner, id int, want State) Status {
	g.t.Helper()
	s := g.await(r, id, "the job's end", func(s Status) bool { return s.State.Ended() })
	if waited := must(r.Wait(g.t.Context(), id)); s.State != want || waited.State != want {
		g.t.Fatalf("the job ended as %+v, want %s", s, want)
	}
	return s
}

func begun(s Status) bool { return s.Seen > 20 }

func TestStagesAndPasses(t *testing.T) {
	g := newRig(t)
	g.adjust = func(w *Work) {
		w.Finish = func(_ context.Context, r *Result) error {
			if r.Counts["later"] > 0 && r.Passes < 2 {
				return ErrAgain
			}
			return nil
		}
		w.End = func(_ *control.Record, r Result) (*Stage, error) {
			if r.Counts["later"] == 0 {
				return NewStage("visit", "later"), nil
			}
			return nil, nil
		}
	}
	r, id := g.start(0)
	s := g.ends(r, id, Done)
	if keys, _ := g.visited(); keys != 2*perShard || s.Stage != 2 || s.Counts["seen"] != 2*perShard || s.Counts["later"] != 4*perShard {
		t.Errorf("visited %d keys, with the result %+v", keys, s)
	}
}

func TestPauseRateAndEstimate(t *testing.T) {
	g := newRig(t)
	start := time.Now()
	r, id := g.start(50)
	if again := must(r.Start(t.Context(), "visit all", 0, NewStage("visit", "seen"))); again != id {
		t.Errorf("starting again gave job %d, want %d", again, id)
	}
	g.await(r, id, "an estimate", func(s Status) bool { return begun(s) && s.SecondsLeft > 0 && s.Total >= 2*perShard })
	check(t, r.Pause(t.Context(), id))
	_, before := g.visited()
	if most := int(50*time.Since(start).Seconds()) + 30; before > most {
		t.Errorf("visited %d keys, and the rate allows %d", before, most)
	}
	time.Sleep(2 * beat)
	if _, after := g.visited(); after != before || must(r.Status(t.Context(), id)).State != Paused {
		t.Errorf("visits went from %d to %d during a pause", before, after)
	}
	check(t, r.Resume(t.Context(), id, new(0)))
	g.ends(r, id, Done)
	if err := r.Pause(t.Context(), id); err == nil {
		t.Error("an ended job was paused")
	}
}

func TestTakeoverKeepsTheCursor(t *testing.T) {
	for _, how := range []string{"shutdown", "death"} {
		t.Run(how, func(t *testing.T) {
			g := newRig(t)
			first := g.runner(Options{})
			stop := g.run(first)
			id := must(first.Start(t.Context(), "visit all", 200, NewStage("visit", "seen")))
			g.await(first, id, "progress", func(s Status) bool { return s.Seen > 250 })
			lease := time.Hour // a proxy that shuts down hands its jobs back
			if how == "death" {
				first.pool.Close()
				lease = 500 * time.Millisecond
			}
			stop()
			second := g.runner(Options{Lease: lease})
			check(t, second.Resume(t.Context(), id, new(0)))
			g.run(second)
			g.ends(second, id, Done)
			if keys, visits := g.visited(); keys != 2*perShard || visits >= keys+250 {
				t.Errorf("%d visits to %d keys", visits, keys)
			}
		})
	}
}

func TestCursorRestartsWithItsServer(t *testing.T) {
	g := newRig(t)
	r, id := g.start(100)
	g.await(r, id, "progress", func(s Status) bool { return s.Seen > 100 })
	g.servers[1].Kill()
	g.await(r, id, "a reason", func(s Status) bool { return s.State == Waiting && s.Reason == "shard s1 is down" })
	check(t, r.Pause(t.Context(), id))
	g.servers[1].Restart()
	g.fill(1, "new")
	check(t, r.Resume(t.Context(), id, new(0)))
	g.ends(r, id, Done)
	for i := 1; i <= perShard; i++ {
		if key := fmt.Sprint("new1:", i); g.visits[key] == 0 {
			t.Fatalf("%s was not visited", key)
		}
	}
}

func TestWaitsForAMoveAndStartsAgain(t *testing.T) {
	g := newRig(t)
	r, id := g.start(100)
	g.await(r, id, "progress", begun)
	must(r.pool.Change(t.Context(), func(rec *control.Record) error {
		rec.From = new(rec.Clone().Layout)
		rec.Routing.Pins = []string{"pinned:"}
		return nil
	}))
	check(t, r.Resume(t.Context(), id, new(0)))
	g.await(r, id, "a reason", func(s Status) bool { return s.Reason == "keys are moving" })
	g.mu.Lock()
	clear(g.visits)
	g.mu.Unlock()
	must(r.pool.Change(t.Context(), func(rec *control.Record) error {
		rec.From = nil
		return nil
	}))
	g.ends(r, id, Done)
	if keys, _ := g.visited(); keys != 2*perShard {
		t.Errorf("visited %d keys after the move, want all", keys)
	}
}

func TestErrorsWaitUnlessFinal(t *testing.T) {
	g := newRig(t)
	var final atomic.Bool
	g.adjust = func(w *Work) {
		w.Batch = func(_ context.Context, b *Batch) error {
			if b.Count("dropped", 1); final.Load() {
				return Fail(errors.New("no way"))
			}
			return errors.New("not yet")
		}
	}
	r, id := g.start(0)
	g.await(r, id, "a reason", func(s Status) bool { return s.State == Waiting && s.Reason == "not yet" })
	final.Store(true)
	if s := g.ends(r, id, Failed); s.Reason != "no way" || len(s.Counts) != 0 {
		t.Errorf("the result is %+v", s)
	}
}

func TestCancel(t *testing.T) {
	t.Run("drops", func(t *testing.T) {
		g := newRig(t)
		r, id := g.start(10)
		check(t, r.Cancel(t.Context(), id))
		g.ends(r, id, Cancelled)
	})
	t.Run("undoes", func(t *testing.T) {
		g := newRig(t)
		g.adjust = func(w *Work) {
			w.Cancel = func(*control.Record) (*Stage, error) { return NewStage("visit", "undone"), nil }
		}
		r, id := g.start(10)
		check(t, r.Pause(t.Context(), id))
		check(t, r.Cancel(t.Context(), id))
		check(t, r.Cancel(t.Context(), id))
		check(t, r.Resume(t.Context(), id, new(0)))
		if s := g.ends(r, id, Cancelled); s.Stage != 2 || s.Counts["undone"] != 2*perShard {
			t.Errorf("the result is %+v", s)
		}
	})
}

func TestOldResultsAreForgotten(t *testing.T) {
	g := newRig(t)
	g.adjust = func(w *Work) { w.Lanes = func(context.Context, *control.Epoch) ([]Lane, error) { return nil, nil } }
	r, first := g.start(0)
	for i := range keptResults + 2 {
		must(r.Wait(t.Context(), must(r.Start(t.Context(), "nothing", 0, NewStage("visit", fmt.Sprint(i))))))
	}
	redistest.Eventually(t, "old results to go", func() bool { return len(must(r.List(t.Context()))) == keptResults })
	if _, err := r.Status(t.Context(), first); err == nil || !strings.Contains(err.Error(), "there is no job") {
		t.Errorf("the oldest job gave %v", err)
	}
}

func TestAnotherProxysClientsSlowAJob(t *testing.T) {
	g := newRig(t)
	quiet, id := g.start(10)
	g.await(quiet, id, "an owner", func(s Status) bool { return s.Seen > 0 })
	if quiet.busy() {
		t.Error("an idle pool counts as busy")
	}
	var commands atomic.Uint64
	g.commands = func() uint64 { return commands.Add(10000) }
	g.run(g.runner(Options{}))
	redistest.Eventually(t, "the owner to hear of the load", quiet.busy)
}
