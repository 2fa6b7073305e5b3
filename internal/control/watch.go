package control

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/endpoint"
)

const (
	// pollEvery is how often each shard is asked for its health and its revision.
	pollEvery = 250 * time.Millisecond
	// tidyEvery is how often servers are probed, and spares and state repaired.
	tidyEvery = 5 * time.Second
	// takeOverAfter is how long a change is left to its author.
	takeOverAfter = 100 * time.Millisecond
	// refreshGap bounds the work that a storm of calls to Refresh can cause.
	refreshGap = 20 * time.Millisecond
	// failoverHold is the longest wait for a failover, which may be given up.
	failoverHold = 3 * time.Second
	// idleNodeLife is how long contact is kept with a server outside the pool.
	idleNodeLife = time.Minute
)

// startWatch needs the pool's lock to be held.
func (n *node) startWatch() {
	var ctx context.Context
	ctx, n.stopWatch = context.WithCancel(n.pool.ctx)
	n.pool.tasks.Go(func() { n.watch(ctx) })
	if n.addr.Group != "" {
		n.pool.tasks.Go(func() {
			defer n.master.Store(nil)
			n.pool.dialer.Follow(ctx, n.addr, n.foundMaster, n.leavingMaster)
		})
	}
}

func (n *node) foundMaster(master string) {
	old := n.master.Swap(&master)
	if old != nil && *old == master {
		return
	}
	if old != nil {
		n.pool.log.Warn("following a failover", "shard", n.Name, "from", *old, "to", master)
		n.pool.renew()
	}
	n.conns.keepOnly(master)
	n.heldUntil.Store(nil)
}

// leavingMaster drains the connections to a master that is about to be replaced,
// and holds back new ones.
func (n *node) leavingMaster(master string) {
	if current := n.master.Load(); current != nil && *current == master {
		n.heldUntil.Store(new(time.Now().Add(failoverHold)))
		n.pool.renew()
	}
}

// awaitMaster returns once the shard is not held, or ctx has ended.
func (n *node) awaitMaster(ctx context.Context) {
	for start := time.Now(); ; {
		until := n.heldUntil.Load()
		if until == nil || time.Now().After(*until) || !clock.Sleep(ctx, backoff(start)) {
			return
		}
	}
}

// watch keeps a bell on the shard: an idle connection that the author of a
// change kills, which wakes this proxy at once. Unlike a channel, a bell is
// invisible to subscribers and needs no rights.
func (n *node) watch(ctx context.Context) {
	for ctx.Err() == nil {
		start := time.Now()
		bell, err := n.dial(ctx, endpoint.Options{Name: n.pool.bellName()})
		if err != nil {
			n.report(ctx, err)
			clock.Sleep(ctx, pollEvery)
			continue
		}
		n.listen(ctx, bell)
		bell.Abort()
		if n.up() {
			_ = n.pool.reconcile(ctx, n.pool.keeperOf(n)) // the next bell reports any fault
		}
		clock.Sleep(ctx, refreshGap-time.Since(start))
	}
}

// listen polls the shard until its bell is lost.
func (n *node) listen(ctx context.Context, bell *endpoint.Conn) {
	p := n.pool
	defer context.AfterFunc(ctx, bell.Abort)()
	// The server may have been restarted with other settings. But more often a
	// change took the last bell, and a probe now would lengthen its pause.
	probed := false
	for hurry := n.up() && n.traits.Load() != nil; ; hurry = false {
		var err error
		if p.cluster == nil {
			err = p.reconcile(ctx, n)
		}
		if err == nil && !probed && !hurry {
			probed = n.reprobe(ctx) == nil
		}
		n.report(ctx, err)

		_ = bell.SetReadDeadline(time.Now().Add(pollEvery))
		if _, err := bell.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		_ = bell.SetReadDeadline(time.Time{})
		// This shows other proxies that we are alive, and at which version.
		if _, err := bell.Call(ctx, "HELLO", "2", "SETNAME", p.bellName()); err != nil && !refused(err) {
			if errors.Is(err, context.DeadlineExceeded) {
				n.report(ctx, err)
			}
			return
		}
	}
}

func (p *Pool) bellName() string {
	return p.connName(fmt.Sprintf("%s:%d:%s", useBell, p.Current().record.Version, p.listen))
}

// report records a shard's health. One that is busy with a script is alive.
func (n *node) report(ctx context.Context, err error) {
	down := err != nil && !refused(err, "BUSY ")
	switch {
	case ctx.Err() != nil || n.down.Swap(down) == down:
	case down:
		n.pool.log.Warn("shard is down", "shard", n.Name, "addr", n.Addr, "cause", err)
		n.pool.Refresh()
	default:
		n.pool.log.Info("shard is up", "shard", n.Name, "addr", n.Addr)
		signal(n.pool.untidy)
	}
}

// upKeepers returns the current keepers that are not known to be down, or all
// of them if none is left.
func (p *Pool) upKeepers() []keeper {
	keepers := p.keepers(p.Current().nodes)
	if !slices.ContainsFunc(keepers, keeper.up) {
		return keepers
	}
	return slices.DeleteFunc(keepers, func(k keeper) bool { return !k.up() })
}

// serveRefreshes answers Refresh. A cluster has no bell for its topology, so
// there it also polls.
func (p *Pool) serveRefreshes() {
	var poll <-chan time.Time
	for clock.Sleep(p.ctx, refreshGap) {
		if p.cluster != nil {
			poll = time.After(pollEvery)
		}
		select {
		case <-p.ctx.Done():
			return
		case <-p.suspect:
		case <-poll:
		}
		if p.cluster != nil {
			_ = p.cluster.reload(p.ctx) // the watches report masters that are down
		}
		errs := each(p.upKeepers(), func(_ int, k keeper) error { return p.reconcile(p.ctx, k) })
		errs = slices.DeleteFunc(errs, func(err error) bool { return !errors.Is(err, errForeign) })
		if len(errs) == len(p.keepers(p.Current().nodes)) {
			p.fail(fmt.Errorf("every shard now belongs to another pool; restart this proxy to join it: %w", errs[0]))
		}
	}
}

// awaitCommits waits for the end of each pending change, and completes any
// whose author is slow: it may be dead.
func (p *Pool) awaitCommits() {
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-p.held:
		}
		var rev uint64
		var since time.Time
		var wait time.Duration
		for turn, doc := 0, p.document(); doc.Pending != nil; turn, doc = turn+1, p.document() {
			if doc.rev() != rev {
				rev, since, wait = doc.rev(), time.Now(), takeOverAfter
			}
			if !clock.Sleep(p.ctx, backoff(since)) {
				return
			}
			if time.Since(since) > wait {
				p.takeOver(doc, since)
				wait = time.Since(since) + pollEvery
			}
			// The first keeper is told before the rest, so it is asked only if alone.
			keepers := p.upKeepers()
			_ = p.reconcile(p.ctx, keepers[len(keepers)-1-turn%max(1, len(keepers)-1)])
		}
	}
}

func (p *Pool) takeOver(doc *document, since time.Time) {
	select {
	case p.changing <- struct{}{}:
		defer func() { <-p.changing }()
		if p.document() != doc {
			return
		}
		if err := p.complete(doc, since); err != nil && p.ctx.Err() == nil {
			p.log.Warn("cannot complete the pending change", "version", doc.Version+1, "cause", err)
		}
	default: // Change is at it
	}
}

// tidy does the upkeep that can wait.
func (p *Pool) tidy() {
	for clock.Sleep(p.ctx, refreshGap) {
		select {
		case <-p.ctx.Done():
			return
		case <-p.untidy:
		case <-time.After(tidyEvery):
		}
		e := p.Current()
		nodes := healthy(e.nodes)
		// What fails here is tried again next time.
		each(nodes, func(_ int, n *node) error { return n.reprobe(p.ctx) })
		p.keepSpares(p.ctx, nodes, e.doc)
		_ = repairState(p.ctx, p.upKeepers())
		p.dropIdleNodes()
	}
}

func (p *Pool) dropIdleNodes() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for s, n := range p.nodes {
		if n.stopWatch == nil && time.Since(n.wanted) > idleNodeLife {
			_ = n.admin.Close()
			delete(p.nodes, s)
		}
	}
}
