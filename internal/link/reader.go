package link

import (
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/hashfold/hashfold/internal/resp"
)

const (
	// directAt is the size from which a value is read straight into its call.
	directAt = 32 << 10
	// unbudgeted is how much a call's replies may take without asking.
	unbudgeted = 256 << 10
)

var (
	errUnasked = errors.New("the backend sent a reply to no command")
	errHungUp  = errors.New("the backend closed the connection")
)

type readBuffer [128 << 10]byte

// Links share their read buffers, so an idle one holds none.
var readBuffers = sync.Pool{New: func() any { return new(readBuffer) }}

// reader deals replies out to calls. It never waits for a session.
type reader struct {
	link    *Link
	scanner resp.Scanner
	entries []entry // taken from the link
	next    int     // in entries
	got     int     // replies of the current call

	buffer *readBuffer // nil between reads, and while reading straight into a call
	carry  []byte      // an incomplete header
	own    []byte      // the start of a message or of an error inside MULTI
	// The first error that came while a MULTI was queued.
	refusal []byte
	inMulti bool // the backend has accepted the current MULTI
}

func (l *Link) read() {
	r := &reader{link: l}
	err := l.conn.Pump(r)
	if errors.Is(err, io.EOF) {
		err = errHungUp
	}
	l.tearDown(err, r.entries[r.next:])
}

// Space implements wire.Receiver.
func (r *reader) Space() []byte {
	if left := r.scanner.Bulk(); left >= directAt && r.next < len(r.entries) {
		if e := &r.entries[r.next]; e.call != nil && e.skip == 0 && e.call.reserve(left) {
			data := e.call.Replies.Data
			return data[len(data) : len(data)+left]
		}
	}
	r.buffer = readBuffers.Get().(*readBuffer)
	space := r.buffer[copy(r.buffer[:], r.carry):]
	if r.large() {
		return space[:directAt]
	}
	return space
}

// large guesses from the room that the next call kept that a big value is
// coming, most of which had better not pass through the buffer.
func (r *reader) large() bool {
	return r.next < len(r.entries) && r.entries[r.next].call != nil &&
		r.entries[r.next].call.Count == 1 && cap(r.entries[r.next].call.Replies.Data) > unbudgeted
}

// Received implements wire.Receiver.
func (r *reader) Received(n int) error {
	r.link.reads.Add(uint32(min(n, 1)))
	if r.buffer == nil {
		c := r.entries[r.next].call
		data := c.Replies.Data
		_, done, err := r.scanner.Scan(data[len(data) : len(data)+n])
		if c.Replies.Data = data[:len(data)+n]; done {
			c.Replies.Ends = append(c.Replies.Ends, len(c.Replies.Data))
			if r.got++; r.got == c.Count {
				r.finish(Answered)
			}
		}
		return err
	}
	rest, err := r.deal(r.buffer[:len(r.carry)+n])
	r.carry = append(r.carry[:0], rest...)
	readBuffers.Put(r.buffer)
	if r.buffer = nil; r.link.options.OnIdle != nil {
		r.link.options.OnIdle()
	}
	return err
}

// deal returns what it cannot use until more has come.
func (r *reader) deal(in []byte) ([]byte, error) {
	for len(in) > 0 {
		var n int
		var err error
		switch {
		case r.link.options.OnMessage != nil:
			n, err = r.message(in)
		case r.next == len(r.entries) && !r.take():
			err = errUnasked
		case r.entries[r.next].skip > 0:
			n, err = r.skip(in, &r.entries[r.next])
		case r.entries[r.next].call == nil:
			n, err = r.exec(in)
		default:
			n, err = r.replies(in, r.entries[r.next].call)
		}
		if n == 0 || err != nil {
			return in, err
		}
		in = in[n:]
	}
	return nil, nil
}

func (r *reader) take() bool {
	l := r.link
	l.mu.Lock()
	r.entries, l.sent, r.next = l.sent, r.entries[:0], 0
	l.mu.Unlock()
	return len(r.entries) > 0
}

func (r *reader) finish(o Outcome) {
	c := r.entries[r.next].call
	r.entries[r.next].call = nil
	r.next, r.got = r.next+1, 0
	if r.link.owed.Add(-1); c != nil {
		c.finish(o)
	}
}

func (r *reader) replies(in []byte, c *Call) (int, error) {
	at, base := 0, len(c.Replies.Data)
	for r.got < c.Count {
		n, done, err := r.scanner.Scan(in[at:])
		if at += n; err != nil {
			return 0, err
		} else if !done {
			break
		}
		c.Replies.Ends = append(c.Replies.Ends, base+at)
		r.got++
	}
	if c.reserve(at) {
		c.Replies.Data = append(c.Replies.Data, in[:at]...)
	}
	if r.got == c.Count {
		r.finish(Answered)
	}
	return at, nil
}

// reserve makes room for n more bytes of replies, unless they are to be dropped.
func (c *Call) reserve(n int) bool {
	data := c.Replies.Data
	if c.Outcome == TooLarge || n <= cap(data)-len(data) {
		return c.Outcome != TooLarge
	}
	// Growing by half at least keeps the copying linear.
	n = max(n, cap(data)/2)
	if len(data)+n > unbudgeted && c.Budget != nil && !c.Budget(len(data)+n-cap(data)) {
		c.Outcome, c.Replies.Data = TooLarge, nil
		return false
	}
	c.Replies.Data = slices.Grow(data, n)
	return true
}

// whole gathers one reply that goes to no call. It is valid until the next read.
func (r *reader) whole(in []byte) (n int, reply []byte, err error) {
	n, done, err := r.scanner.Scan(in)
	if done && len(r.own) == 0 {
		return n, in[:n], err
	}
	if r.own = append(r.own, in[:n]...); done {
		reply, r.own = r.own, nil
	}
	return n, reply, err
}

func (r *reader) message(in []byte) (int, error) {
	n, reply, err := r.whole(in)
	if reply != nil {
		r.link.options.OnMessage(reply)
	}
	return n, err
}

func (r *reader) skip(in []byte, e *entry) (at int, err error) {
	for r.scanner.Between() && e.skip > 0 && len(in)-at >= len(resp.Queued) && string(in[at:at+len(resp.Queued)]) == resp.Queued {
		at, e.skip = at+len(resp.Queued), e.skip-1
	}
	if at > 0 {
		return at, nil
	}
	n, reply, err := r.whole(in)
	if reply == nil {
		return n, err
	}
	e.skip--
	switch {
	case !resp.IsError(reply):
		r.inMulti = r.inMulti || e.call == nil
	case e.call != nil:
		r.link.ForgetScripts()
	case !r.inMulti:
		// The commands that follow are running one by one.
		err = errors.New("the backend refused MULTI: " + string(resp.Text(reply)))
	case r.refusal == nil, resp.HasCode(r.refusal, "OOM"): // that is the last thing that Redis checks
		r.refusal = slices.Clone(reply)
	}
	return n, err
}

// exec reads the start of EXEC's reply. What follows an array's header is the
// replies of the MULTI's calls, just as if there had been no MULTI.
func (r *reader) exec(in []byte) (int, error) {
	if r.inMulti = false; r.scanner.Between() && in[0] == '*' && (len(in) < 2 || in[1] != '-') {
		end := slices.Index(in, '\n')
		if end >= 0 {
			r.finish(Answered)
		}
		return end + 1, nil
	}
	n, reply, err := r.whole(in)
	if reply == nil {
		return n, err
	}
	outcome, refusal := Aborted, r.refusal
	if r.refusal = nil; resp.IsError(reply) {
		if outcome = Refused; refusal == nil {
			refusal = slices.Clone(reply)
		}
	}
	r.link.ForgetScripts() // any loads were discarded too
	calls := r.entries[r.next].calls
	for r.finish(Answered); calls > 0; calls-- {
		r.entries[r.next].call.Refusal = refusal
		r.finish(outcome)
	}
	return n, nil
}
