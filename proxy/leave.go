package proxy

import "time"

// runRest runs what a client sent before it stopped sending. As with Redis,
// that is done though it may have gone, up to a command that really blocks.
func (s *session) runRest() {
	for !s.killed.Load() {
		b, before := s.blocked.Load(), s.pending()
		if b != nil && !b.hurry() || b == nil && before == 0 {
			return
		}
		if !s.awaitDrain() || s.process() != nil || b == nil && s.pending() == before {
			return
		}
	}
}

func (s *session) pending() int {
	if s.work == nil {
		return 0
	}
	return s.work.pending()
}

// awaitDrain waits for a client that is leaving to take its replies, for as
// long as it keeps reading. It reports whether the session may go on.
func (s *session) awaitDrain() bool {
	left, since := s.undelivered(), time.Now()
	for left > 0 && !s.killed.Load() {
		time.Sleep(5 * time.Millisecond)
		if now := s.undelivered(); now != left {
			left, since = now, time.Now()
		} else if time.Since(since) > s.settings.Limits.DrainTimeout {
			s.kill()
		}
	}
	return !s.killed.Load()
}

// undelivered returns how much a close would lose. A client cannot foresee a
// shutdown, and if it sends more after the close, the kernel drops what it holds too.
func (s *session) undelivered() int64 {
	left := s.conn.Backlog()
	if s.server.draining.Load() {
		left += s.conn.Unacknowledged()
	}
	return left
}

// release ends the session. The backends are let go first, so that a client
// which is slow to take its replies pops nothing more and gets no more messages.
func (s *session) release() {
	if b := s.blocked.Load(); b != nil {
		b.cancel(errQuit)
	}
	if s.subscriber != nil {
		s.subscriber.stop()
	}
	s.awaitDrain()
	s.conn.Break()
	s.setInput(0)
	if b := s.blocked.Load(); b != nil {
		<-b.done
	}
	s.unwatch()
	if s.subscriber != nil {
		s.subscriber.close()
	}
}
