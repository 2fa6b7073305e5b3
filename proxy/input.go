package proxy

const (
	// blameless is what a client may hold without being closed for all clients' total.
	blameless = 1 << 20
	// inputGrain keeps ordinary traffic away from the shared counter.
	inputGrain = 64 << 10
)

// countInput brings the session's share of all clients' input up to date.
func (s *session) countInput() {
	size := 0
	if w := s.work; w != nil {
		// A buffer that has grown this far is kept for as long as anything is in it.
		if size = w.pending(); cap(w.in) > maxKept {
			size = cap(w.in)
		}
	}
	if s.tx != nil && s.tx.requests != nil {
		size += s.tx.size
	}
	s.setInput(size - size%inputGrain)
}

func (s *session) setInput(size int) {
	if size != s.input {
		s.server.input.Add(int64(size - s.input))
		s.input = size
	}
}

// limitInput ends a session whose input is past a limit.
func (s *session) limitInput() error {
	var limit, refusal string
	switch limits := &s.settings.Limits; {
	case s.pending() > int(limits.MaxRequest):
		limit, refusal = "max_request", "ERR the request is larger than max_request, "+limits.MaxRequest.String()
	case s.input > blameless && s.server.input.Load() > int64(limits.MaxRequestTotal):
		limit, refusal = "max_request_total", "ERR all clients' requests are larger than max_request_total, "+limits.MaxRequestTotal.String()
	default:
		return nil
	}
	// Its share goes at once, so that no other client is closed for it.
	s.setInput(0)
	_, _ = s.conn.Writer().Write(failure(refusal)) // the client is closed either way
	s.drop(limit)
	return errQuit
}
