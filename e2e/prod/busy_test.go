package prod

import (
	"strings"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/redistest"
)

// hold keeps a server busy with a script until release is called.
func hold(t *testing.T, s *redistest.Server) (release func()) {
	script, other := redistest.Dial(t, s.Addr), redistest.Dial(t, s.Addr)
	other.Expect(ok, "CONFIG", "SET", "lua-time-limit", "10")
	script.Send("EVAL", "while true do end", "0")
	redistest.Eventually(t, "BUSY", func() bool { return strings.HasPrefix(other.Do("PING"), "-BUSY") })
	return func() {
		other.Expect(ok, "SCRIPT", "KILL")
		script.Read()
	}
}

func TestSubscribingOnABusyShard(t *testing.T) {
	t.Parallel()
	servers := redistest.StartN(t, 2)
	p := redistest.StartProxy(t, redistest.BackendArgs(servers...)...)
	old, fresh, publisher := redistest.Dial(t, p.Addr), redistest.Dial(t, p.Addr), redistest.Dial(t, p.Addr)
	old.Do("SUBSCRIBE", "kept")
	old.Do("SUBSCRIBE", "left")
	release, start := hold(t, servers[0]), time.Now()
	contains(t, fresh.Do("SUBSCRIBE", "news"), "-BUSY")
	contains(t, old.Do("SUBSCRIBE", "news"), "-BUSY")
	contains(t, old.Do("UNSUBSCRIBE", "left"), "unsubscribe")
	if took := time.Since(start); took > 5*time.Second {
		t.Errorf("the replies took %v", took)
	}
	release()

	publisher.Expect(number(1), "PUBLISH", "kept", "one")
	reads(t, old, redistest.Encode("message", "kept", "one"))
	contains(t, old.Do("SUBSCRIBE", "news"), "subscribe")
	publisher.Expect(number(1), "PUBLISH", "news", "two")
	reads(t, old, redistest.Encode("message", "news", "two"))
	redistest.Eventually(t, "the shard to drop the channel", func() bool { return publisher.Do("PUBLISH", "left", "three") == number(0) })
}

func TestSubscriberReturnsToABusyShard(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	relay := redistest.StartRelay(t, server.Addr)
	p := redistest.StartProxy(t, "--backend", relay.Addr)
	subscriber := redistest.Dial(t, p.Addr)
	subscriber.Do("SUBSCRIBE", "news")
	release := hold(t, server)
	relay.Drop()
	time.Sleep(700 * time.Millisecond) // for it to connect again
	release()
	hears(t, p, subscriber, "PUBLISH", "news")
}
