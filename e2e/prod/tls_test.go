package prod

import (
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/redistest"
)

// secured is a proxy with TLS on both sides.
type secured struct {
	*redistest.Proxy
	client *tls.Config
}

func startSecured(t *testing.T) secured {
	certs := redistest.Certs(t)
	server := redistest.Start(t, redistest.WithTLS(certs))
	yaml := fmt.Sprintf("tls: {cert: %q, key: %q}\nbackend: {tls: {ca: %q}}\n", certs.ServerCert, certs.ServerKey, certs.CA)
	client := certs.ClientConfig()
	client.ServerName, client.CurvePreferences = "localhost", []tls.CurveID{tls.X25519}
	return secured{startConfigured(t, yaml, "--backend", "rediss://"+server.TLSAddr), client}
}

// over returns a connection that shakes hands when it is first used.
func (p secured) over(t *testing.T, socket net.Conn) *redistest.Conn {
	return redistest.NewConn(t, tls.Client(socket, p.client))
}

func (p secured) dial(t *testing.T) *redistest.Conn {
	return p.over(t, redistest.Dial(t, p.Addr).Socket)
}

func TestTLSWithLargeValuesAndASlowReader(t *testing.T) {
	t.Parallel()
	p := startSecured(t)
	c, subscriber := p.dial(t), p.dial(t)
	subscriber.Do("SUBSCRIBE", "news")
	var values []string
	for i, size := range []int{1, 16 << 10, 32 << 10, 64 << 10, 128 << 10, mib, 12 * mib, 1} {
		values = append(values, strings.Repeat(fmt.Sprint(i), size))
		c.Write(redistest.Encode("SET", "k", values[i]) + redistest.Encode("GET", "k") + redistest.Encode("PUBLISH", "news", values[i]))
	}
	must(t, c.Socket.(*tls.Conn).CloseWrite())
	time.Sleep(200 * time.Millisecond) // lets replies pile up
	for _, value := range values {
		reads(t, c, ok)
		reads(t, c, bulk(value))
		reads(t, c, number(1))
		reads(t, subscriber, redistest.Encode("message", "news", value))
	}
	closes(t, c)
}

func TestReloadSparesHandshakes(t *testing.T) {
	t.Parallel()
	p := startSecured(t)
	slow := p.dial(t)
	p.dial(t).Expect(pong, "PING") // so the first has been accepted
	p.Signal(syscall.SIGHUP)
	awaitLog(t, p.Proxy, "settings reloaded")
	slow.Expect(pong, "PING")
}

func TestIdleTLSClientsHoldNoBuffers(t *testing.T) {
	const clients, budget = 300, 128 << 10
	p, value := startSecured(t), strings.Repeat("x", 512<<10)
	c := p.dial(t)
	c.Expect(ok, "SET", "k", value)
	before := memory(t, p.Proxy, "VmRSS")
	for range clients {
		p.dial(t).Expect(bulk(value), "GET", "k")
	}
	each := (memory(t, p.Proxy, "VmRSS") - before) / clients
	if t.Logf("an idle client costs %.1f KiB", float64(each)/1024); !affordable(each, budget) {
		t.Errorf("that is over %d KiB", budget>>10)
	}
}
