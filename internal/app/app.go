// Package app puts a proxy together from its parts, and runs it.
package app

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/migration"
	"github.com/hashfold/hashfold/internal/config"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/move"
	"github.com/hashfold/hashfold/internal/operator"
	"github.com/hashfold/hashfold/internal/reshard"
	"github.com/hashfold/hashfold/internal/stats"
	"github.com/hashfold/hashfold/proxy"
)

// App is a running proxy. Its fields are set by Start and then only read, but for the atomic ones.
type App struct {
	// Jobs and Migrator are what operator commands reach.
	Jobs     *job.Runner
	Migrator *migration.Migrator

	log      *slog.Logger
	version  string
	settings atomic.Pointer[settings]
	dialer   endpoint.Dialer
	stats    *stats.Stats
	tally    dualwrite.Tally
	pool     *control.Pool
	proxy    *proxy.Server
	shares   atomic.Pointer[shares]

	port, adminPort net.Listener
	draining        atomic.Bool
	failed          chan error
	tasks           sync.WaitGroup
	stopTasks       context.CancelFunc
}

// Start joins the pool, and only then listens, so that an open port means a
// proxy that serves. ctx bounds only the start.
func Start(ctx context.Context, c config.Config, log *slog.Logger, version string) (*App, error) {
	s, err := resolve(c)
	if err != nil {
		return nil, err
	}
	a := &App{log: log, version: version, stats: stats.New(), failed: make(chan error, 1)}
	a.adopt(s)
	a.pool, err = control.Open(ctx, control.Options{
		Backends: s.backends, Routing: c.Spec(), AllowStrays: c.AllowStrayKeys, Dialer: &a.dialer, DB: s.db, Listen: c.Listen,
		Commands: a.stats.Served, Log: log,
	})
	if errors.Is(err, control.ErrStrays) {
		return nil, operator.Refuse(err.Error(), "to spread one server's keys, serve it alone and run `hashfold shard add`; "+
			"to take over a pool, give its routing, names, weights and order; to do without those keys, pass --allow-stray-keys")
	} else if err != nil {
		return nil, err
	}
	a.assemble(s)

	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	a.stopTasks = stop
	a.tasks.Go(func() { a.Jobs.Run(running) })
	a.tasks.Go(func() { a.Migrator.Run(running) })
	a.tasks.Go(func() {
		select {
		case err := <-a.pool.Failed():
			a.fail(err)
		case <-running.Done():
		}
	})
	if c.Migrate != "" {
		err = a.Migrator.Boot(ctx, dualwrite.Rule{Template: c.Migrate, NoDualWrite: c.NoDualWrite})
	}
	if err == nil {
		err = a.open(running, c)
	}
	if err != nil {
		a.release()
		return nil, err
	}
	return a, nil
}

func (a *App) assemble(s *settings) {
	a.Jobs = job.NewRunner(a.pool, job.Options{Log: a.log})
	mover := move.New(a.pool, a.Jobs)
	a.Migrator = migration.New(migration.Options{Pool: a.pool, Jobs: a.Jobs, Mover: mover, Tally: &a.tally, Log: a.log})

	var verbs operator.Mux
	a.Jobs.Handle(&verbs)
	reshard.Register(&verbs, reshard.Options{Pool: a.pool, Jobs: a.Jobs, Mover: mover, Dialer: &a.dialer})
	a.Migrator.Register(&verbs)

	a.proxy = proxy.New(proxy.Options{
		Pool: a.pool, Bring: mover.Bring, BringKin: mover.BringKin, Operate: verbs.Operate,
		Stats: a.stats, Tally: &a.tally, Log: a.log, Version: a.version, Settings: s.proxy,
	})
}

// open opens the ports and serves them.
func (a *App) open(running context.Context, c config.Config) (err error) {
	if c.Admin != "" {
		if a.adminPort, err = listen("admin", c.Admin, c.ListenMode); err != nil {
			return err
		}
	}
	if a.port, err = listen("listen", c.Listen, c.ListenMode); err != nil {
		return err
	}
	attrs := []any{"listen", a.Addr(), "shards", a.pool.Current().NumShards(), "version", a.version}
	if a.adminPort != nil {
		attrs = append(attrs, "admin", a.AdminAddr())
		a.serveAdmin(running)
	}
	a.tasks.Go(func() {
		if err := a.proxy.Serve(a.port); !a.draining.Load() {
			a.fail(errors.Join(errors.New("the listener has closed"), err))
		}
	})
	a.log.Info("serving", attrs...)
	return nil
}

// Addr returns the address on which clients are served.
func (a *App) Addr() string { return a.port.Addr().String() }

// AdminAddr returns the address of the HTTP port, which must be on.
func (a *App) AdminAddr() string { return a.adminPort.Addr().String() }

// Failed yields an error if the proxy cannot go on, and must be stopped.
func (a *App) Failed() <-chan error { return a.failed }

func (a *App) fail(err error) {
	select {
	case a.failed <- err:
	default: // the first is the cause
	}
}

// Stop turns readiness off, drains the clients, hands back the jobs and closes everything.
func (a *App) Stop() {
	a.draining.Store(true)
	a.log.Info("draining", "clients", a.stats.Clients.Load())
	ctx, cancel := context.WithTimeout(context.Background(), a.settings.Load().config.Limits.DrainTimeout)
	defer cancel()
	if err := a.proxy.Shutdown(ctx); err != nil {
		a.log.Warn("closed the clients that were still busy at drain_timeout", "err", err)
	}
	a.release()
	a.log.Info("stopped")
}

func (a *App) release() {
	for _, ln := range []net.Listener{a.port, a.adminPort} {
		if ln != nil {
			ln.Close()
		}
	}
	a.stopTasks()
	// The tasks' last writes are a courtesy, which a shard that hangs must not prolong.
	giveUp := time.AfterFunc(2*time.Second, a.pool.Close)
	a.tasks.Wait()
	giveUp.Stop()
	a.pool.Close()
}
