package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/config"
	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/resp"
	"github.com/hashfold/hashfold/internal/wire"
)

const (
	// A batch holds at most a window of commands. The window follows the size of
	// replies, so that a long pipeline of large ones is not fetched all at once.
	// Large replies can follow small ones, so maxWindow bounds what one client can make others wait for.
	firstWindow, maxWindow = 32, 128
	windowBytes            = 2 << 20

	// pauseAt is the backlog at which a client's commands wait. Its input is still read.
	pauseAt = 64 << 20

	// strangerBacklog is the most that waits for a client that has yet to log in.
	strangerBacklog = 64 << 10

	handshakeTimeout = 10 * time.Second
)

var errQuit = errors.New("the session has ended")

// session is one client. Its own goroutine owns it, except that while a command
// blocks, that command's goroutine may run batches and the session runs none.
type session struct {
	server   *Server
	settings *Settings
	conn     *wire.Conn
	id       int64
	born     time.Duration

	parser resp.Parser
	work   *workspace // nil while there is no input
	input  int        // its share of the server's
	window int
	shared *linkGroup // the last one used

	gatherer *link.Gatherer
	noted    int64 // for the gatherer

	anonymous  bool // the proxy has no passwords
	role       config.Role
	denied     command.Flags
	replies    replyMode
	quitting   bool
	tx         *transaction // nil outside MULTI
	watch      *watch
	subscriber *subscriber

	// For other sessions to read.
	blocked     atomic.Pointer[blocked]
	killed      atomic.Bool
	open        atomic.Bool // any handshake is over
	serving     atomic.Bool
	lastActive  atomic.Int64
	lastCommand atomic.Pointer[command.Spec]
	mu          sync.Mutex // held to write the profile, or to read another's
	profile
}

// profile is what CLIENT LIST shows.
type profile struct {
	db                  int
	protocol            resp.Protocol
	user, name          string
	libName, libVersion string
	subscriptions       [topicKinds]int
	queued              int // commands in MULTI, or -1
}

func newSession(server *Server, socket net.Conn) *session {
	s := &session{server: server, conn: wire.New(socket), born: server.now(), window: firstWindow}
	s.conn.OnDrain, s.conn.Total = s.conn.Wake, &server.stats.Buffered
	s.profile = profile{protocol: resp.V2, queued: -1}
	s.lastActive.Store(int64(s.born))
	s.configure(server.settings.Load())
	return s
}

func (s *session) edit(change func(*profile)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.profile)
}

func (s *session) configure(settings *Settings) {
	s.settings = settings
	s.parser.MaxArguments, s.parser.MaxValue = settings.Limits.MaxArguments, int(settings.Limits.MaxValue)
	s.checkLogin()
}

func (s *session) run() {
	defer s.release()
	if s.settings.TLS != nil && !s.handshake() {
		return
	}
	s.open.Store(true)
	err := wire.ErrWoken
	for errors.Is(err, wire.ErrWoken) {
		if err = s.process(); err == nil {
			err = s.conn.Pump(s)
		}
	}
	if !errors.Is(err, errQuit) {
		s.runRest()
	}
}

func (s *session) handshake() bool {
	secure := tls.Server(s.conn, s.settings.TLS)
	ctx, cancel := context.WithTimeout(s.server.ctx, handshakeTimeout)
	defer cancel()
	if err := secure.HandshakeContext(ctx); err != nil {
		if s.server.stats.Rejected.Add(1); !errors.Is(err, io.EOF) {
			s.server.log.Info("a client's TLS handshake failed", "client", s.addr(), "err", err)
		}
		return false
	}
	s.conn.Secure(secure)
	return true
}

// kill ends the session from any goroutine.
func (s *session) kill() {
	s.killed.Store(true)
	s.conn.Break()
}

// drop kills a client that has passed a limit.
func (s *session) drop(limit string) {
	if !s.killed.Load() {
		s.server.stats.Dropped.Add(1)
		s.server.log.Warn("closed a client that passed a limit", "client", s.addr(), "limit", limit)
	}
	s.kill()
}

func (s *session) addr() string { return s.conn.RemoteAddr().String() }

func (s *session) idle() time.Duration { return s.server.now() - time.Duration(s.lastActive.Load()) }

// waits reports whether the client has a reason to be silent.
func (s *session) waits() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.serving.Load() || s.blocked.Load() != nil || s.subscriptions != [topicKinds]int{}
}

// Space implements wire.Receiver.
func (s *session) Space() []byte {
	if s.work == nil {
		s.work = workspaces.Get().(*workspace)
	}
	return s.work.space(s.parser.Need())
}

// Received implements wire.Receiver.
func (s *session) Received(n int) error {
	if s.work.in = s.work.in[:len(s.work.in)+n]; n > 0 && s.settings.Limits.IdleTimeout > 0 {
		s.lastActive.Store(int64(s.server.now()))
	}
	err := s.process()
	if s.parser.Stranger && s.conn.Backlog() > strangerBacklog {
		s.drop("output before login")
		return errQuit
	}
	if err == nil && n > 0 && (s.work != nil || s.input > 0) {
		return s.limitInput()
	}
	return err
}

// process runs the commands that have arrived, until it must wait for more, for
// a blocked command or for the client to read.
func (s *session) process() error {
	if s.work == nil {
		s.work = workspaces.Get().(*workspace)
	}
	s.serving.Store(true)
	for more := true; more && s.unblocked(); {
		if settings := s.server.settings.Load(); settings != s.settings {
			s.configure(settings)
		}
		more = !s.quitting && !s.killed.Load() && !s.paused() && s.step()
	}
	s.serving.Store(false)
	s.flush()
	if s.work.pending() == 0 {
		s.work.release()
		s.work = nil
	}
	if s.work != nil || s.tx != nil || s.input > 0 {
		s.countInput()
	}
	if s.server.draining.Load() {
		if b := s.blocked.Load(); b != nil {
			b.cancel(errDraining)
		} else if s.work == nil && s.tx == nil && s.watch == nil {
			s.quitting = true
		}
	}
	if s.quitting || s.killed.Load() {
		return errQuit
	}
	return nil
}

func (s *session) paused() bool {
	return s.conn.Backlog() > min(pauseAt, int64(s.settings.Limits.MaxOutput)/2)
}

// step runs one batch, and reports whether there may be another.
func (s *session) step() bool {
	w := s.work
	barrier, more, err := s.frame()
	requests := w.requests
	if barrier != nil {
		requests = requests[:len(requests)-1]
	}
	for len(requests) > 0 && !s.killed.Load() {
		requests = requests[s.serve(requests):]
	}
	if barrier != nil && !s.killed.Load() {
		s.serveAlone(barrier, &w.requests[len(w.requests)-1])
	}
	if err != nil {
		s.send(failure("ERR " + err.Error()))
		s.quitting = true
	}
	if len(w.out.Data) > windowBytes {
		s.flush()
	}
	return more && w.pending() > 0
}

// frame fills the workspace with requests. It stops after one that has a
// handler, which must see the effects of all before it.
func (s *session) frame() (barrier handler, more bool, err error) {
	w := s.work
	w.clearRequests()
	window := s.window
	if s.replies != replyOn {
		window = 1
	}
	for len(w.requests) < window {
		w.requests = append(w.requests, request{db: s.db})
		r := &w.requests[len(w.requests)-1]
		n, err := s.parser.Next(&r.Request, w.in[w.start:], &w.args)
		if w.start += n; n == 0 || len(r.Args) == 0 {
			if w.requests = w.requests[:len(w.requests)-1]; n == 0 {
				return nil, false, err
			}
			continue
		}
		r.size = n
		if barrier = s.dispatch(r); barrier != nil {
			break
		}
	}
	return barrier, true, nil
}

// begin counts the session as at work, and returns the time.
func (s *session) begin() time.Duration {
	now := s.server.now()
	s.gatherer.Note(&s.noted, now)
	return now
}

// serve answers some of the requests, at least one, and returns how many.
func (s *session) serve(requests []request) int {
	start := s.begin()
	b := &s.work.batch
	b.session = s
	requests = requests[:b.run(requests)]
	if s.replies == replyOn {
		for i := range requests {
			s.work.out.Add(requests[i].reply)
		}
	} else {
		s.send(requests[0].reply)
	}
	size := s.record(requests, b, start)
	if fits := windowBytes * len(requests) / max(size, 1); fits < s.window {
		s.window = max(fits, 1)
	} else if len(requests) == s.window {
		s.window = min(fits, 4*s.window, maxWindow)
	}
	if s.work.out.Borrows() {
		s.flush()
	}
	b.reset()
	return len(requests)
}

func (s *session) serveAlone(h handler, r *request) {
	start := s.begin()
	if r.reply = h(s, r); r.reply != nil {
		s.send(r.reply)
	}
	if r.Spec != nil {
		s.record([]request{*r}, nil, start)
	}
	if s.work.out.Borrows() {
		s.flush()
	}
}

// send queues a reply, unless CLIENT REPLY forbids it.
func (s *session) send(reply []byte) {
	switch s.replies {
	case replyOn:
		s.work.out.Add(reply)
	case replySkip:
		s.replies = replyOn
	}
}

func (s *session) flush() {
	if s.work.out.Empty() {
		return
	}
	if sub := s.subscriber; sub != nil {
		sub.writing.Lock()
		defer sub.writing.Unlock()
	}
	s.write(&s.work.out)
}

// write sends replies or messages. A failure shows when the session next reads.
func (s *session) write(out *resp.Buffer) {
	_ = out.Flush(s.conn.Writer())
	if s.conn.Backlog() > 0 {
		s.mayHold(0)
	}
}

// mayHold drops the client if its backlog and so many bytes more are past a
// limit. Any goroutine may call it.
func (s *session) mayHold(bytes int64) bool {
	limits := &s.server.settings.Load().Limits
	switch bytes += s.conn.Backlog(); {
	case bytes > int64(limits.MaxOutput):
		s.drop("max_output")
	case bytes > blameless && s.server.stats.Buffered.Load() > int64(limits.MaxOutputTotal):
		s.drop("max_output_total")
	default:
		return true
	}
	return false
}
