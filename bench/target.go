package main

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/hashfold/hashfold/internal/redisserver"
)

// The targets' names in the tables.
const (
	direct    = "direct"
	twemproxy = "twemproxy"
	predixy   = "Predixy"
	hashfold  = "hashfold"
	dualWrite = "hashfold, dual-write"
	folded    = "hashfold, folded"
)

const shardCount = 4

// A target is what a load connects to, with shards that no other target shares.
type target struct {
	addr   string
	tls    *tls.Config
	proxy  []int // its process id, unless the target is direct
	shards []*redisserver.Server
}

// A starter brings up a target.
type starter func(*lab) (*target, error)

func (t *target) shardPIDs() (pids []int) {
	for _, s := range t.shards {
		pids = append(pids, s.PID())
	}
	return pids
}

func (l *lab) newTarget(shards int, serverArgs ...string) (t *target, err error) {
	t = &target{}
	if t.shards, err = l.servers(shards, serverArgs...); err != nil {
		return nil, err
	}
	t.addr, err = redisserver.FreeAddr()
	return t, err
}

func startDirect(l *lab) (*target, error) {
	servers, err := l.servers(1)
	if err != nil {
		return nil, err
	}
	return &target{addr: servers[0].Addr, shards: servers}, nil
}

func hashfoldWith(shards int, flags ...string) starter {
	return func(l *lab) (*target, error) {
		t, err := l.newTarget(shards)
		if err != nil {
			return nil, err
		}
		return t, l.serve(t, t.shards, flags...)
	}
}

var (
	startPlain     = hashfoldWith(shardCount)
	startDualWrite = hashfoldWith(shardCount, "--migrate", rule)
	startFolded    = hashfoldWith(shardCount, "--migrate", rule, "--no-dual-write")
)

// serve starts hashfold for t, with metrics on.
func (l *lab) serve(t *target, backends []*redisserver.Server, flags ...string) error {
	program, err := filepath.Abs(l.hashfold)
	if err != nil {
		return err
	}
	admin, err := redisserver.FreeAddr()
	if err != nil {
		return err
	}
	argv := []string{program, "serve", "--listen", t.addr, "--admin", admin}
	for i, s := range backends {
		argv = append(argv, "--backend", fmt.Sprintf("s%d=%s", i, s.Addr))
	}
	return l.proxy(t, slices.Concat(argv, flags)...)
}

func twemproxyWith(mbuf int) starter {
	return func(l *lab) (*target, error) {
		program, err := redisserver.Tool(l.ctx, "nutcracker")
		if err != nil {
			return nil, err
		}
		t, err := l.newTarget(shardCount)
		if err != nil {
			return nil, err
		}
		var conf strings.Builder
		fmt.Fprintf(&conf, "bench:\n  listen: %s\n  redis: true\n  preconnect: true\n  backlog: 1024\n", t.addr)
		conf.WriteString("  hash: fnv1a_64\n  distribution: modula\n  servers:\n")
		for i, s := range t.shards {
			fmt.Fprintf(&conf, "    - %s:1 s%d\n", s.Addr, i)
		}
		file, err := l.file("nutcracker.yml", conf.String())
		if err != nil {
			return nil, err
		}
		stats, err := redisserver.FreeAddr()
		if err != nil {
			return nil, err
		}
		return t, l.proxy(t, program, "--conf-file", file, "--mbuf-size", strconv.Itoa(cmp.Or(l.peerBuffer, mbuf)),
			"--stats-addr", "127.0.0.1", "--stats-port", redisserver.Port(stats))
	}
}

func predixyWith(bufSize int) starter {
	return func(l *lab) (*target, error) {
		program, err := filepath.Abs(l.predixy)
		if err != nil {
			return nil, err
		}
		t, err := l.newTarget(shardCount)
		if err != nil {
			return nil, err
		}
		var conf strings.Builder
		fmt.Fprintf(&conf, "Bind %s\nWorkerThreads 1\nBufSize %d\n", t.addr, cmp.Or(l.peerBuffer, bufSize))
		conf.WriteString("LogVerbSample 0\nLogDebugSample 0\nLogInfoSample 0\nLogNoticeSample 0\n")
		conf.WriteString("StandaloneServerPool {\nHash crc16\nDistribution modula\nRefreshMethod fixed\n")
		for i, s := range t.shards {
			fmt.Fprintf(&conf, "Group s%d {\n+ %s\n}\n", i, s.Addr)
		}
		conf.WriteString("}\n")
		file, err := l.file("predixy.conf", conf.String())
		if err != nil {
			return nil, err
		}
		return t, l.proxy(t, program, file)
	}
}
