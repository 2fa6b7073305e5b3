package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
)

func TestServeFollowsSentinel(t *testing.T) {
	t.Parallel()
	group := redistest.StartSentinel(t)
	url := fmt.Sprintf("sentinel://%s/%s", strings.Join(redistest.Addrs(group.Sentinels), ","), group.Name)
	p := redistest.StartProxy(t, "--backend", "a="+url, "--migrate", "user:<id>:<field>")
	c, replica := redistest.Dial(t, p.Addr), group.Replica.Client()
	c.Expect("+OK\r\n", "SET", "user:1:name", "before")
	redistest.Eventually(t, "replication", func() bool { return replica.Exists(t.Context(), "user:1").Val() == 1 })

	group.Master.Kill()
	redistest.Eventually(t, "a write after the failover", func() bool { return c.Do("SET", "user:2:name", "after") == "+OK\r\n" })
	c.Expect(redistest.Bulk("before"), "GET", "user:1:name")
	if got := replica.HGet(t.Context(), "user:2", "name").Val(); got != "after" {
		t.Errorf("the new master has %q in the field", got)
	}
}

func TestServeRecognisesACluster(t *testing.T) {
	t.Parallel()
	cluster, admin := redistest.StartCluster(t, 3, 0), redistest.FreeAddr(t)
	p := redistest.StartProxy(t, "--backend", cluster.Masters[0].Addr, "--admin", admin, "--migrate", "user:{<id>}:<field>")
	c := redistest.Dial(t, p.Addr)
	c.Expect("+OK\r\n", "MSET", "a", "1", "b", "2", "c", "3", "user:{1}:name", "4")
	c.Expect("*4\r\n"+redistest.Bulk("1")+redistest.Bulk("2")+redistest.Bulk("3")+redistest.Bulk("4"), "MGET", "a", "b", "c", "user:{1}:name")
	for _, master := range cluster.Masters {
		adminAwait(t, "http://"+admin+"/metrics",
			fmt.Sprintf("hashfold_shard_share{shard=%q} 0.33", master.Addr), fmt.Sprintf("hashfold_shard_keys{shard=%q}", master.Addr))
	}
}
