package control

import (
	"sync"
	"time"
)

// Load says whether this proxy's clients are at work, so that scans can make way.
type Load uint8

// The loads.
const (
	Idle       Load = iota
	Unmeasured      // nobody has asked lately, and a reading takes a moment
	Busy
)

const (
	// BusyFor is how long a proxy is busy after it served busyRate commands a second.
	BusyFor  = 2500 * time.Millisecond
	busyRate = 100
	// A full reading lets a burst, such as an operator's own commands, pass for
	// none. Real traffic shows within a short one.
	shortReading, fullReading = 50 * time.Millisecond, 300 * time.Millisecond
)

// gauge is read on demand, so an idle proxy needs no timer for it.
type gauge struct {
	commands func() uint64

	mu       sync.Mutex // guards the rest
	at, busy time.Time  // the last reading, and the last that found load
	count    uint64
	measured bool
}

// Load returns this proxy's load. It is cheap enough to ask before every batch.
func (p *Pool) Load() Load {
	g := &p.gauge
	if g.commands == nil {
		return Idle
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	if since := now.Sub(g.at); since >= shortReading {
		count := g.commands()
		g.measured = since < BusyFor
		busy := g.measured && float64(count-g.count) >= busyRate*max(since, fullReading).Seconds()
		if busy {
			g.busy = now
		}
		if busy || since >= fullReading {
			g.at, g.count = now, count
		}
	}
	switch {
	case now.Sub(g.busy) < BusyFor:
		return Busy
	case g.measured:
		return Idle
	}
	return Unmeasured
}
