package redisserver

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

const loopback = "127.0.0.1"

// These ports, and the cluster bus ports 10000 above them, lie below the
// kernel's ephemeral range, so no outgoing connection takes the port of a server
// that is down for a restart.
const (
	firstPort      = 12000
	portCount      = 10000
	defaultBusPort = 16379
)

// claims holds a UDP socket on each recently chosen port. That keeps other
// callers of FreeAddr, in any process, off the port while its TCP side is unbound.
var claims struct {
	sync.Mutex
	ring [512]net.PacketConn
	next int
}

// forks is read-locked while StartProcess starts a child.
var forks sync.RWMutex

// FreeAddr returns a loopback address on which nothing listens.
func FreeAddr() (string, error) {
	var err error
	for range 200 {
		port := firstPort + rand.IntN(portCount)
		if port == defaultBusPort {
			continue
		}
		addr := net.JoinHostPort(loopback, strconv.Itoa(port))
		if err = claim(addr); err == nil {
			return addr, nil
		}
	}
	return "", fmt.Errorf("no free loopback port: %w", err)
}

func claim(addr string) error {
	udp, err := net.ListenPacket("udp", addr)
	if err != nil {
		return err
	}
	if err := probe(addr); err != nil {
		udp.Close()
		return err
	}
	claims.Lock()
	defer claims.Unlock()
	if old := claims.ring[claims.next]; old != nil {
		old.Close()
	}
	claims.ring[claims.next] = udp
	claims.next = (claims.next + 1) % len(claims.ring)
	return nil
}

// probe holds off forks: a child would inherit the listener until it execs, and
// so keep the port from its next owner.
func probe(addr string) error {
	forks.Lock()
	defer forks.Unlock()
	ln, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return ln.Close()
}
