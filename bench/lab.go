package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashfold/hashfold/internal/redisserver"
)

// rowTimeout turns a hang into a failed row.
const rowTimeout = 10 * time.Minute

// A lab owns the processes, connections and files of one measurement.
type lab struct {
	*run
	ctx      context.Context
	dir      string
	cleanups []func()
}

func (r *run) inLab(f func(*lab) error) error {
	dir, err := os.MkdirTemp("", "hashfold-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	ctx, cancel := context.WithTimeout(r.ctx, rowTimeout)
	defer cancel()
	l := &lab{run: r, ctx: ctx, dir: dir}
	defer func() {
		for _, cleanup := range slices.Backward(l.cleanups) {
			cleanup()
		}
	}()
	return f(l)
}

func (l *lab) servers(n int, args ...string) ([]*redisserver.Server, error) {
	servers := make([]*redisserver.Server, n)
	for i := range servers {
		s, err := redisserver.Start(l.ctx, redisserver.Config{Version: l.server, Args: args})
		if err != nil {
			return nil, err
		}
		l.cleanups = append(l.cleanups, func() { _ = s.Stop() })
		servers[i] = s
	}
	return servers, nil
}

// proxy starts t's proxy on the proxy's core.
func (l *lab) proxy(t *target, argv ...string) error {
	cmd := exec.Command("taskset", slices.Concat([]string{"--cpu-list", l.machine.proxyCPU}, argv)...)
	cmd.Dir = l.dir
	p, err := redisserver.StartProcess(cmd)
	if err != nil {
		return err
	}
	l.cleanups = append(l.cleanups, p.Kill)
	t.proxy = []int{p.PID()}
	return p.AwaitListening(l.ctx, t.addr)
}

func (l *lab) file(name, text string) (string, error) {
	path := filepath.Join(l.dir, name)
	return path, os.WriteFile(path, []byte(text), 0o600)
}

// operate runs an operator command to its end, and returns how long that took.
func (l *lab) operate(t *target, args ...string) (time.Duration, error) {
	start := time.Now()
	out, err := exec.CommandContext(l.ctx, l.hashfold, slices.Concat(args, []string{"--proxy", t.addr})...).CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("hashfold %q: %w\n%s", args, err, out)
	}
	return time.Since(start), nil
}
