package redistest

import (
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"
)

// Relay forwards TCP connections to a target, and breaks them on demand. Its
// methods are safe for concurrent use.
type Relay struct {
	Addr string

	target  string
	workers sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond // signals a change to faults or conns
	faults  faults
	conns   map[*relayed]struct{}
}

type faults struct {
	cut        bool
	blackhole  bool
	delay      time.Duration
	resetArmed bool
	resetAfter int // reply bytes that may still pass, if resetArmed
}

type relayed struct{ client, server *net.TCPConn }

// StartRelay listens on a free loopback port and forwards to target.
func StartRelay(t testing.TB, target string) *Relay {
	t.Helper()
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	r := &Relay{Addr: ln.Addr().String(), target: target, conns: map[*relayed]struct{}{}}
	r.changed = sync.NewCond(&r.mu)
	r.workers.Go(func() {
		for {
			client, err := ln.AcceptTCP()
			if err != nil {
				return
			}
			r.workers.Go(func() { r.serve(client) })
		}
	})
	t.Cleanup(func() {
		ln.Close()
		r.Cut()
		r.workers.Wait()
	})
	return r
}

// Drop resets the connections that are open now. New ones work.
func (r *Relay) Drop() { r.update(r.dropAll) }

// Cut resets every connection, and each new one, until Heal.
func (r *Relay) Cut() {
	r.update(func() {
		r.faults.cut = true
		r.dropAll()
	})
}

// Blackhole lets nothing through in either direction, not even a close, while
// connections stay open. As after a real partition, Heal delivers what was held.
func (r *Relay) Blackhole() { r.update(func() { r.faults.blackhole = true }) }

// Delay holds each piece of a reply for d, until Heal.
func (r *Relay) Delay(d time.Duration) { r.update(func() { r.faults.delay = d }) }

// ResetAfter lets n more bytes of replies through, and then resets the one
// connection that has more. With 0, a command runs and its whole reply is lost.
func (r *Relay) ResetAfter(n int) {
	r.update(func() { r.faults.resetArmed, r.faults.resetAfter = true, n })
}

// Heal ends every fault.
func (r *Relay) Heal() { r.update(func() { r.faults = faults{} }) }

// Conns returns the number of open connections.
func (r *Relay) Conns() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.conns)
}

func (r *Relay) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	r.changed.Broadcast()
}

func (r *Relay) dropAll() {
	for c := range r.conns {
		r.drop(c)
	}
}

// drop needs r.mu.
func (r *Relay) drop(c *relayed) {
	delete(r.conns, c)
	reset(c.client)
	reset(c.server)
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // fails only if it is closed already
	conn.Close()
}

func (r *Relay) serve(client *net.TCPConn) {
	server, err := net.DialTimeout("tcp", r.target, Timeout)
	if err != nil {
		reset(client)
		return
	}
	c := &relayed{client, server.(*net.TCPConn)}
	r.update(func() {
		r.conns[c] = struct{}{}
		if r.faults.cut {
			r.drop(c)
		}
	})
	var directions sync.WaitGroup
	directions.Go(func() { r.pump(c, c.client, c.server) })
	directions.Go(func() { r.pump(c, c.server, c.client) })
	directions.Wait()
	client.Close()
	server.Close()
	r.update(func() { delete(r.conns, c) })
}

func (r *Relay) pump(c *relayed, from, to *net.TCPConn) {
	buf := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buf)
		allowed, delay := r.admit(c, n, from == c.server)
		time.Sleep(delay)
		_, writeErr := to.Write(buf[:allowed])
		switch {
		case errors.Is(readErr, io.EOF):
			_ = to.CloseWrite() // if it fails, so does the other direction's read
			return
		case readErr != nil || writeErr != nil || allowed < n:
			r.update(func() { r.drop(c) })
			return
		}
	}
}

// admit waits out a blackhole, then says how many of n bytes may pass, and when.
func (r *Relay) admit(c *relayed, n int, reply bool) (allowed int, delay time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.faults.blackhole {
		if _, open := r.conns[c]; !open {
			return 0, 0
		}
		r.changed.Wait()
	}
	if !reply || n == 0 {
		return n, 0
	}
	if f := &r.faults; f.resetArmed {
		if n > f.resetAfter {
			n, f.resetArmed = f.resetAfter, false
		}
		f.resetAfter -= n
	}
	return n, r.faults.delay
}
