package prod

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/redistest"
)

func TestHalfClosedClientGetsWhatItPopped(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	relay := redistest.StartRelay(t, server.Addr)
	p := redistest.StartProxy(t, "--backend", relay.Addr)
	must(t, p.Client().RPush(t.Context(), "jobs", "one").Err())
	relay.Delay(30 * time.Millisecond)
	c := redistest.Dial(t, p.Addr)
	c.Write("BLPOP jobs 0\r\nINCR n\r\nBLPOP jobs 0\r\nINCR n\r\n")
	time.Sleep(10 * time.Millisecond) // so that the proxy sees the end of input by itself
	must(t, c.Socket.(*net.TCPConn).CloseWrite())
	reads(t, c, redistest.Encode("jobs", "one"))
	reads(t, c, number(1))
	// As with Redis, a command that really blocks is the last.
	closes(t, c)
	awaitInfo(t, server, "blocked_clients:0")
	redistest.Dial(t, p.Addr).Expect(bulk("1"), "GET", "n")
}

func TestShutdownEndsABlockedCommandInAPipeline(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	p := redistest.StartProxy(t, "--backend", server.Addr)
	c := redistest.Dial(t, p.Addr)
	c.Write("BLPOP jobs 0\r\nBLPOP jobs 0\r\nINCR n\r\n")
	awaitInfo(t, server, "blocked_clients:1")
	p.Signal(syscall.SIGTERM)
	reads(t, c, "*-1\r\n")
	reads(t, c, "*-1\r\n")
	reads(t, c, number(1))
	closes(t, c)
}

// A socket that is closed answers more input with a reset, and drops what it has yet to send.
func TestShutdownDeliversRepliesToAClientThatStillSends(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	p := redistest.StartProxy(t, "--backend", server.Addr)
	value := strings.Repeat("x", mib)
	must(t, p.Client().Set(t.Context(), "k", value, 0).Err())
	c := redistest.Dial(t, p.Addr)
	c.Send("GETDEL", "k")
	redistest.Eventually(t, "the command to run", func() bool { return server.Client().Exists(t.Context(), "k").Val() == 0 })
	p.Signal(syscall.SIGTERM)
	awaitLog(t, p, "draining")
	time.Sleep(100 * time.Millisecond)
	c.Send("PING")
	time.Sleep(50 * time.Millisecond)
	reads(t, c, bulk(value))
}

func TestReloadClosesABlockedClientWhoseUserIsGone(t *testing.T) {
	t.Parallel()
	server, path := redistest.Start(t), filepath.Join(t.TempDir(), "hashfold.yml")
	const stays = "password: secret\n"
	must(t, os.WriteFile(path, []byte(stays+"users: [{name: app, password: other, role: read-write}]\n"), 0o600))
	p := redistest.StartProxy(t, "--config", path, "--backend", server.Addr)
	gone, kept := redistest.Dial(t, p.Addr), redistest.Dial(t, p.Addr)
	gone.Expect(ok, "AUTH", "app", "other")
	kept.Expect(ok, "AUTH", "secret")
	gone.Send("BLPOP", "jobs", "0")
	kept.Send("BLPOP", "jobs", "0")
	awaitInfo(t, server, "blocked_clients:2")

	must(t, os.WriteFile(path, []byte(stays), 0o600))
	p.Signal(syscall.SIGHUP)
	closes(t, gone)
	awaitInfo(t, server, "blocked_clients:1")
	must(t, server.Client().RPush(t.Context(), "jobs", "one").Err())
	reads(t, kept, redistest.Encode("jobs", "one"))
}

func TestShutdownUnblocksACrowdOverOneConnection(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	p := redistest.StartProxy(t, "--backend", server.Addr)
	crowd := make([]*redistest.Conn, 300)
	for i := range crowd {
		crowd[i] = redistest.Dial(t, p.Addr)
		crowd[i].Send("BLPOP", "jobs", "0")
	}
	awaitInfo(t, server, fmt.Sprint("blocked_clients:", len(crowd)))
	must(t, server.Client().ConfigResetStat(t.Context()).Err())
	p.Signal(syscall.SIGTERM)
	for _, c := range crowd {
		reads(t, c, "*-1\r\n")
	}
	if stats := server.Client().Info(t.Context(), "stats").Val(); !regexp.MustCompile(`total_connections_received:\d\r`).MatchString(stats) {
		t.Errorf("unblocking took ten connections or more:\n%s", stats)
	}
}
