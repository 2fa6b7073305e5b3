package link_test

import (
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/redistest"
	"github.com/hashfold/hashfold/internal/resp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, addr string, o link.Options) *link.Link {
	l, err := link.Open(func(wrap func(net.Conn) net.Conn) (*endpoint.Conn, error) {
		return new(endpoint.Dialer).Dial(t.Context(), endpoint.Addr{Host: addr}, endpoint.Options{Wrap: wrap})
	}, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	return l
}

func call(atomic bool, commands ...string) *link.Call {
	c := &link.Call{}
	c.Atomic = atomic
	for _, command := range commands {
		var req resp.Request
		for word := range strings.FieldsSeq(command) {
			req.Args = append(req.Args, []byte(word))
		}
		c.Forward(&req)
	}
	return c
}

// together sends calls in one write.
func together(l *link.Link, calls ...*link.Call) {
	w := link.NewWaiter()
	w.Expect(len(calls))
	for _, c := range calls {
		c.Waiter = w
		l.Submit(c)
	}
	l.Flush()
	w.Wait()
}

func TestEachCallGetsItsOwnReplies(t *testing.T) {
	l := open(t, redistest.Start(t).Addr, link.Options{})
	var sessions sync.WaitGroup
	for id := range 20 {
		sessions.Go(func() {
			for i := range 100 {
				// Some values are borrowed, and read straight into their call.
				value := strings.Repeat(strconv.Itoa(id), 1+i*i*i/10)
				c := call(i%3 == 0, "ECHO "+value, "INCR n"+strconv.Itoa(id))
				if l.Do(c); string(c.Replies.At(0)) != redistest.Bulk(value) || resp.Int(c.Replies.At(1)) != int64(i+1) {
					t.Errorf("session %d, call %d: %.40q", id, i, c.Replies.Data)
					return
				}
			}
		})
	}
	sessions.Wait()
}

func TestABadCommandDiscardsOnlyItsMulti(t *testing.T) {
	l := open(t, redistest.Start(t).Addr, link.Options{})
	shared, bad, alone, plain := call(true, "INCR n"), call(true, "GET"), call(true, "INCR n"), call(false, "INCR n")
	alone.Alone = true
	together(l, shared, bad, alone, plain)
	if shared.Outcome != link.Refused || bad.Outcome != link.Refused || !resp.HasCode(bad.Refusal, "ERR") {
		t.Errorf("outcomes %d and %d, refusal %q", shared.Outcome, bad.Outcome, bad.Refusal)
	}
	if got := string(alone.Replies.Data) + string(plain.Replies.Data); got != ":1\r\n:2\r\n" {
		t.Errorf("the other calls got %q", got)
	}
}

func TestNeededScriptsSurviveAFlush(t *testing.T) {
	l, script := open(t, redistest.Start(t).Addr, link.Options{}), resp.NewScript("return 7")
	first, second := call(true, "EVALSHA "+script.SHA+" 0"), call(true, "EVALSHA "+script.SHA+" 0")
	first.Need(script)
	second.Need(script)
	together(l, first, call(false, "SCRIPT FLUSH"), second)
	if got := string(first.Replies.Data) + string(second.Replies.Data); got != ":7\r\n:7\r\n" {
		t.Errorf("got %q", got)
	}
}

func TestAReplyCutAtAnyByteIsUnknown(t *testing.T) {
	relay := redistest.StartRelay(t, redistest.Start(t).Addr)
	for n := range len("+OK\r\n+QUEUED\r\n*1\r\n$2\r\nhi\r\n") {
		l := open(t, relay.Addr, link.Options{})
		relay.ResetAfter(n)
		cut, later := call(true, "ECHO hi"), call(false, "PING")
		l.Do(cut)
		if l.Do(later); cut.Outcome != link.Unknown || later.Outcome != link.Unsent {
			t.Fatalf("cut after %d bytes: outcomes %d and %d", n, cut.Outcome, later.Outcome)
		}
	}
}

func TestASilentBackendTimesOut(t *testing.T) {
	server := redistest.Start(t)
	l := open(t, server.Addr, link.Options{Timeout: 100 * time.Millisecond})
	server.Freeze()
	defer server.Thaw()
	c := call(false, "PING")
	if l.Do(c); c.Outcome != link.Unknown || !strings.Contains(c.Err.Error(), "no reply") {
		t.Errorf("outcome %d, %v", c.Outcome, c.Err)
	}
}

func TestRepliesPastTheBudgetAreDropped(t *testing.T) {
	l := open(t, redistest.Start(t).Addr, link.Options{})
	big, next := call(false, "SETRANGE k 5000000 x", "GET k", "GET k"), call(false, "PING")
	big.Budget = func(int) bool { return false }
	together(l, big, next)
	if big.Outcome != link.TooLarge || cap(big.Replies.Data) > 0 || string(next.Replies.Data) != "+PONG\r\n" {
		t.Errorf("outcome %d with %d bytes, then %q", big.Outcome, cap(big.Replies.Data), next.Replies.Data)
	}
}

// slowSocket passes a client's bytes on to addr at about 16 MB a second.
func slowSocket(t *testing.T, addr string) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	backend := redistest.Dial(t, addr).Socket
	go func() {
		client, err := ln.Accept()
		if err != nil {
			return
		}
		defer client.Close()
		go func() { _, _ = io.Copy(client, backend) }()
		for err == nil {
			_, err = io.CopyN(backend, client, 160<<10)
			time.Sleep(10 * time.Millisecond)
		}
	}()
	return ln.Addr().String()
}

func TestABackendThatIsStillReadingIsNotSilent(t *testing.T) {
	l := open(t, slowSocket(t, redistest.Start(t).Addr), link.Options{Timeout: time.Second})
	c := call(false, "SET k "+strings.Repeat("x", 28<<20))
	if l.Do(c); c.Outcome != link.Answered {
		t.Errorf("outcome %d, %v", c.Outcome, c.Err)
	}
}
