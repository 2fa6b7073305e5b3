package link

import (
	"sync/atomic"

	"github.com/hashfold/hashfold/internal/resp"
)

// Call is a pipeline and its replies. It belongs to the link from Submit until
// its Waiter's Wait returns.
type Call struct {
	resp.Pipeline
	// Alone gives an atomic call a MULTI of its own, so that no other can abort it.
	Alone bool
	// Asking sends ASKING first. The call must be Alone, or a single command.
	Asking bool
	// Uses lists scripts that are loaded first, unless the link has done so before.
	Uses []*resp.Script

	Waiter *Waiter
	// Budget, if set, is asked before a large amount of memory is taken for replies.
	Budget func(bytes int) bool

	Outcome Outcome
	Replies resp.Replies
	// Refusal is the backend's error, if Outcome is Refused. It may be about another call.
	Refusal []byte
	// Err is why the link failed, if Outcome is Unsent or Unknown.
	Err error
}

// Outcome is what became of a call.
type Outcome uint8

// The outcomes. Only Answered fills in Replies.
const (
	Answered Outcome = iota
	Unsent           // the link had failed, and nothing ran
	Unknown          // the link failed, and any part may have run
	Refused          // the backend discarded the MULTI, and nothing ran
	Aborted          // a watched key had changed, and nothing ran
	TooLarge         // it ran, but Budget refused the replies
)

// Reset empties c and keeps its memory.
func (c *Call) Reset() {
	c.Pipeline.Reset()
	c.Replies.Reset()
	c.Alone, c.Asking, c.Uses = false, false, c.Uses[:0]
	c.Outcome, c.Refusal, c.Err = Answered, nil, nil
}

func (c *Call) finish(o Outcome) {
	c.Outcome = max(c.Outcome, o)
	if w := c.Waiter; w.left.Add(-1) == 0 {
		w.done <- struct{}{}
	}
}

// Waiter wakes one goroutine, once, when several calls have ended.
type Waiter struct {
	left atomic.Int32
	done chan struct{}
}

// NewWaiter returns a Waiter, which can be used again after each Wait.
func NewWaiter() *Waiter { return &Waiter{done: make(chan struct{}, 1)} }

// Expect must be given the number of calls, at least one, before any is submitted.
func (w *Waiter) Expect(calls int) { w.left.Store(int32(calls)) }

// Wait returns when they have all ended.
func (w *Waiter) Wait() { <-w.done }

// Done can be received from in place of Wait.
func (w *Waiter) Done() <-chan struct{} { return w.done }
