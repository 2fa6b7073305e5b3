// Package redistest is the test harness: real Redis servers, real hashfold
// processes, a raw connection and a faulty network. Whatever a function starts
// ends with the test.
package redistest

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/hashfold/hashfold/internal/redisserver"
)

// Timeout bounds every wait in this package. It is long because machines that
// run tests are often overloaded.
const Timeout = 20 * time.Second

func init() { logging.Disable() }

// Server is a redis-server that belongs to one test. Addr, Dir, Port, PID, Log
// and Kill come from the embedded server.
type Server struct {
	*redisserver.Server
	t      testing.TB
	client *redis.Client
}

type settings struct {
	redisserver.Config
	password string
}

// An Option changes how a server is started.
type Option func(*settings)

func apply(opts []Option) settings {
	var set settings
	for _, opt := range opts {
		opt(&set)
	}
	return set
}

// WithVersion chooses the server's build.
func WithVersion(v Version) Option { return func(s *settings) { s.Version = v } }

// WithArgs adds settings, as in WithArgs("--maxmemory", "2mb").
func WithArgs(args ...string) Option {
	return func(s *settings) { s.Args = append(s.Args, args...) }
}

// WithPassword sets the default user's password, for the server and its Client.
func WithPassword(password string) Option {
	return func(s *settings) {
		s.password = password
		s.Args = append(s.Args, "--requirepass", password, "--masterauth", password)
	}
}

// Start runs an empty server.
func Start(t testing.TB, opts ...Option) *Server {
	t.Helper()
	set := apply(opts)
	inner, err := redisserver.Start(t.Context(), set.Config)
	require(t, err)
	client := redis.NewClient(clientOptions(inner.Addr, set.password))
	t.Cleanup(func() {
		client.Close()
		if err := inner.Stop(); err != nil {
			t.Errorf("stop redis-server: %v", err)
		}
	})
	return &Server{Server: inner, t: t, client: client}
}

// StartN runs n empty servers.
func StartN(t testing.TB, n int, opts ...Option) []*Server {
	t.Helper()
	servers := make([]*Server, n)
	for i := range servers {
		servers[i] = Start(t, opts...)
	}
	return servers
}

// Addrs returns the servers' addresses, in order.
func Addrs(servers []*Server) []string {
	addrs := make([]string, len(servers))
	for i, s := range servers {
		addrs[i] = s.Addr
	}
	return addrs
}

// Client returns the server's go-redis client, the same one each time.
func (s *Server) Client() *redis.Client { return s.client }

// Stop ends the server for good. Use Kill if it is to be restarted.
func (s *Server) Stop() {
	s.t.Helper()
	check(s.t, s.Server.Stop())
}

// Restart kills the server if it is running, and starts it on the same port and
// folder. It comes back empty unless it had saved its data.
func (s *Server) Restart() {
	s.t.Helper()
	check(s.t, s.Server.Restart(context.Background()))
}

// Freeze suspends the server, leaving its connections open.
func (s *Server) Freeze() {
	s.t.Helper()
	check(s.t, s.Server.Freeze())
}

// Thaw resumes a frozen server.
func (s *Server) Thaw() {
	s.t.Helper()
	check(s.t, s.Server.Thaw())
}

// NewClient returns a go-redis client for addr that speaks RESP2 and never
// sends a command twice.
func NewClient(t testing.TB, addr string) *redis.Client {
	client := redis.NewClient(clientOptions(addr, ""))
	t.Cleanup(func() { client.Close() })
	return client
}

func clientOptions(addr, password string) *redis.Options {
	return &redis.Options{
		Addr:                  addr,
		Password:              password,
		Protocol:              2,
		MaxRetries:            -1,
		DialerRetries:         1,
		ContextTimeoutEnabled: true,
		DisableIdentity:       true,
		ReadTimeout:           Timeout,
		WriteTimeout:          Timeout,
	}
}

// FreeAddr returns a loopback address on which nothing listens.
func FreeAddr(t testing.TB) string {
	t.Helper()
	addr, err := redisserver.FreeAddr()
	check(t, err)
	return addr
}

// Eventually polls cond until it holds, and fails the test after Timeout. what
// completes the sentence "timed out waiting for".
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for !cond() {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
