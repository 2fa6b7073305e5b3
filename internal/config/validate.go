package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/router"
)

// Validate reports everything that would stop a proxy from serving with c, one
// fault a line. It reads the password and certificate files, and opens no connection.
func (c Config) Validate() error {
	accounts, accountsErr := c.Accounts()
	exposable := len(accounts) > 0 || accountsErr != nil || c.AllowUnauthenticated
	_, listenTLSErr := c.TLS.Config()
	faults := []error{
		checkListen("listen", c.Listen, exposable),
		c.checkPool(), accountsErr, listenTLSErr, c.Backend.check(), c.checkNumbers(),
	}
	if c.Admin != "" {
		faults = append(faults, checkListen("admin", c.Admin, exposable))
	}
	if c.ListenMode != 0 && !IsSocket(c.Listen) {
		faults = append(faults, errors.New("listen_mode applies only when listen is a Unix socket"))
	}
	if c.NoDualWrite && c.Migrate == "" {
		faults = append(faults, errors.New("no_dual_write (--no-dual-write) needs a rule in migrate (--migrate)"))
	}
	return errors.Join(faults...)
}

func checkListen(key, addr string, exposable bool) error {
	if IsSocket(addr) {
		return nil
	}
	host, port, err := net.SplitHostPort(addr)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil || strings.Contains(host, "@") {
		return fmt.Errorf("%s: want host:port, such as %s, or the path of a Unix socket", key, DefaultListen)
	}
	if exposable || strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback() {
		return nil
	}
	return fmt.Errorf("%s: other machines can reach %q, and no password is set: "+
		"set one, listen on 127.0.0.1, or pass --allow-unauthenticated", key, addr)
}

func (c Config) checkPool() error {
	if len(c.Backends) == 0 {
		return errors.New("no backends: pass --backend ADDR, or list them under backends in a config file")
	}
	if _, err := router.New(c.Spec()); err != nil {
		return err
	}
	// A move between two names for one server would delete the keys that it moved.
	names := map[string]string{}
	for _, b := range c.Backends {
		addr, err := endpoint.Parse(b.Addr)
		if err != nil {
			return fmt.Errorf("shard %q: %w", b.Name, err)
		}
		server := cmp.Or(strings.ToLower(addr.Host), addr.String())
		if other, ok := names[server]; ok {
			return fmt.Errorf("shards %q and %q have the same address: list it once, with a greater weight", other, b.Name)
		}
		names[server] = b.Name
	}
	return nil
}

func (b BackendAccess) check() error {
	if _, err := b.Resolve(); err != nil {
		return fmt.Errorf("backend: %w", err)
	}
	_, err := b.TLS.Config()
	return err
}

func (c Config) checkNumbers() error {
	var faults []error
	for _, n := range []struct {
		key       string
		value     int64
		mayBeZero bool
	}{
		{"backend.db", int64(c.Backend.DB), true},
		{"limits.max_clients", int64(c.Limits.MaxClients), false},
		{"limits.max_request", int64(c.Limits.MaxRequest), false},
		{"limits.max_request_total", int64(c.Limits.MaxRequestTotal), false},
		{"limits.max_value", int64(c.Limits.MaxValue), false},
		{"limits.max_arguments", int64(c.Limits.MaxArguments), false},
		{"limits.max_output", int64(c.Limits.MaxOutput), false},
		{"limits.max_output_total", int64(c.Limits.MaxOutputTotal), false},
		{"limits.backend_timeout", int64(c.Limits.BackendTimeout), false},
		{"limits.connect_timeout", int64(c.Limits.ConnectTimeout), false},
		{"limits.idle_timeout", int64(c.Limits.IdleTimeout), true},
		{"limits.drain_timeout", int64(c.Limits.DrainTimeout), true},
		{"slowlog.threshold", int64(c.Slowlog.Threshold), true},
		{"slowlog.length", int64(c.Slowlog.Length), true},
	} {
		switch {
		case n.value < 0:
			faults = append(faults, fmt.Errorf("%s cannot be negative", n.key))
		case n.value == 0 && !n.mayBeZero:
			faults = append(faults, fmt.Errorf("%s must be above 0", n.key))
		}
	}
	return errors.Join(faults...)
}
