package dropin

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/redistest"
)

func TestDeadShardsKeysAreNotRehashed(t *testing.T) {
	p := start(t)
	c, keys := p.dial(), p.spread("k", "")
	p.shards[1].Kill()
	c.fails(with(keys, "SET $1 v"), "shard")
	c.fails(with(keys, "MGET $0 $1"), "shard")
	for _, line := range []string{"KEYS *", "DBSIZE", "SCAN 0", "FLUSHALL", "SUNION $0 $1", "BLPOP $1 0", "WATCH $1"} {
		c.fails(with(keys, line), p.shards[1].Addr)
	}
	c.is(ok, with(keys, "MSET $0 a $2 c"))
	contains(t, c.run("INFO"), "hashfold_shards_up:2\r\n")
	p.restart(1, keys[1])
	c.is("*3\r\n"+bulk("a")+null+bulk("c"), with(keys, "MGET $0 $1 $2"))
}

func TestClientThatNeverReadsIsPaused(t *testing.T) {
	p := start(t)
	c, hoarder := p.dial(), p.dial()
	const size, asked = 1 << 20, 2000
	c.Expect(ok, "SET", "big", strings.Repeat("x", size))
	hoarder.Write(strings.Repeat(array("GET", "big")+array("INCR", "served"), asked))

	served := func() int {
		n, _ := strconv.Atoi(strings.Split(c.run("GET served")+"\r\n", "\r\n")[1])
		return n
	}
	redistest.Eventually(t, "the first replies", func() bool { return served() > 0 })
	for before := 0; before != served(); c.Silent(200 * time.Millisecond) {
		before = served()
	}
	if n := served(); n > 200 {
		t.Errorf("the proxy holds %d replies of 1 MiB for a client that reads none", n)
	}
}

func TestBothCopiesAgree(t *testing.T) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		p := startOn(t, v, "--migrate", rule)
		equal(t, p.dial().transact("SET user:1:a 1", "INCR user:1:a", "SET user:1:b x", "EXPIRE user:1:b 1000"), "*4\r\n"+ok+":2\r\n"+ok+":1\r\n")
		home := 0
		for home < 2 && !p.stored(home, "user:1") {
			home++
		}
		backend := dial(t, p.shards[home].Addr)
		backend.is(array("2", "x"), "MGET user:1:a user:1:b")
		backend.is(bulk("2"), "HGET user:1 a")
		// Where a field cannot hold the expiry, there must be no field to outlive the string.
		if v == redistest.Redis88 || backend.run("HGET user:1 b") != null {
			backend.is(bulk("x"), "HGET user:1 b")
			backend.is("*1\r\n"+backend.run("PEXPIRETIME user:1:b"), "HPEXPIRETIME user:1 FIELDS 1 b")
		}
	})
}
