package proxy

import (
	"errors"
	"io"
	"net"
	"time"
)

// listener feeds redcon, which accepts and tracks connections. Its parser
// cannot face clients, so each connection gives it one made-up command, and
// the handler of that command runs the whole session on the real socket.
type listener struct {
	net.Listener
	server *Server
}

type accepted struct {
	net.Conn
	opened bool
}

func (c *accepted) Read(p []byte) (int, error) {
	if c.opened {
		return 0, io.EOF
	}
	c.opened = true
	return copy(p, "*1\r\n$4\r\nOPEN\r\n"), nil
}

func (l *listener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	switch {
	case err == nil:
		return &accepted{Conn: socket}, nil
	case !errors.Is(err, net.ErrClosed):
		// redcon would try again at once, as when no file descriptor is left.
		l.server.log.Warn("cannot accept a client", "err", err)
		time.Sleep(100 * time.Millisecond)
	case l.server.draining.Load():
		<-l.server.ctx.Done() // redcon closes every client when this returns
	}
	return nil, err
}
