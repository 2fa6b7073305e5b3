package endpoint

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	sentinelPoll    = 200 * time.Millisecond
	sentinelTimeout = time.Second
	// stragglerWait is how long one Sentinel's answer waits for the others'.
	stragglerWait = 100 * time.Millisecond
)

// Master returns the host:port of a Sentinel group's master.
func (d *Dialer) Master(ctx context.Context, a Addr) (string, error) {
	d.mu.Lock()
	master := d.masters[a.String()]
	d.mu.Unlock()
	if master != "" {
		return master, nil
	}
	g := d.group(a)
	defer g.close()
	return g.master(ctx)
}

// Follow watches a Sentinel group until ctx ends. It calls found with the
// master's host:port several times a second, and at once after a failover.
// While no Sentinel answers, Dial keeps to the last master.
//
// It calls leaving, from other goroutines, when a Sentinel is about to promote a
// replica in place of master. Sentinel names the new one up to a second after that.
func (d *Dialer) Follow(ctx context.Context, a Addr, found, leaving func(master string)) {
	var listeners sync.WaitGroup
	defer listeners.Wait()
	g := d.group(a)
	defer g.close()
	defer d.setMaster(a, "")
	switched := make(chan struct{}, 1)
	for _, sentinel := range g.sentinels {
		listeners.Go(func() { listen(ctx, sentinel, a.Group, switched, leaving) })
	}
	for ctx.Err() == nil {
		if master, err := g.master(ctx); err == nil {
			d.setMaster(a, master)
			found(master)
		}
		select {
		case <-ctx.Done():
		case <-switched:
		case <-time.After(sentinelPoll):
		}
	}
}

func listen(ctx context.Context, sentinel *redis.Client, name string, switched chan<- struct{}, leaving func(string)) {
	events := sentinel.Subscribe(ctx, "+switch-master", "+promoted-slave", "+selected-slave")
	context.AfterFunc(ctx, func() { _ = events.Close() })
	for event := range events.Channel() {
		// The payload ends with: @ name host port
		_, about, _ := strings.Cut(event.Payload, " @ ")
		if words := strings.Fields(about); event.Channel == "+selected-slave" && len(words) == 3 && words[0] == name {
			leaving(net.JoinHostPort(words[1], words[2]))
		}
		select {
		case switched <- struct{}{}:
		default:
		}
	}
}

func (d *Dialer) setMaster(a Addr, master string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.masters == nil {
		d.masters = map[string]string{}
	}
	d.masters[a.String()] = master
}

// group is the Sentinels that watch one master.
type group struct {
	addr      Addr
	sentinels []*redis.Client
}

func (d *Dialer) group(a Addr) group {
	g := group{addr: a}
	for _, host := range a.Sentinels {
		g.sentinels = append(g.sentinels, NewClient(host, func(ctx context.Context) (net.Conn, error) {
			c, err := d.connect(ctx, Addr{Host: host, TLS: a.TLS}, nil)
			if err != nil {
				return nil, err
			}
			login := d.lookUp(a, func(a Addr) Credentials { return a.sentinelLogin })
			if err := c.logIn(ctx, login, Options{}, false); err != nil {
				c.Abort()
				return nil, err
			}
			return c.Conn, nil
		}))
	}
	return g
}

func (g group) close() {
	for _, sentinel := range g.sentinels {
		_ = sentinel.Close()
	}
}

// opinion is one Sentinel's answer. Each failover raises the epoch.
type opinion struct {
	master string
	epoch  int64
	err    error
}

// master asks every Sentinel, since one that missed a failover still names the
// old master, and that may still take writes.
func (g group) master(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, sentinelTimeout)
	defer cancel()
	opinions := make(chan opinion, len(g.sentinels))
	for _, sentinel := range g.sentinels {
		go func() { opinions <- ask(ctx, sentinel, g.addr.Group) }()
	}
	best := opinion{epoch: -1, err: errors.New("it lists no Sentinel")}
	var enough <-chan time.Time
	for range g.sentinels {
		select {
		case <-enough:
			return best.master, nil
		case o := <-opinions:
			if best.err != nil || o.err == nil && o.epoch > best.epoch {
				best = o
			}
			if best.err == nil && enough == nil {
				enough = time.After(stragglerWait)
			}
		}
	}
	if best.err != nil {
		return "", fmt.Errorf("no Sentinel of %s names a master: %w", g.addr, best.err)
	}
	return best.master, nil
}

func ask(ctx context.Context, sentinel *redis.Client, name string) opinion {
	state := redis.NewMapStringStringCmd(ctx, "SENTINEL", "MASTER", name)
	// Unlike the state's address, this one changes at the moment of promotion.
	addr := redis.NewStringSliceCmd(ctx, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)
	pipe := sentinel.Pipeline()
	_ = pipe.BatchProcess(ctx, state, addr) // only queues
	if _, err := pipe.Exec(ctx); err != nil {
		return opinion{err: err}
	}
	epoch, err := strconv.ParseInt(state.Val()["config-epoch"], 10, 64)
	if err != nil || len(addr.Val()) != 2 {
		return opinion{err: errors.New("the reply is not a Sentinel's")}
	}
	return opinion{master: net.JoinHostPort(addr.Val()[0], addr.Val()[1]), epoch: epoch}
}
