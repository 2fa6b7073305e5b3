package job

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashfold/hashfold/internal/clock"
)

// How long one batch should hold a server. Beside clients, a lane also rests
// for busyRest times as long as it worked.
const (
	idleHold = 1500 * time.Microsecond
	busyHold = 300 * time.Microsecond
	busyRest = 3
	mostRest = 100 * time.Millisecond

	leastSize = 16
	mostSize  = 4000
)

// sizer fits batches to the time that they may hold a server.
type sizer struct {
	// costs are the last batches' nanoseconds per key. The least is believed: a
	// wait for the processor or the network adds time, but holds no server.
	costs []float64
}

// next returns the size that should follow a batch which took held.
func (s *sizer) next(size int, held time.Duration, busy bool) int {
	const remembered = 8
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
