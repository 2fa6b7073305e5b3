package link

import (
	"sync"
	"sync/atomic"
	"time"
)

// retryAfter is how long a failure to connect is believed.
const retryAfter = 20 * time.Millisecond

// Slot keeps one link open, dialing when it is asked for one. It is safe for concurrent use.
type Slot struct {
	link atomic.Pointer[Link]

	mu      sync.Mutex    // guards the rest
	dialing chan struct{} // closed when the dial under way ends
	err     error         // of the last dial
	ended   time.Time
	took    time.Duration
}

// Ready returns the link if it is open, and otherwise nil.
func (s *Slot) Ready() *Link {
	if l := s.link.Load(); l != nil && !l.Failed() {
		return l
	}
	return nil
}

// Get returns an open link. While a backend is slow to fail, callers get the
// last error at once, and dialing goes on behind them.
func (s *Slot) Get(open func() (*Link, error)) (*Link, error) {
	s.mu.Lock()
	if l := s.Ready(); l != nil {
		s.mu.Unlock()
		return l, nil
	}
	if s.dialing == nil && (s.err == nil || time.Since(s.ended) > retryAfter) {
		s.dialing = make(chan struct{})
		go s.dial(open, s.dialing)
	}
	dialing, err, slow := s.dialing, s.err, s.took > 10*retryAfter
	s.mu.Unlock()
	if dialing == nil {
		return nil, err
	}
	var patience <-chan time.Time
	if err != nil {
		if patience = time.After(10 * retryAfter); slow {
			patience = time.After(retryAfter)
		}
	}
	select {
	case <-dialing:
	case <-patience:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return nil, s.err
	}
	return s.link.Load(), nil
}

func (s *Slot) dial(open func() (*Link, error), done chan struct{}) {
	start := time.Now()
	l, err := open()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.link.Store(l)
	s.dialing, s.err, s.ended, s.took = nil, err, time.Now(), time.Since(start)
	close(done)
}
