package app

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/hashfold/hashfold/internal/admin"
	"github.com/hashfold/hashfold/internal/config"
)

// serveAdmin starts to serve the HTTP port, until ctx ends.
func (a *App) serveAdmin(ctx context.Context) {
	s, ln := a.settings.Load(), a.adminPort
	host, _, _ := net.SplitHostPort(s.config.Admin)
	handler := admin.New(admin.Options{
		Version:     a.version,
		Stats:       a.stats,
		Describe:    a.describe,
		Ready:       a.ready,
		Accounts:    func() []config.Account { return a.settings.Load().proxy.Accounts },
		MayReadKeys: a.mayReadKeys,
		Host:        host,
	})
	if s.proxy.TLS != nil {
		// The page takes the proxy's passwords, so it gets the proxy's protection.
		ln = tls.NewListener(ln, &tls.Config{GetConfigForClient: a.adminTLS})
	}
	server := &http.Server{
		Handler:        handler,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       slog.NewLogLogger(a.log.Handler(), slog.LevelDebug),
	}
	a.tasks.Go(func() {
		if err := server.Serve(ln); !a.draining.Load() {
			a.fail(err)
		}
	})
	a.tasks.Go(func() {
		handler.Run(ctx)
		server.Close()
	})
}

// adminTLS does not insist on a client certificate, since health probes have none.
func (a *App) adminTLS(*tls.ClientHelloInfo) (*tls.Config, error) {
	c := a.settings.Load().proxy.TLS.Clone()
	if c.ClientAuth == tls.RequireAndVerifyClientCert {
		c.ClientAuth = tls.VerifyClientCertIfGiven
	}
	return c, nil
}

// mayReadKeys reports whether a visitor has passed all that guards the proxy
// itself. Package admin has already checked the password, if there is one.
func (a *App) mayReadKeys(r *http.Request) bool {
	s := a.settings.Load().proxy
	if s.TLS != nil && s.TLS.ClientCAs != nil {
		return r.TLS != nil && len(r.TLS.VerifiedChains) > 0
	}
	return len(s.Accounts) > 0 || reach(a.adminPort.Addr()) <= reach(a.port.Addr())
}

// ready tolerates dead shards while any is alive: every proxy would be unready
// together, and take the other shards' keys out of service too.
func (a *App) ready() error {
	if a.draining.Load() {
		return errors.New("draining")
	}
	ep := a.pool.Current()
	for i := range ep.NumShards() {
		if ep.Healthy(i) {
			return nil
		}
	}
	return errors.New("no shard answers")
}
