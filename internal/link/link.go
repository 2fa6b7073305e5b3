// Package link carries the commands of many sessions over one backend
// connection, and hands each its replies.
//
//	Submit ─▶ out, waiting ─Flush─▶ socket, sent ─reader─▶ Call.Replies
//
// Sessions write: there is no writing goroutine to hand over to. A command is
// never sent twice, and a link that fails stays failed.
package link

import (
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/resp"
	"github.com/hashfold/hashfold/internal/wire"
)

const (
	// A shared MULTI holds Redis until it ends, so it is kept short.
	maxGroup = 1024
	// maxKnown bounds the memory for scripts that the backend is known to have.
	maxKnown = 4096
	// maxIdle is the most that an empty buffer keeps.
	maxIdle = 4 << 20
	// fullWrite is the size at which a write gains little by waiting for more.
	fullWrite = 64 << 10
)

// ErrClosed is the failure of a link that its owner closed.
var ErrClosed = errors.New("the connection was closed")

// Dial connects to a backend, applying wrap to the socket.
type Dial func(wrap func(net.Conn) net.Conn) (*endpoint.Conn, error)

// Options are a link's settings. The zero value waits for ever.
type Options struct {
	// Timeout fails a link that owes a reply, and for so long sends nothing and takes no backlog.
	Timeout time.Duration
	// OnFailure is called once, unless the link's owner closed it.
	OnFailure func(error)
	// OnMessage, if set, is given every reply in place of calls, on the reader's
	// goroutine. The bytes are valid until it returns.
	OnMessage func(reply []byte)
	// OnIdle is called there after each read's messages.
	OnIdle func()
}

// Link is a connection to a backend. It is safe for concurrent use.
type Link struct {
	conn    *wire.Conn
	target  string
	options Options
	failed  atomic.Bool
	reads   atomic.Uint32
	owed    atomic.Int32 // entries sent and not yet answered

	flushing sync.Mutex // orders writes, and guards spare; taken before mu
	spare    resp.Buffer

	mu      sync.Mutex // guards the rest
	out     resp.Pipeline
	waiting []entry // for out
	sent    []entry // until the reader takes them
	group   int     // in waiting, the entry of the open MULTI, or -1
	known   map[*resp.Script]bool
	err     error
}

// An entry says what the next replies are. Without a call it stands for a
// MULTI: skip acknowledgements and the start of EXEC's reply. The MULTI's calls follow it.
type entry struct {
	call  *Call
	skip  int // replies to drop first
	calls int // in a MULTI
}

// Open dials and starts reading.
func Open(dial Dial, o Options) (*Link, error) {
	l := &Link{options: o, group: -1}
	conn, err := dial(func(socket net.Conn) net.Conn {
		l.conn = wire.New(socket)
		return l.conn
	})
	if err != nil {
		return nil, err
	}
	l.target = conn.Target
	if secure, ok := conn.Conn.(*tls.Conn); ok {
		l.conn.Secure(secure)
	}
	go l.read()
	if o.Timeout > 0 {
		l.watch(0, 0)
	}
	return l, nil
}

// Target returns the host:port or path that was dialed.
func (l *Link) Target() string { return l.target }

// Failed reports whether the link can no longer be used.
func (l *Link) Failed() bool { return l.failed.Load() }

// Close fails the link and all its calls. It does not wait.
func (l *Link) Close() { l.fail(ErrClosed) }

func (l *Link) fail(err error) {
	l.mu.Lock()
	if l.err == nil {
		l.err = err
	}
	l.mu.Unlock()
	l.failed.Store(true)
	l.conn.Break()
}

// watch looks at the link several times a timeout, so that calls need no clock.
func (l *Link) watch(before uint32, silent int) {
	const looks = 16
	time.AfterFunc(l.options.Timeout/looks, func() {
		now := l.reads.Load() + l.conn.Drained()
		switch {
		case l.Failed():
		case now != before || l.owed.Load() == 0:
			l.watch(now, 0)
		case silent < looks:
			l.watch(now, silent+1)
		default:
			l.fail(&silence{l.options.Timeout, time.Now()})
		}
	})
}

// Submit queues a call. If it returns true the caller must call Flush soon;
// otherwise that has been seen to.
func (l *Link) Submit(c *Call) (flush bool) {
	l.mu.Lock()
	if l.err != nil {
		c.Err = l.err
		l.mu.Unlock()
		c.finish(Unsent)
		return false
	}
	flush = len(l.waiting) == 0
	if l.group >= 0 && (!c.Atomic || c.Alone || l.out.Count+c.Count > maxGroup) {
		l.endGroup()
	}
	if c.Atomic && l.group < 0 {
		l.group, l.waiting, l.out.Count = len(l.waiting), append(l.waiting, entry{}), 0
		if c.Asking {
			l.out.Command("ASKING")
		}
		l.out.Command("MULTI")
	}
	loads := l.out.Count
	if len(c.Needs)+len(c.Uses) > 0 {
		l.load(c)
	}
	if c.Asking && !c.Atomic {
		l.out.Command("ASKING")
	}
	l.waiting = append(l.waiting, entry{call: c, skip: l.out.Count - loads})
	l.out.AddBuffer(&c.Buffer)
	l.out.Count += c.Count
	if c.Atomic && c.Alone {
		l.endGroup()
	}
	full := c.Borrows() || len(l.out.Data) >= fullWrite
	l.mu.Unlock()
	if full {
		l.Flush()
	}
	return flush && !full
}

// load sends the scripts that c runs. A NOSCRIPT among the steps of a rewritten
// command would lose data, so those scripts are loaded afresh in each MULTI.
func (l *Link) load(c *Call) {
	send := func(s *resp.Script) {
		l.out.Begin(3, "SCRIPT")
		l.out.Word("LOAD")
		l.out.Word(s.Body)
	}
	for _, s := range c.Needs {
		if !slices.Contains(l.out.Needs, s) {
			l.out.Need(s)
			send(s)
		}
	}
	for _, s := range c.Uses {
		if !l.known[s] {
			if l.known == nil || len(l.known) >= maxKnown {
				l.known = map[*resp.Script]bool{}
			}
			l.known[s] = true
			send(s)
		}
	}
}

// ForgetScripts makes the link load scripts again, after a backend has lost them.
func (l *Link) ForgetScripts() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.known = nil
}

func (l *Link) endGroup() {
	l.waiting[l.group] = entry{skip: l.out.Count, calls: len(l.waiting) - l.group - 1}
	l.out.Command("EXEC")
	l.group, l.out.Needs = -1, l.out.Needs[:0]
}

// Flush sends what has been submitted. It does not wait for the backend.
func (l *Link) Flush() {
	l.flushing.Lock()
	l.mu.Lock()
	if l.group >= 0 {
		l.endGroup()
	}
	l.out.Buffer, l.spare = l.spare, l.out.Buffer
	l.sent = append(l.sent, l.waiting...)
	l.owed.Add(int32(len(l.waiting)))
	l.waiting = l.waiting[:0]
	l.mu.Unlock()
	if err := l.spare.Flush(l.conn.Writer()); err != nil {
		l.fail(err)
	}
	if cap(l.spare.Data) > maxIdle {
		l.spare = resp.Buffer{}
	}
	l.flushing.Unlock()
}

// Send writes commands whose replies go to OnMessage.
func (l *Link) Send(b *resp.Buffer) {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	if err := b.Flush(l.conn.Writer()); err != nil {
		l.fail(err)
	}
}

// Do sends one call and waits for it.
func (l *Link) Do(c *Call) {
	if c.Waiter == nil {
		c.Waiter = NewWaiter()
	}
	c.Waiter.Expect(1)
	l.Submit(c)
	l.Flush()
	c.Waiter.Wait()
}

// tearDown ends every call. Only the reader calls it, with the entries that it holds.
func (l *Link) tearDown(cause error, held []entry) {
	l.fail(cause)
	_ = l.conn.Close()
	// No flush may still be reading a call's memory when its session wakes.
	l.flushing.Lock()
	l.mu.Lock()
	sent, unsent, err := slices.Concat(held, l.sent), l.waiting, l.err
	l.sent, l.waiting, l.out, l.group = nil, nil, resp.Pipeline{}, -1
	l.mu.Unlock()
	l.flushing.Unlock()
	if l.options.OnFailure != nil && !errors.Is(err, ErrClosed) {
		l.options.OnFailure(err)
	}
	end := func(entries []entry, o Outcome) {
		for _, e := range entries {
			if e.call != nil {
				e.call.Err = err
				e.call.finish(o)
			}
		}
	}
	end(sent, Unknown)
	end(unsent, Unsent)
}
