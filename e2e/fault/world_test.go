package fault

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/operator"
	"github.com/hashfold/hashfold/internal/redisserver"
	"github.com/hashfold/hashfold/internal/redistest"
)

const (
	proxyCount  = 3
	serverCount = 4 // the last starts outside the pool

	faultsPerStep = 2
	stepLimit     = 3 * redistest.Timeout
)

// world is one seed's processes and what is known of them.
//
//	clients, operators ─▶ 3 proxies ─▶ a relay for each shard ─▶ 4 servers
type world struct {
	t       *testing.T
	seed    int
	version redistest.Version
	routing string
	evicts  bool // eviction is among the faults
	start   time.Time

	shards  []*shard
	proxies []*proxy
	names   hashNames
	// licences has a token for each fault that may be injected. Operators add some
	// with each step, so every step meets faults, and then a healed pool, however
	// slow the machine is.
	licences chan struct{}
	// watchdog ends work if neither operator gets anywhere for stepLimit.
	work     context.Context
	watchdog *time.Timer

	outcomes, faults, steps tally

	mu        sync.Mutex // guards the rest
	events    []string
	histories map[key][]*operation
	evictions []span
}

type shard struct {
	name   string
	server *redistest.Server
	relay  *redistest.Relay
	// Whoever breaks the server or the relay holds its lock.
	serverFault, relayFault sync.Mutex
}

type proxy struct {
	addr     string
	argv     []string
	operator *operator.Client
	// broken is set by the goroutine that kills or freezes the proxy, which
	// thereby owns lives.
	broken atomic.Bool
	lives  []*redisserver.Process
}

func newWorld(t *testing.T, seed int, version redistest.Version) *world {
	w := &world{t: t, seed: seed, version: version, start: time.Now(), histories: map[key][]*operation{}}
	w.licences = make(chan struct{}, 2*faultsPerStep)
	work, stopWork := context.WithCancel(t.Context())
	w.work, w.watchdog = work, time.AfterFunc(stepLimit, stopWork)
	t.Cleanup(func() { w.watchdog.Stop() })
	d := w.dice('w', 0)
	w.routing, w.evicts = pick(d, "slots", "consistent", "modulo"), d.oneIn(4)
	flags := []string{"--routing", w.routing}
	for i := range serverCount {
		// Redis writes the file before it replies. A killed process loses nothing
		// that it has written, so fsync would only cost time.
		server := redistest.Start(t, redistest.WithVersion(version), redistest.WithArgs("--appendonly", "yes", "--appendfsync", "no"))
		s := &shard{name: string(rune('a' + i)), server: server, relay: redistest.StartRelay(t, server.Addr)}
		if w.shards = append(w.shards, s); i < serverCount-1 {
			flags = append(flags, "--backend", s.name+"="+s.relay.Addr)
		}
	}
	for range proxyCount {
		p := &proxy{addr: redistest.FreeAddr(t)}
		p.argv = append([]string{redistest.Binary(t), "serve", "--listen", p.addr}, flags...)
		var err error
		if p.operator, err = operator.NewClient(operator.Login{Addr: p.addr}); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { p.stop(t) })
		if err := p.launch(t); err != nil {
			t.Fatal(err)
		}
		w.proxies = append(w.proxies, p)
	}
	return w
}

func (p *proxy) launch(t *testing.T) error {
	process, err := redisserver.StartProcess(exec.Command(p.argv[0], p.argv[1:]...))
	if err != nil {
		return err
	}
	p.lives = append(p.lives, process)
	return process.AwaitListening(t.Context(), p.addr)
}

func (p *proxy) process() *redisserver.Process { return p.lives[len(p.lives)-1] }

func (p *proxy) stop(t *testing.T) {
	p.operator.Close()
	for _, life := range p.lives {
		if life.Kill(); t.Failed() {
			t.Logf("log of the proxy on %s:\n%s", p.addr, life.Log())
		}
	}
}

// checkProxies fails if a proxy has ended by itself, or met the race detector.
func (w *world) checkProxies() {
	for _, p := range w.proxies {
		select {
		case <-p.process().Done():
			w.t.Errorf("the proxy on %s has ended by itself", p.addr)
		default:
		}
		for _, life := range p.lives {
			if log := life.Log(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "\ngoroutine ") {
				w.t.Errorf("the proxy on %s has panicked or has a data race", p.addr)
			}
		}
	}
}

func (w *world) now() time.Duration { return time.Since(w.start) }

// event adds a line to what a failed seed prints.
func (w *world) event(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events = append(w.events, fmt.Sprintf("%s %9.4f ", time.Now().Format("15:04:05.000"), w.now().Seconds())+fmt.Sprintf(format, args...))
}

// hashNames says when clients may use the users' hashes by name: from cutover
// until a rollback is asked for.
type hashNames struct {
	open  atomic.Bool
	users sync.RWMutex // read-locked around each use
}

// enter reports whether the names are open. If so, they stay open until leave.
func (n *hashNames) enter() bool {
	if !n.users.TryRLock() {
		return false
	}
	if !n.open.Load() {
		n.users.RUnlock()
		return false
	}
	return true
}

func (n *hashNames) leave() { n.users.RUnlock() }

func (n *hashNames) close() {
	n.users.Lock()
	defer n.users.Unlock()
	n.open.Store(false)
}
