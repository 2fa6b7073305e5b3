package wire

import (
	"sync"
	"syscall"
)

// A backlog is kept in equal chunks, so that growing it copies nothing.
type chunk struct {
	data [64<<10 - 8]byte
	n    int
}

var chunks = sync.Pool{New: func() any { return new(chunk) }}

// Write sends what the socket takes now, and copies the rest to a backlog that
// another goroutine sends. An error may come from an earlier write.
func (c *Conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unsent = p
	if !c.draining && c.writeErr == nil {
		if err := c.raw.Write(c.writeStep); err != nil {
			c.writeErr = err
		}
	}
	rest := c.unsent
	if c.unsent = nil; c.writeErr != nil {
		return 0, c.writeErr
	}
	if len(rest) > 0 {
		c.enqueue(rest)
	}
	return len(p), nil
}

func (c *Conn) writeOnce(fd uintptr) bool {
	switch n, err := send(fd, c.unsent); err {
	case 0:
		c.unsent = c.unsent[n:]
	case syscall.EAGAIN, syscall.EINTR:
	default:
		c.writeErr = err
	}
	return true
}

// Backlog returns the number of bytes that are waiting for the peer to read.
func (c *Conn) Backlog() int64 { return c.queued.Load() }

// Drained returns a number that changes while the peer is taking the backlog.
func (c *Conn) Drained() uint32 { return c.drained.Load() }

func (c *Conn) count(n int) {
	if c.queued.Add(int64(n)); c.Total != nil {
		c.Total.Add(int64(n))
	}
}

func (c *Conn) enqueue(p []byte) {
	c.count(len(p))
	for len(p) > 0 {
		if n := len(c.backlog); n == 0 || c.backlog[n-1].n == len(chunk{}.data) {
			c.backlog = append(c.backlog, chunks.Get().(*chunk))
		}
		last := c.backlog[len(c.backlog)-1]
		n := copy(last.data[last.n:], p)
		last.n, p = last.n+n, p[n:]
	}
	if !c.draining {
		c.draining = true
		go c.drain()
	}
}

func (c *Conn) drain() {
	var err error
	for {
		c.mu.Lock()
		taken := c.backlog
		c.backlog, c.draining = nil, len(taken) > 0
		if err != nil {
			c.writeErr = err
		}
		c.mu.Unlock()
		if len(taken) == 0 {
			break
		}
		for i, ch := range taken {
			if err == nil {
				_, err = c.Conn.Write(ch.data[:ch.n])
				c.drained.Add(1)
			}
			c.count(-ch.n)
			ch.n, taken[i] = 0, nil
			chunks.Put(ch)
		}
	}
	if c.OnDrain != nil {
		c.OnDrain()
	}
}
