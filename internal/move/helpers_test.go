package move

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/redistest"
	"github.com/hashfold/hashfold/router"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a pool of one shard, old, all of whose keys are to move to another, new.
type rig struct {
	*Mover
	t              testing.TB
	runner         *job.Runner
	old, new       *redistest.Server
	source, target *redistest.Conn
	id             int
}

func newRig(t testing.TB, options ...redistest.Option) *rig {
	servers := redistest.StartN(t, 2, options...)
	return rigOn(t, servers[0], servers[1])
}

func rigOn(t testing.TB, source, target *redistest.Server) *rig {
	g := &rig{t: t, old: source, new: target, source: redistest.Dial(t, source.Addr), target: redistest.Dial(t, target.Addr)}
	g.Mover, g.runner = g.proxy()
	return g
}

// proxy returns the mover and runner of one more proxy.
func (g *rig) proxy() (*Mover, *job.Runner) {
	pool := must(control.Open(g.t.Context(), control.Options{Backends: []control.Backend{{Name: "old", Addr: must(endpoint.Parse(g.old.Addr))}}}))
	g.t.Cleanup(pool.Close)
	runner := job.NewRunner(pool, job.Options{})
	return New(pool, runner), runner
}

func layoutOf(shard string, pins ...string) control.Layout {
	return control.Layout{Routing: router.Spec{Scheme: router.Slots, Shards: []router.Shard{{Name: shard}}, Pins: pins}}
}

// begin starts the move, but not its job.
func (g *rig) begin(pins ...string) { g.beginAt(g.new.Addr, pins...) }

func (g *rig) beginAt(addr string, pins ...string) {
	must(g.pool.Change(g.t.Context(), func(rec *control.Record) error {
		rec.Shards = append(rec.Shards, control.Shard{Name: "new", Addr: must(endpoint.Parse(addr)).String()})
		g.id = job.Add(rec, "move all", 0, Stage())
		return Begin(rec, layoutOf("new", pins...))
	}))
}

func (g *rig) runJob() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { g.runner.Run(ctx) })
	g.t.Cleanup(func() {
		cancel()
		running.Wait()
	})
}

func (g *rig) awaitJob() job.Status {
	g.t.Helper()
	ctx, cancel := context.WithTimeout(g.t.Context(), 3*redistest.Timeout)
	defer cancel()
	s, err := g.runner.Wait(ctx, g.id)
	if err != nil || s.State != job.Done {
		g.t.Fatalf("%v: %+v", err, must(g.runner.Status(g.t.Context(), g.id)))
	}
	return s
}

func bring(m *Mover, keys ...string) error {
	names := make([][]byte, len(keys))
	for i, key := range keys {
		names[i] = []byte(key)
	}
	ctx := context.Background()
	return job.Inside(ctx, m.pool, func(ep *control.Epoch) error { return m.Bring(ctx, ep, 0, names) })
}

// lua runs a script that must not fail.
func lua(c *redistest.Conn, format string, args ...any) {
	c.Expect(":1\r\n", "EVAL", fmt.Sprintf(format, args...)+" return 1", "0")
}

// stalledRoute is a route of another proxy, for a test to take step by step.
func (g *rig) stalledRoute() *route {
	m, _ := g.proxy()
	return m.trafficOf(m.pool.Current()).route(way{source: 0, target: 1})
}
