package config

import (
	"errors"
	"strings"
)

// Backend is one shard's name and address.
type Backend struct {
	Name string `yaml:"name"`
	// Addr may hold a password, so print Name instead.
	Addr   string `yaml:"addr"`
	Weight int    `yaml:"weight"`
}

// ParseBackend reads [NAME=]ADDR. A backend without a name is named by its
// address, less any credentials. The address itself is left to package endpoint.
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

func (b *Backend) complete() error {
	b.Addr = strings.TrimSpace(b.Addr)
	scheme, rest, isURL := strings.Cut(b.Addr, "://")
	switch {
	case b.Addr == "":
		return errors.New("a backend needs an address")
	case b.Weight < 1:
		return errors.New("a backend's weight must be 1 or more")
	case !isURL && !IsSocket(b.Addr) && strings.Contains(b.Addr, "@"):
		return errors.New("an address with credentials must be a URL, as in redis://user:password@host:port")
	case b.Name != "":
	case isURL:
		// The query can hold a password too, and that password an "@". Where the
		// two cannot be told apart, no part of the address is safe to show.
		rest, query, _ := strings.Cut(rest, "?")
		if strings.Contains(query, "@") {
			return errors.New(`write "?" and "@" in a URL's password as %3F and %40`)
		}
		b.Name = scheme + "://" + rest[strings.LastIndex(rest, "@")+1:]
	default:
		b.Name = b.Addr
	}
	return nil
}

// IsSocket reports whether addr is the path of a Unix socket.
func IsSocket(addr string) bool {
	return strings.HasPrefix(addr, "/") || strings.HasPrefix(addr, "./") || strings.HasPrefix(addr, "../")
}
