package prod

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/redistest"
)

const pong = "+PONG\r\n"

func oneShard(t *testing.T) []string { return redistest.BackendArgs(redistest.Start(t)) }

func closes(t *testing.T, c *redistest.Conn) {
	t.Helper()
	if !c.Closed() {
		t.Fatal("the connection is still open")
	}
}

func TestMaxClients(t *testing.T) {
	t.Parallel()
	p := startLimited(t, "max_clients: 2", oneShard(t)...)
	admitted := func() (c *redistest.Conn) {
		redistest.Eventually(t, "room for a client", func() bool {
			c = redistest.Dial(t, p.Addr)
			return exchange(c, []step{expect(pong, "PING")}, exactly) == nil
		})
		return c
	}
	first, second := admitted(), admitted()
	third := redistest.Dial(t, p.Addr)
	reads(t, third, "-ERR max number of clients reached\r\n")
	closes(t, third)
	first.Close()
	admitted()
	second.Expect(pong, "PING")
}

func TestRequestLimits(t *testing.T) {
	t.Parallel()
	p := startLimited(t, "max_request: 1MiB, max_value: 100KiB, max_arguments: 50", oneShard(t)...)
	value := strings.Repeat("x", 100<<10)
	c := redistest.Dial(t, p.Addr)
	c.Expect(ok, "SET", "k", value)
	c.Expect(number(49), append([]string{"EXISTS"}, strings.Split(strings.Repeat("k", 49), "")...)...)
	// The limit is on what waits, not on a pipeline's length.
	c.Write(strings.Repeat(redistest.Encode("SET", "k", value), 30))
	for range 30 {
		reads(t, c, ok)
	}
	c.Do("MULTI")
	for range 10 {
		c.Expect("+QUEUED\r\n", "SET", "queued", value)
	}
	contains(t, c.Do("SET", "queued", value), "max_request")
	contains(t, c.Do("EXEC"), "EXECABORT")
	c.Expect(number(0), "EXISTS", "queued")

	for request, want := range map[string]string{
		"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$102401\r\n": "invalid bulk length",
		"*51\r\n": "invalid multibulk length",
		("*50\r\n" + strings.Repeat(bulk(value), 11))[:mib+1]: "max_request",
	} {
		c := redistest.Dial(t, p.Addr)
		c.Write(request)
		contains(t, c.Read(), want)
		closes(t, c)
	}
}

func TestMaxRequestTotal(t *testing.T) {
	t.Parallel()
	p := startLimited(t, "max_request_total: 5MiB", oneShard(t)...)
	set := redistest.Encode("SET", "k", strings.Repeat("x", 3*mib))
	holder, late, small := redistest.Dial(t, p.Addr), redistest.Dial(t, p.Addr), redistest.Dial(t, p.Addr)
	holder.Expect(ok, "MULTI")
	holder.Write(set)
	reads(t, holder, "+QUEUED\r\n")
	time.Sleep(200 * time.Millisecond) // input is counted just after the reply is sent
	// A request that arrives whole in one read runs at once, so this one stays unfinished.
	_ = late.TryWrite(set[:len(set)-1]) // it may be cut off half way
	awaitLog(t, p, "limit=max_request_total")
	small.Expect(number(0), "EXISTS", "k")

	// What has run, and what a closed client held, no longer counts.
	holder.Expect(array(ok), "EXEC")
	holder.Expect(pong, "PING")
	for range 3 {
		small.Write(set)
		reads(t, small, ok)
	}
}

func TestLimitsBeforeLogin(t *testing.T) {
	t.Parallel()
	p := startConfigured(t, "password: secret\n", oneShard(t)...)
	for request, want := range map[string]string{
		"*11\r\n":                        "unauthenticated multibulk length",
		"*2\r\n$4\r\nAUTH\r\n$16385\r\n": "unauthenticated bulk length",
	} {
		c := redistest.Dial(t, p.Addr)
		c.Write(request)
		contains(t, c.Read(), want)
		closes(t, c)
	}

	// Nor may a stranger pile up refusals that it does not read.
	c, pings := redistest.Dial(t, p.Addr), strings.Repeat("PING\r\n", 100_000)
	for i := 0; c.TryWrite(pings) == nil; i++ {
		if i == 100 {
			t.Fatal("the proxy took 60 MB from a stranger that reads nothing")
		}
	}

	c = redistest.Dial(t, p.Addr)
	c.Write(redistest.Encode("AUTH", "secret") + redistest.Encode("SET", "k", strings.Repeat("x", 2*mib)))
	reads(t, c, ok)
	reads(t, c, ok)
}

func TestMaxOutput(t *testing.T) {
	t.Parallel()
	p := startLimited(t, "max_output: 8MiB", oneShard(t)...)
	c, value := redistest.Dial(t, p.Addr), strings.Repeat("x", mib)
	c.Expect(ok, "SET", "k", value)
	c.Expect(array(bulk(value), bulk(value)), "MGET", "k", "k")

	greedy := redistest.Dial(t, p.Addr)
	greedy.Send(append([]string{"MGET"}, strings.Split(strings.Repeat("k", 20), "")...)...)
	closes(t, greedy)
	awaitLog(t, p, "limit=max_output\n")

	subscriber := redistest.Dial(t, p.Addr)
	subscriber.Do("SUBSCRIBE", "news")
	redistest.Eventually(t, "a subscriber that never reads to be closed", func() bool {
		c.Do("PUBLISH", "news", value)
		return strings.Count(p.Log(), "limit=max_output\n") == 2
	})
	c.Expect(bulk(value), "GET", "k")
}

func TestMaxOutputTotal(t *testing.T) {
	t.Parallel()
	p := startLimited(t, "max_output_total: 32MiB", oneShard(t)...)
	c, value := redistest.Dial(t, p.Addr), strings.Repeat("x", 100<<10)
	c.Expect(ok, "SET", "k", value)
	for range 4 {
		redistest.Dial(t, p.Addr).Write(strings.Repeat("GET k\r\n", 250))
	}
	awaitLog(t, p, "limit=max_output_total")
	c.Expect(bulk(value), "GET", "k")
}

func TestIdleTimeout(t *testing.T) {
	t.Parallel()
	p := startLimited(t, "idle_timeout: 2s", oneShard(t)...)
	dial := func() *redistest.Conn { return redistest.Dial(t, p.Addr) }
	subscriber, blocked, busy, uploading := dial(), dial(), dial(), dial()
	subscriber.Do("SUBSCRIBE", "news")
	blocked.Send("BLPOP", "jobs", "0")
	uploading.Write("ECHO ")
	// The second idle client outlasts any timeout of the others.
	for range 2 {
		idle := dial()
		idle.Expect(pong, "PING")
		redistest.Eventually(t, "an idle client to be closed", func() bool {
			busy.Expect(pong, "PING")
			uploading.Write("x")
			return !idle.Silent(50 * time.Millisecond)
		})
		closes(t, idle)
	}
	uploading.Write("\r\n")
	contains(t, uploading.Read(), "xxx")
	hears(t, p, subscriber, "PUBLISH", "news")
	popped(t, p, blocked, "jobs")
}

func TestHugePipelineWrittenBeforeAnyRead(t *testing.T) {
	t.Parallel()
	// With this limit the proxy soon stops running commands, but must go on reading them.
	p := startLimited(t, "max_output: 16MiB", redistest.BackendArgs(redistest.StartN(t, 2)...)...)
	c, value := redistest.Dial(t, p.Addr), strings.Repeat("x", 200)
	c.Expect(ok, "SET", "k", value)
	const pairs = 200_000
	c.Write(strings.Repeat(redistest.Encode("INCR", strings.Repeat("n", 60))+redistest.Encode("GET", "k"), pairs))
	for i := range pairs {
		reads(t, c, number(i+1))
		reads(t, c, bulk(value))
	}
}

func TestHalfClosedClientGetsItsReplies(t *testing.T) {
	t.Parallel()
	p := startLimited(t, "max_output: 16MiB", oneShard(t)...)
	value := strings.Repeat("x", 100<<10)
	must(t, p.Client().Set(t.Context(), "k", value, 0).Err())
	for _, gets := range []int{1, 400} {
		c := redistest.Dial(t, p.Addr)
		c.Write(strings.Repeat("GET k\r\n", gets) + "PING\r\n")
		must(t, c.Socket.(*net.TCPConn).CloseWrite())
		time.Sleep(200 * time.Millisecond) // lets replies pile up
		for range gets {
			reads(t, c, bulk(value))
		}
		reads(t, c, pong)
		closes(t, c)
	}
}

func TestClientThatNeverReads(t *testing.T) {
	// A client whose replies have been small is given larger batches.
	for name, small := range map[string]int{"new": 0, "after small replies": 10_000} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			p := redistest.StartProxy(t, "--backend", server.Addr)
			c, value := redistest.Dial(t, p.Addr), strings.Repeat("x", mib)
			must(t, p.Client().Set(t.Context(), "big", value, 0).Err())
			key := keyOn(t, p, server)
			c.Write(strings.Repeat(redistest.Encode("GET", key), small))
			for range small {
				c.Read()
			}
			worst := watchLatency(t, p, key)
			c.Write(strings.Repeat(redistest.Encode("GET", "big"), 3000))
			time.Sleep(1500 * time.Millisecond)
			latency, peak := worst(), memory(t, p, "VmHWM")
			t.Logf("peak memory %d MiB; another client's worst latency %v", peak/mib, latency)
			if !affordable(peak, 700*mib) || latency > 10*time.Second {
				t.Error("the client cost too much")
			}
			for range 300 {
				reads(t, c, bulk(value))
			}
		})
	}
}

func TestIdleClientsAreCheap(t *testing.T) {
	const clients, budget = 10_000, 32 << 10
	p := redistest.StartProxy(t, oneShard(t)...)
	must(t, p.Client().Set(t.Context(), "k", "v", 0).Err())
	before := memory(t, p, "VmRSS")
	// A hundred at a time, as a fleet's connections would come.
	for range clients / 100 {
		conns := make([]*redistest.Conn, 100)
		for i := range conns {
			conns[i] = redistest.Dial(t, p.Addr)
			conns[i].Send("GET", "k")
		}
		for _, c := range conns {
			reads(t, c, bulk("v"))
		}
	}
	contains(t, p.Client().Info(t.Context(), "clients").Val(), fmt.Sprint("connected_clients:", clients+1))
	each := (memory(t, p, "VmRSS") - before) / clients
	if t.Logf("an idle client costs %.1f KiB", float64(each)/1024); !affordable(each, budget) {
		t.Errorf("that is over %d KiB", budget>>10)
	}
}
