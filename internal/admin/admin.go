// Package admin is a proxy's read-only HTTP port: Prometheus metrics, health,
// readiness and the status page.
package admin

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"time"

	"github.com/hashfold/hashfold/internal/config"
	"github.com/hashfold/hashfold/internal/stats"
)

//go:embed page
var embedded embed.FS

// Options say what a Server shows, and to whom.
type Options struct {
	Version string
	Stats   *stats.Stats
	// Describe reads the pool's state, or as much as it can before ctx ends.
	Describe func(ctx context.Context) Pool
	// Ready returns why the proxy should get no new clients, or nil.
	Ready func() error
	// Accounts returns the proxy's logins as they are now. If there are any, the page needs one.
	Accounts func() []config.Account
	// MayReadKeys reports whether a visitor who has passed that check could also
	// get at the proxy itself. Others are shown no key names.
	MayReadKeys func(*http.Request) bool
	// Host is a name, besides localhost, by which the port may be visited without a login.
	Host string
}

// Server is the port's handler. Call Run for as long as it serves.
type Server struct {
	Options
	started time.Time
	history history
	pool    poolCache
	routes  http.ServeMux
}

// New returns a handler.
func New(o Options) *Server {
	s := &Server{Options: o, started: time.Now(), pool: poolCache{describe: o.Describe}}
	s.history.start(o.Stats, s.started)
	page, _ := fs.Sub(embedded, "page") // the name is valid
	s.routes.Handle("GET /", s.guard(http.FileServerFS(page)))
	s.routes.Handle("GET /status.json", s.guard(http.HandlerFunc(s.serveStatus)))
	s.routes.Handle("GET /metrics", s.metrics())
	s.routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	s.routes.HandleFunc("GET /readyz", s.serveReady)
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	s.routes.ServeHTTP(w, r)
}

// Run records the traffic until ctx ends.
func (s *Server) Run(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.history.record(s.Stats, time.Now())
		case <-ctx.Done():
			return
		}
	}
}

func (s *Server) serveReady(w http.ResponseWriter, _ *http.Request) {
	if err := s.Ready(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ready")
}

func (s *Server) serveStatus(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(s.status(s.MayReadKeys(r))) // fails only if the visitor has left
}
