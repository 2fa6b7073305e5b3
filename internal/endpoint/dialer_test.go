package endpoint

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/hashfold/hashfold/internal/redistest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func dial(t *testing.T, d *Dialer, text string, o Options) *Conn {
	t.Helper()
	c, err := d.Dial(t.Context(), parse(t, text), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Abort)
	return c
}

func wantRefusal(t *testing.T, d *Dialer, text, want string) {
	t.Helper()
	if _, err := d.Dial(t.Context(), parse(t, text), Options{}); err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("%s: got %v, want %q", text, err, want)
	}
}

func TestCredentialsInOrder(t *testing.T) {
	d := new(Dialer)
	want := func(text, password string) {
		t.Helper()
		if got := d.Credentials(parse(t, text)).Password; got != password {
			t.Fatalf("%s: got %q, want %q", text, got, password)
		}
	}
	want("a:1", "")
	d.Learn(parse(t, "redis://:stale@c:1"))
	d.Learn(parse(t, "redis://:learned@c:1"))
	d.Learn(parse(t, "redis://:learned@b:1"))
	backends := []Addr{parse(t, "redis://:first@a:1"), parse(t, "redis://:second@b:1")}
	d.Update(Settings{Backends: backends})
	want("redis://:own@b:1", "own")
	want("b:1", "second")
	want("c:1", "learned")
	want("d:1", "first")
	d.Update(Settings{Backends: backends, Credentials: Credentials{Password: "shared"}})
	want("b:1", "second")
	want("d:1", "shared")
}

func TestDialPreparesTheConnection(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		socket := filepath.Join(t.TempDir(), "s")
		s := redistest.Start(t, redistest.WithVersion(v), redistest.WithPassword("sesame"), redistest.WithArgs("--unixsocket", socket))
		wantRefusal(t, new(Dialer), s.Addr, "needs a password")
		wantRefusal(t, new(Dialer), "redis://:guess@"+s.Addr, "WRONGPASS")

		d := NewDialer(Settings{Credentials: Credentials{Password: "sesame"}})
		for _, text := range []string{s.Addr, socket} {
			c := dial(t, d, text, Options{DB: 3, Name: "tester"})
			info, err := c.Call(t.Context(), "CLIENT", "INFO")
			if err != nil || !strings.Contains(info[0], " name=tester ") || !strings.Contains(info[0], " db=3 ") {
				t.Fatalf("CLIENT INFO: %v, %v", info, err)
			}
			if _, err := c.Call(t.Context(), "NONSENSE"); !errors.As(err, new(Refusal)) || c.Closed() {
				t.Fatalf("an error reply: %v", err)
			}
			if c.Abort(); !c.Closed() {
				t.Fatal("an aborted connection is not closed")
			}
		}
		if h := dial(t, d, s.Addr, Options{RESP3: true}).Hello; !h.AtLeast(6, 2) || h.Mode != "standalone" || h.Role != "master" {
			t.Fatalf("HELLO: %+v", h)
		}
	})
}

func TestTLS(t *testing.T) {
	certs := redistest.Certs(t)
	s := redistest.Start(t, redistest.WithTLS(certs), redistest.WithArgs("--tls-auth-clients", "yes"))
	wantRefusal(t, new(Dialer), "rediss://"+s.TLSAddr, "certificate")
	wrapped := false
	dial(t, NewDialer(Settings{TLS: certs.ClientConfig()}), "rediss://"+s.TLSAddr, Options{Wrap: func(c net.Conn) net.Conn {
		_, wrapped = c.(*net.TCPConn)
		return c
	}})
	if !wrapped {
		t.Fatal("Wrap was not given the socket")
	}
}

func TestDialGivesUpOnASilentServer(t *testing.T) {
	s := redistest.Start(t)
	s.Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := new(Dialer).Dial(ctx, parse(t, s.Addr), Options{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
}

func TestClientNeverRepeatsACommand(t *testing.T) {
	s := redistest.Start(t)
	relay := redistest.StartRelay(t, s.Addr)
	client := new(Dialer).Client(parse(t, relay.Addr), Options{})
	defer client.Close()
	if err := client.Ping(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	relay.ResetAfter(0)
	if err := client.Incr(t.Context(), "n").Err(); err == nil {
		t.Fatal("a lost reply gave no error")
	}
	if n := client.Get(t.Context(), "n").Val(); n != "1" {
		t.Fatalf("the counter is %q", n)
	}
}

func TestFollowSentinels(t *testing.T) {
	group := redistest.StartSentinel(t, redistest.WithPassword("sesame"))
	hosts := strings.Join(append(redistest.Addrs(group.Sentinels), redistest.FreeAddr(t)), ",")
	text, d := "sentinel://:sesame@"+hosts+"/"+group.Name, new(Dialer)
	wantRefusal(t, d, "sentinel://"+hosts+"/unknown", "names a master")
	if c := dial(t, d, text, Options{}); c.Target != group.Master.Addr {
		t.Fatalf("dialed %s", c.Target)
	}

	var follower sync.WaitGroup
	var master, left atomic.Value
	addr := parse(t, text)
	follower.Go(func() {
		d.Follow(t.Context(), addr, func(found string) { master.Store(found) }, func(old string) { left.Store(old) })
	})
	t.Cleanup(follower.Wait)
	group.Master.Stop()
	redistest.Eventually(t, "the failover", func() bool { return master.Load() == group.Replica.Addr })
	redistest.Eventually(t, "word of the old master", func() bool { return left.Load() == group.Master.Addr })
	for _, sentinel := range group.Sentinels {
		sentinel.Stop()
	}
	if c := dial(t, d, text, Options{}); c.Target != group.Replica.Addr {
		t.Fatalf("without Sentinels, dialed %s", c.Target)
	}
}
