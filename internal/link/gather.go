package link

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashfold/hashfold/internal/wire"
)

// A write costs proxy and backend far more than a command in it does. So while
// a crowd of sessions is at work, writes wait a moment for more commands. The
// wait is at most a fifth of what serving each of the crowd once costs.
const (
	crowdWindow = time.Millisecond
	leastCrowd  = 24 // sessions for each core, within a window
	waitEach    = 2 * time.Microsecond
	longestWait = 150 * time.Microsecond
)

// Gatherer decides when links are flushed. It is safe for concurrent use.
type Gatherer struct {
	cores int
	alarm *wire.Alarm

	// These are estimates, so a race between them does no harm.
	window   atomic.Int64
	sessions atomic.Int64 // seen in window
	wait     atomic.Int64

	flushing sync.Mutex // guards spare; taken before mu
	spare    []*Link

	mu     sync.Mutex // guards the rest
	due    []*Link
	closed bool
}

// NewGatherer returns a Gatherer for sessions that share so many cores.
func NewGatherer(cores int) (g *Gatherer, err error) {
	g = &Gatherer{cores: cores}
	g.alarm, err = wire.NewAlarm(g.flushDue)
	return g, err
}

// Note counts a session as at work at a time. last is the session's own, and starts as 0.
func (g *Gatherer) Note(last *int64, now time.Duration) {
	window := int64(now / crowdWindow)
	if window == *last {
		return
	}
	*last = window
	if before := g.window.Load(); window > before && g.window.CompareAndSwap(before, window) {
		var wait time.Duration
		if crowd := int(g.sessions.Swap(0)) / g.cores; crowd >= leastCrowd && window == before+1 {
			wait = min(time.Duration(crowd)*waitEach, longestWait)
		}
		g.wait.Store(int64(wait))
	}
	g.sessions.Add(1)
}

// Flush has links flushed, once other sessions have had a chance to join the writes.
func (g *Gatherer) Flush(links []*Link) {
	if wait := time.Duration(g.wait.Load()); wait > 0 && g.postpone(links, wait) {
		return
	}
	runtime.Gosched()
	for _, l := range links {
		l.Flush()
	}
}

func (g *Gatherer) postpone(links []*Link, wait time.Duration) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return false
	}
	if len(g.due) == 0 {
		g.alarm.Set(wait)
	}
	g.due = append(g.due, links...)
	return true
}

func (g *Gatherer) flushDue() {
	g.flushing.Lock()
	defer g.flushing.Unlock()
	g.mu.Lock()
	g.spare, g.due = g.due, g.spare[:0]
	g.mu.Unlock()
	for _, l := range g.spare {
		l.Flush()
	}
	clear(g.spare)
}

// Close flushes what is due. Later flushes do not wait.
func (g *Gatherer) Close() {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.alarm.Close()
	g.flushDue()
}
