package control

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/redistest"
)

func startReplica(t *testing.T, of *redistest.Server, opts ...redistest.Option) *redistest.Server {
	check(t, of.Client().ConfigSet(t.Context(), "repl-diskless-sync-delay", "0").Err())
	replica := redistest.Start(t, append(opts, redistest.WithArgs("--replicaof", "127.0.0.1", of.Port()))...)
	replica.AwaitSync()
	return replica
}

func TestReplaceLosesNoWrite(t *testing.T) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		ctx := t.Context()
		servers := redistest.StartN(t, 2, redistest.WithVersion(v))
		pools := []*Pool{open(t, servers...), open(t, servers...)}
		var acked atomic.Int64
		stop := load(t, pools, func(p *Pool) error {
			_, err := do(ctx, p, "INCR", "foo")
			acked.Add(1)
			time.Sleep(time.Millisecond)
			return err
		})
		heir := startReplica(t, servers[1], redistest.WithVersion(v))
		r := must(pools[0].Replace(ctx, "s1", must(endpoint.Parse(heir.Addr)), true))
		equal(t, "address", r.Shards[1].Addr, heir.Addr)
		before := acked.Load()
		redistest.Eventually(t, "more writes", func() bool { return acked.Load() > before+10 })
		stop()
		equal(t, "counter", heir.Client().Get(ctx, "foo").Val(), fmt.Sprint(acked.Load()))
		equal(t, "tombstone", must(servers[1].Client().HGet(ctx, keyspace.Control, "shard").Result()), "")
		equal(t, "address for a proxy with the old list", open(t, servers...).Current().Shard(1).Addr, heir.Addr)
	})
}

func TestReplaceByDeadAuthor(t *testing.T) {
	t.Parallel()
	for _, cutLoose := range []bool{false, true} {
		s := redistest.Start(t)
		author, heir := open(t, s), startReplica(t, s)
		doc := must(author.propose(t.Context(), func(r *Record) error {
			r.Shards[0].Addr = heir.Addr
			return nil
		}, []ChangeOption{Replace("s0", true)}))
		author.Close()
		want := heir.Addr
		if cutLoose {
			check(t, heir.Client().Do(t.Context(), "REPLICAOF", "NO", "ONE").Err())
			want = s.Addr
		}
		check(t, s.Client().Set(t.Context(), "last", "write", 0).Err())
		check(t, s.Client().HSet(t.Context(), keyspace.Control, "rev", doc.rev(), "record", doc.encode()).Err())
		p := open(t, s)
		equal(t, "last write", must(do(t.Context(), p, "GET", "last")), "write")
		equal(t, "address", p.Current().Shard(0).Addr, want)
		_, err := p.result(doc)
		equal(t, "failed", err != nil, cutLoose)
	}
}

func TestReplaceFailsIfTheOldServerDiesMidway(t *testing.T) {
	t.Parallel()
	servers := redistest.StartN(t, 2)
	p, heir := open(t, servers...), startReplica(t, servers[0])
	doc := must(p.propose(t.Context(), func(r *Record) error {
		r.Shards[0].Addr = heir.Addr
		return nil
	}, []ChangeOption{Replace("s0", true)}))
	servers[0].Stop()
	check(t, p.complete(doc, time.Now().Add(-deference)))
	_, err := p.result(doc)
	wantError(t, err, "failed before its replica could catch up")
	equal(t, "address", p.Current().Shard(0).Addr, servers[0].Addr)
	must(do(t.Context(), p, "SET", "foo", "v"))
}

func TestReplaceDeadShard(t *testing.T) {
	t.Parallel()
	for _, n := range []int{1, 2} {
		servers, heir := redistest.StartN(t, n), redistest.Start(t)
		p, addr := open(t, servers...), must(endpoint.Parse(heir.Addr))
		_, err := p.Replace(t.Context(), "s0", addr, true)
		wantError(t, err, "not a replica")
		servers[0].Stop()
		redistest.Eventually(t, "ill health", func() bool { return !p.Current().Healthy(0) })
		must(p.Replace(t.Context(), "s0", addr, false))
		must(do(t.Context(), p, "SET", "bar", "v"))
		equal(t, "value", heir.Client().Get(t.Context(), "bar").Val(), "v")
		awaitStored(t, p, append(servers[1:], heir)...)
	}
}
