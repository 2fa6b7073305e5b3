package config

import (
	"errors"
	"strings"

	"github.com/hashfold/hashfold/internal/endpoint"
)

// Backend is one shard's name and address.
type Backend struct {
	Name string `yaml:"name"`
	// Addr may hold a password, so print Name instead.
	Addr   string `yaml:"addr"`
	Weight int    `yaml:"weight"`
}

// ParseBackend reads [NAME=]ADDR. A backend without a name is named by its
// address in its standard form, which holds no credentials.
func ParseBackend(text string) (Backend, error) {
	b := Backend{Addr: text, Weight: 1}
	// After a slash, an equals sign is part of a path, a password or a query.
	if name, addr, ok := strings.Cut(text, "="); ok && !strings.Contains(name, "/") {
		b.Name, b.Addr = strings.TrimSpace(name), addr
	}
	if err := b.complete(); err != nil {
		return Backend{}, err
	}
	return b, nil
}

// complete checks b, and names it if it has no name.
func (b *Backend) complete() error {
	b.Addr = strings.TrimSpace(b.Addr)
	addr, err := endpoint.Parse(b.Addr)
	switch {
	case b.Addr == "":
		return errors.New("a backend needs an address")
	case b.Weight < 1:
		return errors.New("a backend's weight must be 1 or more")
	case err != nil:
		return err
	case b.Name == "":
		b.Name = addr.String()
	}
	return nil
}

// IsSocket reports whether addr is the path of a Unix socket.
func IsSocket(addr string) bool {
	return strings.HasPrefix(addr, "/") || strings.HasPrefix(addr, "./") || strings.HasPrefix(addr, "../")
}
