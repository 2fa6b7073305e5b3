package fault

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/redistest"
)

// A fault breaks something for a while, and heals it before it returns.
type fault struct {
	name   string
	inject func(*saboteur) error
}

// errTaken means that another fault has the chosen victim.
var errTaken = errors.New("the victim is taken")

var faults = []fault{
	{"kill", onProxy((*saboteur).kill)},
	{"cut", onRelay(func(s *saboteur, r *redistest.Relay) { r.Cut(); s.hold(10, 200) })},
	{"blackhole", onRelay((*saboteur).blackhole)},
	{"delay", onRelay(func(s *saboteur, r *redistest.Relay) { r.Delay(s.millis(2, 25)); s.hold(200, 600) })},
	{"reset", onRelay((*saboteur).reset)},
	{"restart", onServer((*saboteur).restart)},
	{"full", onServer((*saboteur).fill)},
	{"script-flush", onServer((*saboteur).flushScripts)},
}

// Eviction excuses a lost key, so most seeds go without it.
var eviction = fault{"eviction", onServer((*saboteur).evict)}

// saboteur injects one fault at a time.
type saboteur struct {
	*world
	dice
	storm  context.Context
	client *client
}

func (w *world) injectFaults(storm context.Context, id int) {
	s := &saboteur{w, w.dice('f', id), storm, w.newClient(clientCount + id)}
	// Each has a few kinds only, so that a seed meets those often.
	kinds := []fault{pauses[id], pauses[id]}
	for _, i := range s.Perm(len(faults))[:3] {
		kinds = append(kinds, faults[i])
	}
	if w.evicts {
		kinds[2] = eviction
	}
	for {
		select {
		case <-w.licences:
		case <-storm.Done():
		}
		if !clock.Sleep(storm, s.millis(0, 300)) {
			return
		}
		f := pick(s.dice, kinds...)
		start := w.now()
		switch err := f.inject(s); {
		case err == nil:
			w.faults.add(f.name, 1)
			w.event("end of %s, since %.4f", f.name, start.Seconds())
		case !errors.Is(err, errTaken):
			w.t.Errorf("%s: %v", f.name, err)
			return
		}
	}
}

func (s *saboteur) hold(low, high int) { clock.Sleep(s.storm, s.millis(low, high)) }

func onProxy(f func(*saboteur, *proxy) error) func(*saboteur) error {
	return func(s *saboteur) error {
		p := pick(s.dice, s.proxies...)
		if p.broken.Swap(true) {
			return errTaken
		}
		defer p.broken.Store(false)
		s.event("fault on proxy %s", p.addr)
		return f(s, p)
	}
}

func onRelay(f func(*saboteur, *redistest.Relay)) func(*saboteur) error {
	return func(s *saboteur) error {
		victim := pick(s.dice, s.shards...)
		if !victim.relayFault.TryLock() {
			return errTaken
		}
		defer victim.relayFault.Unlock()
		defer victim.relay.Heal()
		s.event("fault on the way to shard %s", victim.name)
		f(s, victim.relay)
		return nil
	}
}

func onServer(f func(*saboteur, *redistest.Server) error) func(*saboteur) error {
	return func(s *saboteur) error {
		victim := pick(s.dice, s.shards...)
		if !victim.serverFault.TryLock() {
			return errTaken
		}
		defer victim.serverFault.Unlock()
		s.event("fault on shard %s", victim.name)
		return f(s, victim.server)
	}
}

// kill starts the proxy again as a supervisor would: with its first flags, until it stays up.
func (s *saboteur) kill(p *proxy) error {
	select {
	case <-p.process().Done():
		return errors.New("the proxy had ended by itself")
	default:
	}
	p.process().Kill()
	deadline := time.Now().Add(redistest.Timeout)
	for {
		time.Sleep(s.millis(20, 200))
		if err := p.launch(s.t); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// blackhole either delivers late what it held, or loses it.
func (s *saboteur) blackhole(r *redistest.Relay) {
	r.Blackhole()
	if s.hold(50, 900); s.oneIn(2) {
		r.Drop()
	}
}

func (s *saboteur) reset(r *redistest.Relay) {
	for range 10 {
		r.ResetAfter(s.IntN(60))
		s.hold(5, 50)
	}
}

func (s *saboteur) restart(server *redistest.Server) error {
	server.Kill()
	s.hold(0, 200)
	return server.Server.Restart(s.t.Context())
}

func (s *saboteur) flushScripts(server *redistest.Server) (err error) {
	for range 20 {
		err = errors.Join(err, server.Client().ScriptFlush(s.t.Context()).Err())
		s.hold(0, 20)
	}
	return err
}

// fill crosses the limit several times, to land between the steps of a command.
func (s *saboteur) fill(server *redistest.Server) (err error) {
	for range 4 {
		err = errors.Join(err, s.limit(server, 1, "noeviction"))
		s.hold(5, 150)
		err = errors.Join(err, s.limit(server, 0, "noeviction"))
		s.hold(0, 20)
	}
	return err
}

// evict has the server drop about a third of its keys. Those are too small to
// register beside its buffers, so ballast goes in with them.
func (s *saboteur) evict(server *redistest.Server) error {
	const pieces, size = 32, 32 << 10
	ctx, client := s.t.Context(), server.Client()
	ballast := make([]string, pieces)
	for i := range ballast {
		ballast[i] = keyspace.Prefix + ":ballast:" + strconv.Itoa(i)
		if err := client.SetRange(ctx, ballast[i], size-100, "x").Err(); err != nil {
			return err
		}
	}
	before, err := job.ReadInfo(ctx, client, "all")
	if err != nil {
		return err
	}
	start := s.now()
	err = s.limit(server, before.Int("used_memory")-pieces*size/3, "allkeys-random")
	s.hold(20, 200)
	err = errors.Join(err, s.limit(server, 0, "noeviction"), client.Del(ctx, ballast...).Err())
	s.mu.Lock()
	s.evictions = append(s.evictions, span{start, s.now()})
	s.mu.Unlock()
	after, infoErr := job.ReadInfo(ctx, client, "stats")
	s.outcomes.add("keys evicted", int(after.Int("evicted_keys")-before.Int("evicted_keys")))
	return errors.Join(err, infoErr)
}

func (s *saboteur) limit(server *redistest.Server, bytes int64, policy string) error {
	ctx, client := s.t.Context(), server.Client()
	return errors.Join(
		client.ConfigSet(ctx, "maxmemory-policy", policy).Err(),
		client.ConfigSet(ctx, "maxmemory", strconv.FormatInt(bytes, 10)).Err())
}

// excuses are the errors that these faults may cause. Any other is a wrong answer.
var excuses = []string{
	unknownOutcome, "OOM command not allowed", "LOADING", "is unavailable", "cannot bring the key to its new shard",
}

func excused(reply string) bool {
	for _, excuse := range excuses {
		if strings.Contains(reply, excuse) {
			return true
		}
	}
	return false
}
