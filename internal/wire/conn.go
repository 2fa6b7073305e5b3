// Package wire moves bytes over a socket with as few system calls as it can.
// Writes never block, and a read that would find nothing is not made.
package wire

import (
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
)

// Conn is a socket. One goroutine calls Pump; any may call the rest.
type Conn struct {
	net.Conn
	raw    syscall.RawConn
	secure *tls.Conn

	// OnDrain, if set, is called when the backlog has been sent or can never be.
	OnDrain func()
	// Total, if set, has the backlog's size added to it.
	Total *atomic.Int64

	// Owned by the pumping goroutine.
	receiver Receiver
	readStep func(fd uintptr) bool
	readErr  error
	armed    bool    // a deadline will cause one more read
	fd       uintptr // for TLS's reads, and valid only within readStep

	woken   atomic.Bool
	queued  atomic.Int64
	drained atomic.Uint32

	mu        sync.Mutex // guards the rest
	writeStep func(fd uintptr) bool
	unsent    []byte
	writeErr  error
	backlog   []*chunk
	draining  bool // a goroutine is sending the backlog
}

// New wraps a TCP or Unix connection.
func New(socket net.Conn) *Conn {
	c := &Conn{Conn: socket}
	// This fails only for a nil connection.
	c.raw, _ = socket.(syscall.Conn).SyscallConn()
	c.readStep, c.writeStep = c.readAll, c.writeOnce
	return c
}

// Writer returns where to write the protocol's bytes. It never blocks.
func (c *Conn) Writer() io.Writer {
	if c.secure != nil {
		return c.secure
	}
	return c
}

// Break ends the connection from any goroutine, without waiting for the one
// that pumps, as Close would.
func (c *Conn) Break() {
	_ = c.raw.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RDWR) })
}
