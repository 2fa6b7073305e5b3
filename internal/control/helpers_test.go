package control

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/redistest"
	"github.com/hashfold/hashfold/router"
)

func TestMain(m *testing.M) {
	// After many failed dials go-redis retries in a goroutine, which outlives Close by a second.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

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

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// options names the backends s0, s1 and so on.
func options(addrs ...string) Options {
	var o Options
	for i, addr := range addrs {
		o.Backends = append(o.Backends, Backend{Name: fmt.Sprint("s", i), Addr: must(endpoint.Parse(addr))})
	}
	return o
}

func openWith(t testing.TB, o Options) *Pool {
	t.Helper()
	if o.Log == nil {
		o.Log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	}
	p, err := Open(t.Context(), o)
	check(t, err)
	t.Cleanup(p.Close)
	return p
}

func open(t testing.TB, servers ...*redistest.Server) *Pool {
	t.Helper()
	return openWith(t, options(redistest.Addrs(servers)...))
}

func refusal(t testing.TB, o Options) error {
	t.Helper()
	p, err := Open(t.Context(), o)
	if err == nil {
		p.Close()
		t.Fatal("the pool opened")
	}
	return err
}

// openRelayed returns a proxy whose way to each server can be broken.
func openRelayed(t testing.TB, servers []*redistest.Server) (*Pool, []*redistest.Relay) {
	t.Helper()
	var relays []*redistest.Relay
	var addrs []string
	for _, s := range servers {
		relay := redistest.StartRelay(t, s.Addr)
		relays, addrs = append(relays, relay), append(addrs, relay.Addr)
	}
	return openWith(t, options(addrs...)), relays
}

func addJob(r *Record) error {
	r.Jobs = append(r.Jobs, Job{ID: len(r.Jobs) + 1, Kind: "test"})
	return nil
}

func change(t testing.TB, p *Pool, edit func(*Record) error) *Record {
	t.Helper()
	r, err := p.Change(t.Context(), edit)
	check(t, err)
	return r
}

func addShard(name, addr string) func(*Record) error {
	return func(r *Record) (err error) {
		r.From = &Layout{Routing: r.Routing}
		r.Shards = append(r.Shards, Shard{name, addr})
		r.Routing, err = r.Routing.Add(router.Shard{Name: name})
		return err
	}
}

func dropShard(name string) func(*Record) error {
	return func(r *Record) (err error) {
		r.Shards = slices.Delete(r.Shards, r.Index(name), r.Index(name)+1)
		r.From = nil
		r.Routing, err = r.Routing.Remove(name)
		return err
	}
}

func awaitVersion(t testing.TB, version uint64, pools ...*Pool) {
	t.Helper()
	for _, p := range pools {
		redistest.Eventually(t, fmt.Sprint("version ", version), func() bool { return p.Current().Record().Version == version })
	}
}

func awaitStored(t testing.TB, p *Pool, servers ...*redistest.Server) {
	t.Helper()
	for _, s := range servers {
		redistest.Eventually(t, "the record on "+s.Addr, func() bool {
			return s.Client().HGet(t.Context(), keyspace.Control, "rev").Val() == fmt.Sprint(p.document().rev())
		})
	}
}

// do runs a command on the shard of its first argument, as a session would.
func do(ctx context.Context, p *Pool, args ...any) (any, error) {
	for {
		e, err := p.Enter(ctx, 0)
		if err != nil {
			return nil, err
		}
		reply, err := e.Client(e.Locate(0, fmt.Append(nil, args[1]), nil), 0).Do(ctx, args...).Result()
		if e.Leave(0); !Stale(err) {
			return reply, err
		}
	}
}

// abandon publishes a change on one server and goes no further, as an author
// that died would.
func abandon(t testing.TB, p *Pool, s *redistest.Server, edit func(*Record) error, options ...ChangeOption) *document {
	t.Helper()
	doc, err := p.propose(t.Context(), edit, options)
	check(t, err)
	p.Close()
	check(t, s.Client().HSet(t.Context(), keyspace.Control, "rev", doc.rev(), "record", doc.encode()).Err())
	return doc
}

func fillMemory(t testing.TB, servers ...*redistest.Server) {
	t.Helper()
	for _, s := range servers {
		check(t, s.Client().ConfigSet(t.Context(), "maxmemory", "1").Err())
		wantError(t, s.Client().Set(t.Context(), "more", "1", 0).Err(), "OOM")
	}
}
