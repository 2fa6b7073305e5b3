// Package proxy serves Redis clients from a pool of shards.
//
// Each client has a session and one goroutine. All that one read brings is a
// batch: it is framed in place, split into a lane for each shard, sent over
// shared links, and answered with one write.
//
//	session ─▶ batch ─▶ lane (rewrite) ─▶ link ─▶ shard
package proxy

import (
	"context"
	"crypto/tls"
	"log/slog"
	"maps"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/config"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/stats"
)

// Options are what a Server is built from. All are required.
type Options struct {
	Pool *control.Pool
	// Bring moves keys to their new shard while the epoch is moving.
	Bring func(ctx context.Context, ep *control.Epoch, db int, keys [][]byte) error
	// BringKin does so for the keys that share a pin or a tag with key, and says whether it could.
	BringKin func(ctx context.Context, ep *control.Epoch, db int, key []byte, scan bool) (bool, error)
	// Operate answers an operator's command.
	Operate func(ctx context.Context, verb string, request []byte) ([]byte, error)
	Stats   *stats.Stats
	Tally   *dualwrite.Tally
	Log     *slog.Logger
	Version string
	Settings
}

// Settings are the options that can be reloaded.
type Settings struct {
	// Accounts may be empty, and then every client is an operator.
	Accounts          []config.Account
	TLS               *tls.Config
	Limits            config.Limits
	SplitTransactions bool
}

// Server is a proxy. It is safe for concurrent use.
type Server struct {
	pool     *control.Pool
	options  Options
	stats    *stats.Stats
	log      *slog.Logger
	settings atomic.Pointer[Settings]
	started  time.Time

	ctx      context.Context // ends with the last session
	stop     context.CancelFunc
	draining atomic.Bool
	running  sync.WaitGroup // sessions
	input    atomic.Int64   // bytes that sessions hold and have yet to run

	gatherers []*link.Gatherer // one for each stripe; Serve sets them

	backends backends
	outage   outage
	scripts  scriptCache
	learner  learner
	identity atomic.Pointer[identity]

	mu       sync.Mutex // guards the rest
	listener net.Listener
	sessions map[int64]*session
	lastID   int64
}

// New returns a server that is not yet serving.
func New(o Options) *Server {
	s := &Server{pool: o.Pool, options: o, stats: o.Stats, log: o.Log, started: time.Now(), sessions: map[int64]*session{}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.settings.Store(&o.Settings)
	return s
}

// Serve serves the clients of ln, adding TLS if it is set, until Shutdown has ended.
func (s *Server) Serve(ln net.Listener) error {
	s.mu.Lock()
	if s.listener = ln; s.draining.Load() {
		_ = ln.Close()
	}
	s.mu.Unlock()
	for range stripes {
		g, err := link.NewGatherer(max(1, runtime.GOMAXPROCS(0)/int(stripes)))
		if err != nil {
			return err
		}
		context.AfterFunc(s.ctx, g.Close)
		s.gatherers = append(s.gatherers, g)
	}
	go s.closeIdle()
	handle := func(c redcon.Conn, _ redcon.Command) {
		s.serve(c.NetConn().(*accepted).Conn)
		_ = c.Close()
	}
	return redcon.NewServerNetwork(ln.Addr().Network(), ln.Addr().String(), handle, nil, nil).Serve(&listener{ln, s})
}

// Reload applies new settings, to open sessions too.
func (s *Server) Reload(settings Settings) {
	s.settings.Store(&settings)
	for _, c := range s.allSessions() {
		// Waking would break a handshake, after which a session looks at the settings anyway.
		if c.open.Load() {
			c.conn.Wake()
		}
	}
}

// Shutdown stops accepting, and closes each client when it has its replies. If
// ctx ends first, it closes the rest and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	if s.draining.Store(true); s.listener != nil {
		_ = s.listener.Close()
	}
	s.mu.Unlock()
	for _, c := range s.allSessions() {
		c.conn.Wake()
	}
	done := make(chan struct{})
	go func() {
		s.running.Wait()
		close(done)
	}()
	defer s.stop()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		for _, c := range s.allSessions() {
			c.kill()
		}
		return ctx.Err()
	}
}

func (s *Server) serve(socket net.Conn) {
	c := newSession(s, socket)
	if refusal := s.admit(c); refusal != "" {
		s.stats.Rejected.Add(1)
		if c.settings.TLS == nil {
			_, _ = socket.Write(failure(refusal))
		}
		return
	}
	defer func() {
		s.mu.Lock()
		delete(s.sessions, c.id)
		s.mu.Unlock()
		s.stats.Clients.Add(-1)
		s.running.Done()
	}()
	c.run()
}

func (s *Server) admit(c *session) (refusal string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.draining.Load():
		return "ERR the proxy is shutting down"
	case len(s.sessions) >= c.settings.Limits.MaxClients:
		return "ERR max number of clients reached"
	}
	s.lastID++
	c.id, s.sessions[s.lastID] = s.lastID, c
	c.gatherer = s.gatherers[c.id%stripes]
	s.running.Add(1)
	s.stats.Accepted.Add(1)
	s.stats.Clients.Add(1)
	return ""
}

// allSessions returns the sessions, oldest first.
func (s *Server) allSessions() []*session {
	s.mu.Lock()
	all := slices.Collect(maps.Values(s.sessions))
	s.mu.Unlock()
	slices.SortFunc(all, func(a, b *session) int { return int(a.id - b.id) })
	return all
}

// now is the time since the start. It costs half of what time.Now does.
func (s *Server) now() time.Duration { return time.Since(s.started) }

func (s *Server) closeIdle() {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	var before map[*session]int64 // backlogs: one that changes is being read
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-tick.C:
		}
		if limit := s.settings.Load().Limits.IdleTimeout; limit > 0 {
			backlogs := map[*session]int64{}
			for _, c := range s.allSessions() {
				if backlog := c.conn.Backlog(); backlog > 0 {
					backlogs[c] = backlog
				}
				if backlogs[c] != before[c] {
					c.lastActive.Store(int64(s.now()))
				} else if !c.waits() && c.idle() > limit {
					c.kill()
				}
			}
			before = backlogs
		}
	}
}
