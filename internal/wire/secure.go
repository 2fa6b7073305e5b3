package wire

import (
	"crypto/tls"
	"errors"
	"io"
	"syscall"
)

// Secure makes Pump and Writer go through t, which must be layered over c and
// have shaken hands. From then on only Pump may read.
func (c *Conn) Secure(t *tls.Conn) { c.secure, c.readStep = t, c.readAllSecure }

// Read is for TLS. After Secure it never waits, so that an idle connection
// holds none of its receiver's space. TLS takes EAGAIN as temporary, and goes on later.
func (c *Conn) Read(p []byte) (int, error) {
	if c.secure == nil {
		return c.Conn.Read(p)
	}
	switch n, err := receive(c.fd, p); {
	case err == syscall.EINTR:
		return 0, nil
	case err != 0:
		return 0, err
	case n == 0:
		return 0, io.EOF
	default:
		return n, nil
	}
}

// readAllSecure is readAll through TLS, which gives one record at a time.
func (c *Conn) readAllSecure(fd uintptr) bool {
	for c.fd, c.readErr = fd, nil; !c.woken.Load(); {
		var err error
		space, filled := c.receiver.Space(), 0
		for n := 0; filled < len(space) && err == nil; filled += n {
			n, err = c.secure.Read(space[filled:])
		}
		switch c.readErr = c.receiver.Received(filled); {
		case c.readErr != nil:
			return true
		case errors.Is(err, syscall.EAGAIN):
			return false
		case err != nil:
			c.readErr = err
			return true
		}
	}
	return true
}
