package dropin

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/redistest"
)

func TestSubscriptionsAreAsInRedis(t *testing.T) {
	p := start(t)
	publisher := p.twin()
	for _, protocol := range []string{"2", "3"} {
		w := p.twin()
		w.run("HELLO " + protocol)
		w.oracle.run("HELLO " + protocol)
		w.same("UNSUBSCRIBE; PUNSUBSCRIBE x")
		w.sameBytes("SUBSCRIBE a b a\r\nPSUBSCRIBE *\r\nSSUBSCRIBE a\r\n", 5)
		w.same("PING; PING hello; GET k; NOPE x")
		publisher.same("PUBLISH a 1; PUBLISH other 2; SPUBLISH a 3; SPUBLISH b 4; PUBSUB NUMSUB a c; PUBSUB NUMPAT; PUBSUB SHARDNUMSUB a")
		publisher.sameSet("PUBSUB CHANNELS; PUBSUB SHARDCHANNELS")
		w.sameBytes("", 4)
		w.same("PING; UNSUBSCRIBE a; PUNSUBSCRIBE; SUNSUBSCRIBE")
		publisher.same("PUBLISH a 5; PUBLISH b 6")
		w.sameBytes("UNSUBSCRIBE\r\nGET k\r\n", 3)
	}
	publisher.same("SUBSCRIBE a; RESET; GET k")
}

func TestEachMessageArrivesOnce(t *testing.T) {
	p := start(t)
	listener, publisher, keys := p.dial(), dial(t, p.another().Addr), p.spread("k", "")
	listener.run("SUBSCRIBE c")
	for i := range 100 {
		publisher.Send("PUBLISH", "c", strconv.Itoa(i))
	}
	for i := range 100 {
		publisher.next(":1\r\n")
		listener.next(array("message", "c", strconv.Itoa(i)))
	}
	for _, key := range keys {
		publisher.is(":1\r\n", "EVAL return(redis.call('publish','c',KEYS[1])) 1 "+key)
		listener.next(array("message", "c", key))
		equal(t, publisher.transact("DEL "+key, "PUBLISH c queued"), "*2\r\n:0\r\n:1\r\n")
		listener.next(array("message", "c", "queued"))
	}

	// Keyspace events come from every shard, and hashfold's own traffic does not show.
	listener.run("PSUBSCRIBE *")
	publisher.is(ok, "CONFIG SET notify-keyspace-events EA")
	p.MustRun("migrate", "start", rule, "--yes")
	for _, key := range keys {
		publisher.is(ok, "SET "+key+" v")
		listener.next(array("pmessage", "*", "__keyevent@0__:set", key))
	}
	listener.is(array("pong", ""), "PING")
}

func TestCountedMessageIsDeliveredWhileAShardLags(t *testing.T) {
	p := start(t)
	listener, publisher := p.dial(), p.dial()
	listener.run("SUBSCRIBE first")
	p.shards[2].Freeze()
	listener.Send("SUBSCRIBE", "c")
	redistest.Eventually(t, "a subscriber", func() bool { return publisher.run("PUBLISH c early") == ":1\r\n" })
	p.shards[2].Thaw()
	listener.next("*3\r\n"+bulk("subscribe")+bulk("c")+":2\r\n", array("message", "c", "early"))
}

func TestPubSubOutlastsADeadShard(t *testing.T) {
	p := start(t)
	old, publisher := p.dial(), p.dial()
	old.run("SUBSCRIBE c")
	p.shards[0].Kill()
	redistest.Eventually(t, "another shard to take over", func() bool { return !strings.HasPrefix(publisher.run("PUBLISH elsewhere m"), "-") })
	late := p.dial()
	contains(t, late.run("SUBSCRIBE c"), ":1\r\n")
	publisher.is(":2\r\n", "PUBLISH c down")

	p.shards[0].Restart()
	redistest.Eventually(t, "subscriptions to return", func() bool {
		return p.shards[0].Client().PubSubNumSub(t.Context(), "c").Val()["c"] == 2
	})
	for _, listener := range []conn{old, late} {
		listener.next(array("message", "c", "down"))
	}
	publisher.is(":2\r\n", "PUBLISH c up")
	for _, listener := range []conn{old, late} {
		listener.next(array("message", "c", "up"))
		listener.is(array("pong", ""), "PING")
	}
}

func TestSubscribingDoesNotWaitForAShardThatIsDown(t *testing.T) {
	p := start(t)
	listener, publisher, keys := p.dial(), p.dial(), p.spread("k", "")
	listener.run("SUBSCRIBE first")
	p.shards[2].Freeze()
	if listener.Send("SUBSCRIBE", "c"); listener.Silent(7 * time.Second) {
		t.Fatal("SUBSCRIBE waits out the backend timeout")
	}
	contains(t, listener.Read(), ":2\r\n")
	publisher.is(":1\r\n", "PUBLISH c down")
	listener.next(array("message", "c", "down"))

	// A shard that was only slow has missed nothing.
	p.shards[2].Thaw()
	redistest.Eventually(t, "the shard to catch up", func() bool {
		return publisher.run("EVAL return(redis.call('publish','c','up')) 1 "+keys[2]) == ":1\r\n"
	})
	listener.next(array("message", "c", "up"))
	contains(t, listener.run("UNSUBSCRIBE c"), ":1\r\n")
}

func TestSubscribingUsesUpASkippedReply(t *testing.T) {
	c := start(t).dial()
	c.Write("CLIENT REPLY SKIP\r\nSUBSCRIBE c\r\nPING 1\r\nPING 2\r\n")
	c.next("*3\r\n"+bulk("subscribe")+bulk("c")+":1\r\n", array("pong", "1"))
}
