// Package redisserver finds or installs a real Redis server and runs it as a
// child process on loopback, for tests, the demo and the benchmark.
package redisserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

const (
	startTimeout  = 30 * time.Second
	startAttempts = 5
)

var errPortTaken = errors.New("port is taken")

// Config describes a server. The zero value is the default server, with
// persistence off.
type Config struct {
	Version Version
	// Args are extra settings as redis-server takes them: "--maxmemory", "10mb".
	Args []string
	// File is the text of the server's config file. Sentinels need one.
	File string
	// TLS opens a second port, TLSAddr. Args must name the certificates.
	TLS bool
	// Wrapper is a command that execs the server, such as taskset and its options.
	Wrapper []string
}

// Server is a running redis-server. One goroutine at a time may stop, kill or
// restart it.
type Server struct {
	*Process
	Addr    string // host:port, on loopback
	TLSAddr string // set if Config.TLS was
	Dir     string // working folder; Stop removes it

	argv []string
}

// Start runs a server on a free loopback port and waits until it accepts
// commands. ctx bounds only the installation and that wait.
func Start(ctx context.Context, cfg Config) (*Server, error) {
	path, err := Find(ctx, cfg.Version)
	if err != nil {
		return nil, err
	}
	for attempt := 1; ; attempt++ {
		s, err := startOnce(ctx, path, cfg)
		if !errors.Is(err, errPortTaken) || attempt == startAttempts {
			return s, err
		}
	}
}

func startOnce(ctx context.Context, path string, cfg Config) (_ *Server, err error) {
	s := &Server{}
	if s.Dir, err = os.MkdirTemp("", "hashfold-redis-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, os.RemoveAll(s.Dir))
		}
	}()
	file := filepath.Join(s.Dir, "redis.conf")
	if err := os.WriteFile(file, []byte(cfg.File), 0o600); err != nil {
		return nil, err
	}
	if s.Addr, err = FreeAddr(); err != nil {
		return nil, err
	}
	s.argv = append(s.argv, cfg.Wrapper...)
	s.argv = append(s.argv, path, file, "--bind", loopback, "--port", s.Port(), "--dir", s.Dir, "--save", "")
	if cfg.TLS {
		if s.TLSAddr, err = FreeAddr(); err != nil {
			return nil, err
		}
		s.argv = append(s.argv, "--tls-port", Port(s.TLSAddr))
	}
	s.argv = append(s.argv, cfg.Args...)
	return s, s.launch(ctx)
}

// launch learns from the log that the server is up. A PING could be answered by
// another process that won the port, and would need the server's credentials.
func (s *Server) launch(ctx context.Context) error {
	cmd := exec.Command(s.argv[0], s.argv[1:]...)
	cmd.Dir = s.Dir
	p, err := StartProcess(cmd)
	if err != nil {
		return err
	}
	s.Process = p
	err = p.Await(ctx, func() bool {
		log := p.Log()
		return strings.Contains(log, "eady to accept connections") || strings.Contains(log, "Sentinel ID is")
	})
	if err != nil && strings.Contains(p.Log(), "Address already in use") {
		return fmt.Errorf("%w: %w", errPortTaken, err)
	}
	return err
}

// Port returns the port of Addr.
func (s *Server) Port() string { return Port(s.Addr) }

// Restart kills the server if it is running, and starts it again with the same
// port, folder and settings. It comes back empty unless it had saved its data.
func (s *Server) Restart(ctx context.Context) error {
	s.Kill()
	return s.launch(ctx)
}

// Stop ends the server and removes its folder. It may be called more than once.
func (s *Server) Stop() error {
	s.Kill()
	return os.RemoveAll(s.Dir)
}

// Port returns the port of a host:port address, or "0" if it has none.
func Port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return cmp.Or(port, "0")
}
