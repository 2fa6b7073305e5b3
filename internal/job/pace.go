package job

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/control"
)

const (
	// How long one batch should hold a server. Beside clients, a lane also
	// rests for busyRest times as long as it worked.
	idleHold = 1200 * time.Microsecond
	busyHold = 300 * time.Microsecond
	busyRest = 4
	mostRest = 100 * time.Millisecond
	// longestTurn keeps a slow or distant shard from holding up the others.
	longestTurn = 8 * time.Millisecond

	leastSize = 16
	mostSize  = 4000

	// The pages of scans outside jobs, which take about as long as the holds.
	idlePage, busyPage = 1000, 100
)

// Paced is [Inside] for one page of a scan outside any job. It gives f the
// number of keys to ask for, and makes way for this proxy's clients.
func Paced(ctx context.Context, pool *control.Pool, f func(ep *control.Epoch, size int) error) error {
	size, rest := idlePage, time.Duration(0)
	if pool.Load() != control.Idle {
		size, rest = busyPage, busyRest
	}
	start := time.Now()
	err := Inside(ctx, pool, func(ep *control.Epoch) error { return f(ep, size) })
	if err == nil && rest > 0 {
		clock.Sleep(ctx, min(rest*time.Since(start), mostRest))
	}
	return err
}

// turns keeps a job's lanes from filling the proxy's cores between them.
type turns struct {
	mu   sync.Mutex
	free time.Time // when the turns so far have passed
}

// rest follows a batch that worked beside clients, and waits for the lane's next turn.
func (t *turns) rest(ctx context.Context, worked time.Duration) {
	t.mu.Lock()
	next := time.Now().Add(min(busyRest*worked, mostRest))
	if next.Before(t.free) {
		next = t.free
	}
	t.free = next.Add(min(busyRest*worked, longestTurn) / time.Duration(runtime.GOMAXPROCS(0)))
	t.mu.Unlock()
	clock.Sleep(ctx, time.Until(next))
}

// sizer fits batches to the time that they may hold a server.
type sizer struct {
	// costs are the last batches' nanoseconds per key. The least is believed: a
	// wait for the processor or the network adds time, but holds no server.
	costs []float64
}

// next returns the size that should follow a batch which took held.
func (s *sizer) next(size int, held time.Duration, busy bool) int {
	const remembered = 3
	aim := idleHold
	if busy {
		aim = busyHold
	}
	s.costs = append(s.costs[max(len(s.costs)-remembered+1, 0):], float64(max(held, 1))/float64(size))
	fitting := min(float64(aim)/slices.Min(s.costs), 1.5*float64(size), mostSize)
	return max(int(fitting), leastSize)
}

// throttle spreads a job's keys over time. Its lanes share it.
type throttle struct {
	mu   sync.Mutex
	rate int       // keys per second, or 0
	free time.Time // when the keys so far have been paid for
}

func (t *throttle) setRate(rate int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if rate != t.rate {
		t.rate, t.free = rate, time.Time{}
	}
}

// limit keeps a batch to a twentieth of a second's worth.
func (t *throttle) limit(size int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rate == 0 {
		return size
	}
	return min(size, t.rate/20+1)
}

// pay waits for the time that n keys take, or until the rate changes.
func (t *throttle) pay(ctx context.Context, n int) {
	t.mu.Lock()
	rate := t.rate
	if rate > 0 {
		// A little credit lets the time of the work itself count.
		if earliest := time.Now().Add(-50 * time.Millisecond); t.free.Before(earliest) {
			t.free = earliest
		}
		t.free = t.free.Add(time.Duration(n) * time.Second / time.Duration(rate))
	}
	until := t.free
	t.mu.Unlock()
	for same := n > 0; same && time.Now().Before(until) && clock.Sleep(ctx, min(time.Until(until), beat)); {
		t.mu.Lock()
		same = t.rate == rate
		t.mu.Unlock()
	}
}
