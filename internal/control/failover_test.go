package control

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/redistest"
	"github.com/hashfold/hashfold/router"
)

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	group := redistest.StartSentinel(t)
	p := openWith(t, options("sentinel://"+strings.Join(redistest.Addrs(group.Sentinels), ",")+"/"+group.Name))
	change(t, p, addJob)
	awaitStored(t, p, group.Replica)
	old := must(p.Enter(ctx, 0))
	defer old.Leave(0)
	c := must(old.Dial(ctx, 0, DialOptions{}))
	equal(t, "master", c.Target, group.Master.Addr)

	// The old master stays up, and would take writes for seconds more.
	redistest.Eventually(t, "a failover to start", func() bool {
		return group.Sentinels[0].Client().Do(ctx, "SENTINEL", "FAILOVER", group.Name).Err() == nil
	})
	<-old.Done()
	equal(t, "master for a dial in mid-failover", must(old.Dial(ctx, 0, DialOptions{})).Target, group.Replica.Addr)
	redistest.Eventually(t, "the old master's connections to close", c.Closed)
	equal(t, "version", p.Current().Record().Version, 2)
	must(do(ctx, p, "SET", "after", "v"))
	equal(t, "value on the new master", group.Replica.Client().Get(ctx, "after").Val(), "v")
	redistest.Eventually(t, "a change", func() bool {
		_, err := p.Change(ctx, addJob)
		return err == nil
	})
	wantError(t, refusal(t, options(group.Sentinels[0].Addr)), "this is a Sentinel")
}

// owner returns the node to which p routes key.
func owner(p *Pool, c *redistest.Cluster, key string) *redistest.Server {
	e := p.Current()
	for _, s := range c.Nodes() {
		if s.Addr == e.Shard(e.Place([]byte(key))).Addr {
			return s
		}
	}
	return nil
}

func TestCluster(t *testing.T) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		ctx := t.Context()
		c := redistest.StartCluster(t, 3, 0, redistest.WithVersion(v))
		p, other := open(t, c.Masters[0]), open(t, c.Masters[1:]...)
		e := p.Current()
		equal(t, "cluster", e.Cluster(), true)
		equal(t, "shards", e.NumShards(), 3)
		equal(t, "databases", e.Databases(), 1)
		for i := range 30 {
			must(do(ctx, other, "SET", fmt.Sprint("key", i), i))
		}
		held := other.Current()
		equal(t, "shards in the changed record", len(change(t, p, addJob).Shards), 3)
		<-held.Done()
		_, err := p.Change(ctx, dropShard(e.Shard(0).Name))
		wantError(t, err, "places its own keys")
		wantError(t, refusal(t, options(c.Masters[0].Addr, redistest.Start(t).Addr)), "not part of the Redis Cluster")

		check(t, p.State().Set(ctx, "cursor", "17"))
		check(t, p.Flush(ctx, AllDatabases, false))
		equal(t, "state after a flush", must(other.State().Get(ctx, "cursor")), "17")
		var keys int64
		for _, s := range c.Masters {
			keys += s.Client().DBSize(ctx).Val()
		}
		equal(t, "keys after a flush", keys, 2)

		// Changes work at each step of the migration of the record's own slot.
		slot, from, to := router.Slot([]byte(keyspace.Control)), owner(p, c, keyspace.Control), c.Masters[0]
		if from == to {
			to = c.Masters[1]
		}
		check(t, to.Client().Do(ctx, "CLUSTER", "SETSLOT", slot, "IMPORTING", from.NodeID()).Err())
		check(t, from.Client().Do(ctx, "CLUSTER", "SETSLOT", slot, "MIGRATING", to.NodeID()).Err())
		change(t, other, addJob)
		check(t, from.Client().Do(ctx, "MIGRATE", "127.0.0.1", to.Port(), keyspace.Control, 0, 5000).Err())
		change(t, p, addJob)
		for _, s := range []*redistest.Server{to, from} {
			check(t, s.Client().Do(ctx, "CLUSTER", "SETSLOT", slot, "NODE", to.NodeID()).Err())
		}
		p.Redirect(to.Addr)
		redistest.Eventually(t, "the new owner", func() bool { return owner(p, c, keyspace.Control) == to })
		equal(t, "jobs", len(change(t, other, addJob).Jobs), 4)

		newcomer := redistest.Start(t, redistest.WithVersion(v), redistest.WithArgs("--cluster-enabled", "yes"))
		check(t, to.Client().ClusterMeet(ctx, "127.0.0.1", newcomer.Port()).Err())
		redistest.Eventually(t, "the master without slots", func() bool {
			_, ok := p.Current().ShardAt(newcomer.Addr)
			return ok
		})
	})
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := redistest.StartCluster(t, 3, 1)
	p := open(t, c.Masters...)
	want := change(t, p, addJob)
	home := owner(p, c, keyspace.Control)
	check(t, home.Client().Set(ctx, "{"+keyspace.Control+"}k", "v", 0).Err())
	redistest.Eventually(t, "replication", func() bool { return home.Client().Wait(ctx, 1, 1e9).Val() == 1 })
	home.Stop()
	redistest.Eventually(t, "service from the replica", func() bool {
		value, _ := do(ctx, p, "GET", "{"+keyspace.Control+"}k")
		return value == "v"
	})
	redistest.Eventually(t, "a change", func() bool {
		_, err := p.Change(ctx, addJob)
		return err == nil
	})
	equal(t, "pool for a new proxy", open(t, c.Masters...).Current().Record().Pool, want.Pool)
}
