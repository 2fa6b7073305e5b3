package dropin

import (
	"strings"
	"testing"
)

func TestBlockedClientsDelayNoOther(t *testing.T) {
	p := start(t)
	c, keys := p.dial(), p.spread("k", "")
	popper, ranker, reader := p.dial(), p.dial(), p.dial()
	popper.Write(with(keys, "PING\r\nBLPOP $0 0\r\nLLEN $0\r\n"))
	popper.next(pong)
	ranker.Send("BZPOPMIN", keys[1], "0")
	c.is(bulk("1-1"), with(keys, "XADD $2 1-1 old entry"))
	reader.Send("XREAD", "BLOCK", "0", "STREAMS", keys[2], "$")
	p.awaitBlocked(3)
	contains(t, c.run("INFO clients"), "blocked_clients:3\r\n")

	c.is(":2\r\n", with(keys, "RPUSH $0 a b"))
	popper.next(array(keys[0], "a"), ":1\r\n")
	c.is(":1\r\n", with(keys, "ZADD $1 2 m"))
	ranker.next(array(keys[1], "m", "2"))
	c.is(bulk("2-1"), with(keys, "XADD $2 2-1 f v"))
	reader.next("*1\r\n*2\r\n" + bulk(keys[2]) + "*1\r\n*2\r\n" + bulk("2-1") + array("f", "v"))

	c.is(ok, with(keys, "XGROUP CREATE $2 block $"))
	reader.Send("XREADGROUP", "GROUP", "block", "me", "BLOCK", "0", "STREAMS", keys[2], ">")
	p.awaitBlocked(1)
	c.is(bulk("3-1"), with(keys, "XADD $2 3-1 f v"))
	contains(t, reader.Read(), "3-1")
}

func TestBlockingTimeoutsAndErrors(t *testing.T) {
	p := start(t)
	w := p.twin()
	const lines = "BLPOP l 0.01; BLPOP l -1; BLPOP l x; BLMOVE {t}a {t}b LEFT LEFT 0.01; BZMPOP 0.01 1 z MIN; BLMPOP 0 0 l LEFT; " +
		"XREAD BLOCK 10 STREAMS s $; XREAD BLOCK x STREAMS s $; XREAD BLOCK 1 STREAMS s; SET k v; BLPOP k 0; XREAD BLOCK 0 STREAMS k $; WAIT 1 10"
	w.same(lines)
	w.run("HELLO 3")
	w.oracle.run("HELLO 3")
	w.same(lines)

	waiter := p.dial()
	id := strings.Trim(waiter.run("CLIENT ID"), ":\r\n")
	for how, want := range map[string]string{"TIMEOUT": nullArray, "ERROR": "-UNBLOCKED client unblocked via CLIENT UNBLOCK\r\n"} {
		waiter.Send("BLPOP", "l", "0")
		p.awaitBlocked(1)
		w.is(":1\r\n", "CLIENT UNBLOCK "+id+" "+how)
		waiter.next(want)
	}
}

func TestLeavingClientFreesItsConnection(t *testing.T) {
	p := start(t)
	c, leaver := p.dial(), p.dial()
	leaver.Send("BLPOP", "l", "0")
	p.awaitBlocked(1)
	leaver.Close()
	p.awaitBlocked(0)
	c.is(":1\r\n", "RPUSH l kept")
	c.is(bulk("kept"), "LPOP l")
}

func TestBlockedClientOutlastsAChange(t *testing.T) {
	p := start(t)
	c, keys := p.dial(), p.spread("user:", ":jobs")
	var waiters []conn
	for i, key := range keys {
		waiters = append(waiters, p.dial())
		waiters[i].Send("BLPOP", key, "0")
	}
	p.awaitBlocked(3)
	p.MustRun("migrate", "start", rule, "--yes")
	for i, key := range keys {
		c.is(":1\r\n", "RPUSH "+key+" job")
		waiters[i].next(array(key, "job"))
	}
}

func TestBlockingOnLegacyNames(t *testing.T) {
	eachMode(t, func(t *testing.T, p *pool) {
		w, waiter := p.twin(), p.dial()
		w.same("SET user:1:name ann; BLPOP user:1:name 0; XREAD BLOCK 0 STREAMS user:1:name $; BLPOP user:1:jobs 0.01; RPUSH user:1:jobs a b")
		w.same("BRPOPLPUSH user:1:jobs user:1:name 0; BLMOVE user:1:jobs user:1:done LEFT LEFT 0; BRPOP user:1:none user:1:jobs 0; DEL user:1:done")
		w.same("BRPOPLPUSH user:1:jobs user:1:done 0.01; BLMOVE user:1:jobs user:1:done UP LEFT 0; BLMOVE user:1:jobs user:1:done LEFT LEFT -1")

		waiter.Send("BRPOPLPUSH", "user:1:jobs", "user:1:done", "0")
		p.awaitBlocked(1)
		w.is(":2\r\n", "RPUSH user:1:jobs a b")
		waiter.next(bulk("b"))

		// The destination becomes a folded string while the client waits.
		waiter.Send("BRPOPLPUSH", "user:1:more", "user:1:late", "0")
		p.awaitBlocked(1)
		w.is(ok, "SET user:1:late text")
		w.is(":1\r\n", "RPUSH user:1:more c")
		contains(t, waiter.Read(), "-WRONGTYPE")
		w.is(array("c"), "LRANGE user:1:more 0 -1")
		w.is(bulk("text"), "GET user:1:late")
	})
}
