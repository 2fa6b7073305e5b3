package app

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/hashfold/hashfold/internal/config"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/proxy"
)

// settings are a config with its files read and its addresses parsed. They never change.
type settings struct {
	config   config.Config
	proxy    proxy.Settings
	dialer   endpoint.Settings
	backends []control.Backend
	db       int
}

func resolve(c config.Config) (*settings, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	s := &settings{config: c, db: c.Backend.DB}
	s.proxy.Limits, s.proxy.SplitTransactions = c.Limits, c.SplitTransactions
	s.dialer.Credentials.User, s.dialer.Timeout = c.Backend.Username, c.Limits.ConnectTimeout
	var faults [5]error
	s.proxy.Accounts, faults[0] = c.Accounts()
	s.proxy.TLS, faults[1] = c.TLS.Config()
	s.dialer.Credentials.Password, faults[2] = c.Backend.Resolve()
	s.dialer.TLS, faults[3] = c.Backend.TLS.Config()
	faults[4] = s.parseBackends()
	return s, errors.Join(faults[:]...)
}

func (s *settings) parseBackends() error {
	for _, b := range s.config.Backends {
		addr, err := endpoint.Parse(b.Addr)
		switch {
		case err != nil:
			return fmt.Errorf("backend %s: %w", b.Name, err)
		case addr.DB != 0 && s.db != 0 && addr.DB != s.db:
			return fmt.Errorf("backend %s names database %d, and another setting names %d: a pool has the same one on every shard",
				b.Name, addr.DB, s.db)
		case addr.DB != 0:
			s.db = addr.DB
		}
		s.backends = append(s.backends, control.Backend{Name: b.Name, Addr: addr})
		s.dialer.Backends = append(s.dialer.Backends, addr)
	}
	return nil
}

// Reload puts c's passwords, certificates and limits in force: all of them, or
// none if it fails. One goroutine at a time may call it.
func (a *App) Reload(c config.Config) error {
	old := a.settings.Load()
	ignored := keepFixed(&c, old.config)
	s, err := resolve(c)
	switch {
	case err != nil:
		return err
	case len(s.proxy.Accounts) == 0 && len(old.proxy.Accounts) > 0:
		// A file that is half written must not open the proxy to all.
		return errors.New("the new settings have no password: to do without one, restart the proxy")
	case (s.proxy.TLS == nil) != (old.proxy.TLS == nil):
		return errors.New("to turn TLS on or off, restart the proxy")
	}
	for _, name := range ignored {
		a.log.Warn("this setting changes only at a restart", "setting", name)
	}
	if !reflect.DeepEqual(c.Spec(), old.config.Spec()) {
		a.log.Warn("a reload does not change the pool: use `hashfold shard`")
	}
	a.adopt(s)
	a.proxy.Reload(s.proxy)
	return nil
}

func (a *App) adopt(s *settings) {
	a.settings.Store(s)
	a.dialer.Update(s.dialer)
	a.stats.SetSlowlog(s.config.Slowlog.Threshold, s.config.Slowlog.Length)
}

// keepFixed gives c the old values of what a reload cannot change, so that it
// is checked against the ports that are really open. It names those that differed.
func keepFixed(c *config.Config, old config.Config) (names []string) {
	keep(&names, "listen", &c.Listen, old.Listen)
	keep(&names, "listen_mode", &c.ListenMode, old.ListenMode)
	keep(&names, "admin", &c.Admin, old.Admin)
	keep(&names, "backend.db", &c.Backend.DB, old.Backend.DB)
	keep(&names, "migrate", &c.Migrate, old.Migrate)
	keep(&names, "no_dual_write", &c.NoDualWrite, old.NoDualWrite)
	keep(&names, "log.format", &c.Log.Format, old.Log.Format)
	return names
}

func keep[T comparable](names *[]string, name string, setting *T, old T) {
	if *setting != old {
		*names, *setting = append(*names, name), old
	}
}
