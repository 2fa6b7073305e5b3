package control

import (
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/hashfold/hashfold/internal/endpoint"
)

// connSet remembers connections that others use and close, so that they can be
// cut off. Its zero value is ready for use.
type connSet struct {
	mu      sync.Mutex
	conns   []*endpoint.Conn
	pruneAt int
	closed  bool
}

// add reports false if the set has been closed.
func (s *connSet) add(c *endpoint.Conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	if len(s.conns) >= s.pruneAt {
		s.conns = slices.DeleteFunc(s.conns, (*endpoint.Conn).Closed)
		s.pruneAt = 2*len(s.conns) + 16
	}
	s.conns = append(s.conns, c)
	return true
}

// keepOnly aborts every connection that does not lead to target.
func (s *connSet) keepOnly(target string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns = slices.DeleteFunc(s.conns, func(c *endpoint.Conn) bool {
		if c.Target != target {
			c.Abort()
		}
		return c.Target != target
	})
}

func (s *connSet) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.keepOnly("")
}

func (s *connSet) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// socket adapts a dial's result for go-redis, which checks idle connections
// only if it is handed the socket itself.
func socket(c *endpoint.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return c.Conn, nil
}

// NamePrefix starts the name of every connection that hashfold makes. The whole
// is hashfold:<pool>:<proxy>:<use>, where a fenced connection's use is its version.
const NamePrefix = "hashfold:"

// The uses of connections that are not fenced.
const (
	useAdmin = "admin"
	useFree  = "free"
	useBell  = "bell" // followed by :<version>:<the proxy's address>
)

func (p *Pool) connName(use string) string {
	return NamePrefix + p.poolID() + ":" + p.id + ":" + strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' {
			return '?' // Redis takes no others in a name
		}
		return r
	}, use)
}

// signal leaves a token in a channel with room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
