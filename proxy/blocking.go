package proxy

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/resp"
)

// Why a blocked command is ended, besides errQuit.
var (
	errTimeUp    = errors.New("timed out")
	errUnblocked = errors.New("UNBLOCKED client unblocked via CLIENT UNBLOCK")
	errDraining  = errors.New("the proxy is shutting down")
	errHungUp    = errors.New("the client has stopped sending")
)

// blocked is a command that runs in a goroutine of its own, while its session
// goes on reading and so notices if the client leaves.
type blocked struct {
	onKeys bool
	began  time.Time
	cancel context.CancelCauseFunc
	done   chan struct{}
	reply  []byte // set before done is closed
}

func (s *session) background(onKeys bool, run func(context.Context) []byte) {
	ctx, cancel := context.WithCancelCause(s.server.ctx)
	b := &blocked{onKeys: onKeys, began: time.Now(), cancel: cancel, done: make(chan struct{})}
	s.blocked.Store(b)
	go func() {
		b.reply = run(ctx)
		cancel(nil)
		close(b.done)
		s.conn.Wake()
	}()
}

// hurry ends a command that may not have had to wait, and reports whether it has a reply.
// One that has been out for long is surely waiting, and closing its link ends that soonest.
func (b *blocked) hurry() bool {
	if !b.onKeys || time.Since(b.began) > time.Second {
		return false
	}
	b.cancel(errHungUp)
	<-b.done
	return b.reply != nil
}

// unblocked reports whether no command is blocked, and answers one that just was.
func (s *session) unblocked() bool {
	b := s.blocked.Load()
	if b == nil {
		return true
	}
	select {
	case <-b.done:
		s.blocked.Store(nil)
		s.lastActive.Store(int64(s.server.now()))
		s.send(b.reply)
		return true
	default:
		s.quitting = s.quitting || s.shutOutBy(s.server.settings.Load())
		return false
	}
}

// timeoutAt returns the position of a blocking command's timeout, or 0 if it will not block.
func timeoutAt(c *dualwrite.Command) int {
	switch c.Spec.Name {
	case "blmpop", "bzmpop":
		return 1
	case "xread", "xreadgroup":
		at := 0
		for i := 1; i+1 < len(c.Args) && !resp.Is(c.Args[i], "streams"); i++ {
			switch {
			case resp.Is(c.Args[i], "block"):
				i++
				at = i
			case resp.Is(c.Args[i], "group"):
				i += 2
			}
		}
		return at
	}
	return len(c.Args) - 1
}

// waiting is a blocking command, which may be issued several times.
type waiting struct {
	session  *session
	command  dualwrite.Command
	timeout  int       // its position
	deadline time.Time // zero for never
	issued   bool
}

func (s *session) block(r *request) []byte {
	w := &waiting{session: s, command: detach(&r.Command), timeout: timeoutAt(&r.Command)}
	const never = 1e9 // seconds
	if n, err := strconv.ParseFloat(string(r.Args[w.timeout]), 64); err == nil && n > 0 && n*w.unit().Seconds() < never {
		w.deadline = time.Now().Add(time.Duration(n * float64(w.unit())))
	}
	s.background(true, w.run)
	return nil
}

func (w *waiting) unit() time.Duration {
	if w.command.Spec.Name[0] == 'x' {
		return time.Millisecond
	}
	return time.Second
}

func (w *waiting) run(ctx context.Context) []byte {
	s := w.session
	w.pinStreams()
	for how := (attempt{}); ; {
		reply, next := w.issue(ctx, how)
		switch how = next; {
		case reply != nil:
			return reply
		case errors.Is(context.Cause(ctx), errUnblocked):
			return failure(errUnblocked.Error())
		case errors.Is(context.Cause(ctx), errHungUp):
			return nil
		case ctx.Err() != nil, !w.deadline.IsZero() && time.Now().After(w.deadline):
			return s.protocol.NullArray(nil)
		}
	}
}

// pinStreams turns XREAD's $ into an id, so that issuing it again misses nothing.
func (w *waiting) pinStreams() {
	if c := &w.command; c.Spec.Name == "xread" {
		keys := c.Spec.Keys(c.Args, nil)
		for _, at := range keys {
			if id := at + len(keys); id < len(c.Args) && string(c.Args[id]) == "$" {
				last := w.session.try(made([]byte("XREVRANGE"), c.Args[at], []byte("+"), []byte("-"), []byte("COUNT"), []byte("1")), attempt{})
				if last[0] == '*' {
					c.Args[id] = []byte("0-0")
				}
				for entry := range resp.Elements(last) {
					first, _ := resp.Cut(resp.Inside(entry))
					c.Args[id] = resp.Text(first)
				}
			}
		}
	}
}

var blmove, brpoplpush = command.Must("blmove"), command.Must("brpoplpush")

// issue runs the command within one epoch. A nil reply means that nothing has happened yet.
func (w *waiting) issue(ctx context.Context, how attempt) (reply []byte, next attempt) {
	s := w.session
	space := workspaces.Get().(*workspace)
	b := &space.batch
	b.session, b.attempt = s, how
	defer func() {
		b.reset()
		b.attempt = attempt{}
		space.release()
	}()
	requests := []request{{Command: w.command, db: s.db}}
	r := &requests[0]
	if _, entered := b.prepare(requests); !entered {
		return r.reply, next
	}
	if r.parts == 0 {
		b.leave()
		return r.reply, next
	}
	l, sent := b.parts[0].lane, r.Request
	if l.call.Atomic {
		// Inside MULTI it cannot block, and it meets any folded string in its way.
		l.call.Alone = true
		if b.send(b.lanes); l.call.Outcome != link.Refused {
			if b.collect(requests); !resp.IsNull(r.reply) {
				b.leave()
				return slices.Clone(r.reply), next
			}
		}
	}
	// A folded string may appear at the destination meanwhile, so such a move
	// only waits here, by putting the element back where it was.
	peeks := l.call.Outcome == link.Answered && l.call.Atomic && (r.Spec == blmove || r.Spec == brpoplpush) && r.Keys[1].Legacy()
	if peeks {
		sent.Args = [][]byte{[]byte("BLMOVE"), sent.Args[1], sent.Args[1], []byte("LEFT"), []byte("LEFT"), sent.Args[w.timeout]}
	}
	ep, links, shard := b.epoch, b.links.links, l.shard
	b.reset() // a client may stay blocked for days
	reply = w.wait(ctx, links, shard, sent, how.asking)
	ep.Leave(int(s.id))
	if reply == nil || peeks && reply[0] == '$' && !resp.IsNull(reply) {
		return nil, next
	}
	b.epoch = ep
	if next, again := b.redirect(reply); again {
		return nil, next
	}
	return reply, next
}

// wait blocks on a private link, until a reply, the end of the epoch or of ctx.
func (w *waiting) wait(ctx context.Context, ls *links, shard int, sent resp.Request, asking bool) []byte {
	s := w.session
	p, err := ls.private(linkKind{which: shard, db: s.db, protocol: s.protocol})
	if control.Stale(err) {
		pause(ls.epoch)
		return nil
	} else if err != nil {
		return unavailable(ls.epoch, shard, err)
	}
	defer p.release()
	if w.issued && !w.deadline.IsZero() {
		left := max(time.Until(w.deadline), 2*time.Millisecond)
		text := strconv.FormatFloat(left.Seconds(), 'f', 3, 64)
		if w.unit() == time.Millisecond {
			text = strconv.FormatInt(left.Milliseconds(), 10)
		}
		sent.Args[timeoutAt(&dualwrite.Command{Request: sent, Spec: w.command.Spec})] = []byte(text)
	}
	w.issued = true
	call := &link.Call{Waiter: link.NewWaiter(), Asking: asking}
	call.Forward(&sent)
	call.Waiter.Expect(1)
	p.Submit(call)
	p.Flush()
	s.server.stats.Blocked.Add(1)
	defer s.server.stats.Blocked.Add(-1)

	// A private link has no timeout of its own, and a frozen shard would outlast the command's.
	if !w.deadline.IsZero() {
		defer time.AfterFunc(time.Until(w.deadline)+s.settings.Limits.BackendTimeout, p.Close).Stop()
	}
	interrupted := true
	select {
	case <-call.Waiter.Done():
		interrupted = false
	case <-ls.epoch.Done():
		p.unblock(ctx, call)
	case <-ctx.Done():
		p.unblock(ctx, call)
	}
	switch {
	case call.Outcome == link.Unsent:
		return nil
	case call.Outcome != link.Answered:
		return lost(ls.epoch, shard, call)
	case resp.HasCode(call.Replies.Data, "UNBLOCKED"):
		p.Close() // a master that becomes a replica hangs up next
	case interrupted && resp.IsNull(call.Replies.Data):
		return nil
	}
	return call.Replies.Data
}
