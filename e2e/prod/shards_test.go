package prod

import (
	"strings"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/redistest"
)

func TestDeadShard(t *testing.T) {
	t.Parallel()
	servers := redistest.StartN(t, 2)
	p := redistest.StartProxy(t, "--backend", "left="+servers[0].Addr, "--backend", "right="+servers[1].Addr)
	dead, alive := keyOn(t, p, servers[0]), keyOn(t, p, servers[1])
	l := newLoad(t)
	l.add(p.Addr, func(round int) []step { return []step{expect(number(round), "INCR", alive)} }, exactly)

	servers[0].Kill()
	awaitLog(t, p, "lost a link")
	c, start := redistest.Dial(t, p.Addr), time.Now()
	contains(t, c.Do("SET", dead, "refused"), "-ERR shard left is unavailable", "refused")
	t.Logf("the error took %v", time.Since(start))
	contains(t, c.Do("MSET", alive, "refused", dead, "refused"), "-ERR shard left is unavailable")
	l.advance()

	servers[0].Restart()
	redistest.Eventually(t, "the shard to be used again", func() bool { return c.Do("GET", dead) == "$-1\r\n" })
	c.Expect(number(1), "INCR", dead)
	l.advance()
}

func TestFrozenShard(t *testing.T) {
	t.Parallel()
	servers := redistest.StartN(t, 2)
	p := startLimited(t, "backend_timeout: 3s", "--backend", "left="+servers[0].Addr, "--backend", "right="+servers[1].Addr)
	frozen, alive := keyOn(t, p, servers[0]), keyOn(t, p, servers[1])
	worst := watchLatency(t, p, alive)

	servers[0].Freeze()
	c, start := redistest.Dial(t, p.Addr), time.Now()
	c.Send("INCR", frozen)
	// This client would send 4 GiB if the proxy took it.
	flood, set := redistest.Dial(t, p.Addr), redistest.Encode("SET", "{"+frozen+"}big", strings.Repeat("x", mib))
	flood.Timeout = 500 * time.Millisecond
	for range 4096 {
		if time.Since(start) > 2*time.Second || flood.TryWrite(set) != nil {
			break
		}
	}
	flood.Close()
	newcomer := redistest.Dial(t, p.Addr)
	contains(t, newcomer.Do("HELLO", "3"), "proto")
	newcomer.Expect(bulk("0"), "GET", alive)
	contains(t, c.Read(), "-ERR lost shard left", "outcome is unknown", "no reply for 3s")
	t.Logf("the first error took %v", time.Since(start))

	start = time.Now()
	const tries = 50
	for range tries {
		contains(t, c.Do("INCR", frozen), "-ERR shard left is unavailable")
	}
	each, peak := time.Since(start)/tries, memory(t, p, "VmHWM")
	t.Logf("later errors took %v each; peak memory %d MiB; worst latency on the other shard %v", each, peak/mib, worst())
	if each > 500*time.Millisecond || !affordable(peak, 200*mib) {
		t.Error("the frozen shard cost too much")
	}

	servers[0].Thaw()
	redistest.Eventually(t, "the shard to be used again", func() bool { return c.Do("GET", frozen)[0] == '$' })
	if got := c.Do("GET", frozen); got != bulk("0") && got != bulk("1") {
		t.Errorf("only the first INCR may have run, but the key is %q", got)
	}
}

func TestLostReplyIsNeverSentAgain(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	relay := redistest.StartRelay(t, server.Addr)
	p := redistest.StartProxy(t, "--backend", "only="+relay.Addr)
	c := redistest.Dial(t, p.Addr)
	// The script's reply is long enough that no other connection's is the one to be cut.
	const script = "redis.call('INCR', KEYS[1]) return string.rep('x', 1000000)"
	for i, send := range []func() string{
		func() string { return c.Do("EVAL", script, "1", "n") },
		func() string {
			c.Do("MULTI")
			c.Do("EVAL", script, "1", "n")
			return c.Do("EXEC")
		},
	} {
		relay.ResetAfter(500_000)
		contains(t, send(), "-ERR lost shard only", "outcome is unknown")
		c.Expect(number(i+1), "INCRBY", "n", "0")
	}
}

// watchLatency reads a key without a pause. The function that it returns stops
// it, and gives the longest wait.
func watchLatency(t *testing.T, p *redistest.Proxy, key string) func() time.Duration {
	var worst time.Duration
	var sent time.Time
	l := newLoad(t)
	l.add(p.Addr, func(int) []step {
		sent = time.Now()
		return []step{expect(bulk("0"), "GET", key)}
	}, func(s step, reply string) error {
		worst = max(worst, time.Since(sent))
		return exactly(s, reply)
	})
	l.advance()
	return func() time.Duration {
		l.advance()
		l.stop()
		return worst.Round(100 * time.Microsecond)
	}
}
