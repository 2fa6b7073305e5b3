package stats

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Redis's own limits on an entry.
const (
	slowArgs     = 32
	slowArgBytes = 128
)

// SlowEntry is one command in the slow log.
type SlowEntry struct {
	ID         int64 // set by AddSlow
	Time       time.Time
	Duration   time.Duration
	Args       [][]byte
	Addr, Name string // the client's
}

type slowlog struct {
	threshold atomic.Int64

	mu      sync.Mutex
	entries []SlowEntry // oldest first
	length  int
	nextID  int64
}

// SetSlowlog keeps the last length commands that took threshold or longer.
func (s *Stats) SetSlowlog(threshold time.Duration, length int) {
	if threshold < 0 || length <= 0 {
		threshold = math.MaxInt64
	}
	l := &s.slowlog
	l.threshold.Store(int64(threshold))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.length = max(length, 0)
	l.trim()
}

func (l *slowlog) trim() {
	if extra := len(l.entries) - l.length; extra > 0 {
		clear(l.entries[:extra])
		l.entries = l.entries[extra:]
	}
}

// Slow reports whether a command that took elapsed belongs in the slow log.
func (s *Stats) Slow(elapsed time.Duration) bool { return int64(elapsed) >= s.slowlog.threshold.Load() }

// AddSlow logs a command. It copies the arguments, and shortens them as Redis does.
func (s *Stats) AddSlow(e SlowEntry) {
	args := make([][]byte, min(len(e.Args), slowArgs))
	for i := range args {
		switch arg := e.Args[i]; {
		case i == slowArgs-1 && len(e.Args) > slowArgs:
			args[i] = fmt.Appendf(nil, "... (%d more arguments)", len(e.Args)-i)
		case len(arg) > slowArgBytes:
			args[i] = fmt.Appendf(nil, "%s... (%d more bytes)", arg[:slowArgBytes], len(arg)-slowArgBytes)
		default:
			args[i] = bytes.Clone(arg)
		}
	}
	l := &s.slowlog
	l.mu.Lock()
	defer l.mu.Unlock()
	e.ID, e.Args = l.nextID, args
	l.nextID++
	l.entries = append(l.entries, e)
	l.trim()
}

// Slowlog returns the newest n entries, or all if n is negative, newest first.
// The caller must not change their arguments.
func (s *Stats) Slowlog(n int) []SlowEntry {
	l := &s.slowlog
	l.mu.Lock()
	defer l.mu.Unlock()
	if n < 0 || n > len(l.entries) {
		n = len(l.entries)
	}
	entries := slices.Clone(l.entries[len(l.entries)-n:])
	slices.Reverse(entries)
	return entries
}

// SlowlogLen returns the number of entries.
func (s *Stats) SlowlogLen() int {
	s.slowlog.mu.Lock()
	defer s.slowlog.mu.Unlock()
	return len(s.slowlog.entries)
}

// ResetSlowlog drops every entry. IDs go on rising.
func (s *Stats) ResetSlowlog() {
	s.slowlog.mu.Lock()
	defer s.slowlog.mu.Unlock()
	s.slowlog.entries = nil
}
