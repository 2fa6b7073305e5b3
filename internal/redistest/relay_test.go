package redistest

import (
	"testing"
	"time"
)

func TestRelay(t *testing.T) {
	s := Start(t)
	direct := Dial(t, s.Addr)
	r := StartRelay(t, s.Addr)
	connect := func() *Conn {
		c := Dial(t, r.Addr)
		c.Expect("+PONG\r\n", "PING")
		return c
	}

	c := connect()
	r.ResetAfter(6)
	c.Send("ECHO", "hello")
	if got, err := c.TryRead(); err == nil || got != "$5\r\nhe" {
		t.Errorf("reset in mid-reply: got %q, %v", got, err)
	}

	c = connect()
	r.Blackhole()
	c.Send("INCR", "n")
	if !c.Silent(30 * time.Millisecond) {
		t.Error("a reply crossed a blackhole")
	}
	direct.Expect(":0\r\n", "EXISTS", "n")
	r.Heal()
	if got := c.Read(); got != ":1\r\n" {
		t.Errorf("after a blackhole: %q", got)
	}

	const delay = 30 * time.Millisecond
	r.Delay(delay)
	start := time.Now()
	c.Expect("+PONG\r\n", "PING")
	if took := time.Since(start); took < delay {
		t.Errorf("a delayed reply took %v", took)
	}

	r.Cut()
	if !c.Closed() {
		t.Error("a connection outlived a cut")
	}
	if NewClient(t, r.Addr).Ping(t.Context()).Err() == nil {
		t.Error("a new connection crossed a cut")
	}
	r.Heal()
	connect().Close()
	Eventually(t, "the relay to forget a closed connection", func() bool { return r.Conns() == 0 })

	r.Blackhole() // the test's end must not wait for a Heal
	Dial(t, r.Addr).Send("PING")
}
