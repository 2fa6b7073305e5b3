package wire

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"
)

// Receiver takes what a connection reads.
type Receiver interface {
	// Space returns where the next bytes go. It is never empty.
	Space() []byte
	// Received follows each Space with the number of bytes put there, which may
	// be 0. An error ends the pump.
	Received(n int) error
}

// ErrWoken is what Pump returns after Wake.
var ErrWoken = errors.New("woken")

// recheck bounds how long a close can go unnoticed. A short read shows that the
// socket is empty, but not whether the peer hung up just after those bytes, and
// no further event would come for that.
const recheck = 300 * time.Millisecond

// Pump gives r all that arrives, until an error, the end of input or Wake.
func (c *Conn) Pump(r Receiver) error {
	c.receiver = r
	for !c.woken.Swap(false) {
		err := c.raw.Read(c.readStep)
		if err == nil {
			err = c.readErr
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			c.armed, err = false, c.SetReadDeadline(time.Time{})
		}
		if err != nil {
			return err
		}
	}
	return ErrWoken
}

// Wake makes the current or next Pump return.
func (c *Conn) Wake() {
	c.woken.Store(true)
	_ = c.SetReadDeadline(time.Unix(1, 0))
}

// readAll returns false to wait for the socket. All the work happens in here,
// because each RawConn.Read begins by forgetting that the socket was readable.
func (c *Conn) readAll(fd uintptr) bool {
	for c.readErr = nil; !c.woken.Load(); {
		space := c.receiver.Space()
		n, err := receive(fd, space)
		if c.readErr = c.receiver.Received(max(n, 0)); c.readErr != nil {
			return true
		}
		switch {
		case err == syscall.EAGAIN:
			return false
		case err == syscall.EINTR, n == len(space):
		case err != 0:
			c.readErr = err
			return true
		case n == 0:
			c.readErr = io.EOF
			return true
		default:
			if !c.armed {
				c.armed = true
				_ = c.SetReadDeadline(time.Now().Add(recheck))
			}
			return c.woken.Load()
		}
	}
	return true
}
