package link

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// retryAfter is how long a failure is believed.
	retryAfter = 20 * time.Millisecond
	// forgetAfter is when it says nothing of the backend any more, and callers wait for a whole dial.
	forgetAfter = 5 * time.Second
)

// silence is the failure of a link whose backend owed a reply for too long.
type silence struct {
	length  time.Duration
	noticed time.Time
}

func (s *silence) Error() string { return "no reply for " + s.length.String() }

func (l *Link) failure() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// Slot keeps one link open, dialing when it is asked for one. It is safe for concurrent use.
type Slot struct {
	link atomic.Pointer[Link]

	mu      sync.Mutex    // guards the rest
	dialing chan struct{} // closed when the dial under way ends
	err     error         // of the last dial
	ended   time.Time
	took    time.Duration
	doubted bool // the dial under way follows a recent failure
}

// Ready returns the link if it is open, and otherwise nil.
func (s *Slot) Ready() *Link {
	if l := s.link.Load(); l != nil && !l.Failed() {
		return l
	}
	return nil
}

// Get returns an open link. While a backend is slow to fail, callers get the
// last error almost at once, and dialing goes on behind them.
func (s *Slot) Get(open func() (*Link, error)) (*Link, error) {
	s.mu.Lock()
	if l := s.Ready(); l != nil {
		s.mu.Unlock()
		return l, nil
	}
	if l := s.link.Load(); l != nil && s.dialing == nil {
		if hung, ok := errors.AsType[*silence](l.failure()); ok {
			s.err, s.ended, s.took = hung, hung.noticed, hung.length
		}
	}
	if since := time.Since(s.ended); s.dialing == nil && (s.err == nil || since > retryAfter) {
		s.dialing, s.doubted = make(chan struct{}), s.err != nil && since < forgetAfter
		go s.dial(open, s.dialing)
	}
	dialing, err, doubted, slow := s.dialing, s.err, s.doubted, s.took > 10*retryAfter
	s.mu.Unlock()
	if dialing == nil {
		return nil, err
	}
	var patience <-chan time.Time
	if doubted {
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
