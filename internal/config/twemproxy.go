package config

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/hashfold/hashfold/router"
)

// twemPool is one pool in a nutcracker.yml.
type twemPool struct {
	Listen       twemListen   `yaml:"listen"`
	Hash         twemHash     `yaml:"hash" nonempty:"true"`
	HashTag      string       `yaml:"hash_tag" nonempty:"true"`
	Distribution twemScheme   `yaml:"distribution" nonempty:"true"`
	Servers      []twemServer `yaml:"servers"`
	Redis        bool         `yaml:"redis"`
	RedisAuth    string       `yaml:"redis_auth" nonempty:"true"`
	RedisDB      int          `yaml:"redis_db"`
	Timeout      int32        `yaml:"timeout"` // milliseconds

	AutoEjectHosts     bool `yaml:"auto_eject_hosts"`
	ServerRetryTimeout int  `yaml:"server_retry_timeout"`
	ServerFailureLimit int  `yaml:"server_failure_limit"`
	ServerConnections  int  `yaml:"server_connections"`
	ClientConnections  int  `yaml:"client_connections"`
	Backlog            int  `yaml:"backlog"`
	Preconnect         bool `yaml:"preconnect"`
	TCPKeepalive       bool `yaml:"tcpkeepalive"`
	ReusePort          bool `yaml:"reuseport"`
}

// isTwemproxy reports whether root is a map of pools.
func isTwemproxy(root *yaml.Node) bool {
	if root.Kind != yaml.MappingNode {
		return false
	}
	found := false
	for pair := range slices.Chunk(root.Content, 2) {
		if pair[1].Kind != yaml.MappingNode {
			return false
		}
		for setting := range slices.Chunk(pair[1].Content, 2) {
			found = found || setting[0].Value == "servers"
		}
	}
	return found
}

func fromTwemproxy(root *yaml.Node, wanted string) (Config, []string, error) {
	name, body, err := pickPool(root, wanted)
	if err != nil {
		return Config{}, nil, err
	}
	key := fmt.Sprintf("pool %q", name.Value)
	pool := twemPool{Hash: twemHash(router.Hashes()[0]), Distribution: twemScheme(router.Ketama)}
	if err := decode(body, &pool, ""); err != nil {
		return Config{}, nil, err
	}
	c, err := pool.config()
	if err != nil {
		return Config{}, nil, fault(name, key, err)
	}
	return c, pool.notes(c), nil
}

func pickPool(root *yaml.Node, wanted string) (name, body *yaml.Node, err error) {
	var names []string
	for pair := range slices.Chunk(root.Content, 2) {
		if slices.Contains(names, pair[0].Value) {
			return nil, nil, fault(pair[0], "", fmt.Errorf("a second pool is named %q", pair[0].Value))
		}
		names = append(names, pair[0].Value)
	}
	i := slices.Index(names, wanted)
	switch {
	case wanted == "" && len(names) == 1:
		i = 0
	case wanted == "":
		return nil, nil, fmt.Errorf("choose one of its pools with --pool: %q", names)
	case i < 0:
		return nil, nil, fmt.Errorf("no pool is named %q; the pools are %q", wanted, names)
	}
	return root.Content[2*i], root.Content[2*i+1], nil
}

func (p twemPool) config() (Config, error) {
	switch {
	case !p.Redis:
		return Config{}, errors.New(`without "redis: true" this is a memcached pool, and hashfold serves only Redis`)
	case p.Listen.addr == "":
		return Config{}, errors.New("listen is missing")
	case len(p.Servers) == 0:
		return Config{}, errors.New("there are no servers")
	}
	c := Default()
	c.Routing, c.Hash, c.HashTag = router.Scheme(p.Distribution), string(p.Hash), p.HashTag
	c.Listen, c.ListenMode = p.Listen.addr, p.Listen.mode
	c.Password, c.Backend.Password = p.RedisAuth, p.RedisAuth
	// twemproxy sends SELECT before AUTH, and goes on in database 0 when that fails.
	if p.RedisAuth == "" {
		c.Backend.DB = p.RedisDB
	}
	if p.Timeout > 0 {
		c.Limits.BackendTimeout = time.Duration(p.Timeout) * time.Millisecond
	}
	for _, server := range p.Servers {
		c.Backends = append(c.Backends, Backend(server))
	}
	return c, nil
}

// notes names each way in which serving with c differs from what p asks.
func (p twemPool) notes(c Config) []string {
	var notes []string
	for _, setting := range []struct {
		key string
		set bool
		why string
	}{
		{"redis_db", p.RedisDB != c.Backend.DB, "twemproxy ignores it beside redis_auth, so the keys are in database 0"},
		{"auto_eject_hosts", p.AutoEjectHosts, "a dead shard's keys fail until it returns, and are never sent to another"},
		{"server_retry_timeout", p.ServerRetryTimeout != 0, "shards are never ejected"},
		{"server_failure_limit", p.ServerFailureLimit != 0, "shards are never ejected"},
		{"server_connections", p.ServerConnections != 0, "hashfold chooses how many links to open"},
		{"preconnect", p.Preconnect, "hashfold chooses when to open links"},
		{"client_connections", p.ClientConnections != 0, fmt.Sprintf("the limit is %d clients", c.Limits.MaxClients)},
		{"backlog", p.Backlog != 0, "the system's limit applies"},
		{"tcpkeepalive", p.TCPKeepalive, "hashfold uses its own keepalive settings"},
		{"reuseport", p.ReusePort, "each proxy needs its own address"},
	} {
		if setting.set {
			notes = append(notes, setting.key+" is not honoured: "+setting.why)
		}
	}
	if p.Timeout <= 0 {
		notes = append(notes, fmt.Sprintf("timeout is not set: twemproxy would wait for a server for ever, and hashfold waits %v",
			c.Limits.BackendTimeout))
	}
	return notes
}

type twemHash string

func (h *twemHash) UnmarshalText(text []byte) error {
	return choose((*string)(h), string(text), router.Hashes()...)
}

type twemScheme router.Scheme

func (s *twemScheme) UnmarshalText(text []byte) error {
	if strings.EqualFold(string(text), "random") {
		return errors.New("random gives a key no fixed server, so hashfold could not find it again")
	}
	return choose((*router.Scheme)(s), string(text), router.Ketama, router.Modula)
}

// twemListen is "host:port" or "/path [mode]".
type twemListen struct {
	addr string
	mode Mode
}

func (l *twemListen) UnmarshalText(text []byte) error {
	line := string(text)
	if strings.HasPrefix(line, "/") {
		path, mode, ok := cutLast(line, " ")
		if l.addr = path; !ok {
			return nil
		}
		return l.mode.UnmarshalText([]byte(mode))
	}
	host, port, ok := cutHostPort(line)
	if !ok {
		return errors.New(`want "host:port" or "/path [mode]"`)
	}
	l.addr = net.JoinHostPort(host, strconv.Itoa(port))
	return nil
}

// twemServer is "host:port:weight [name]" or "/path:weight [name]". Its name is
// the text that twemproxy hashes, so it must match to the byte.
type twemServer Backend

const memcachedPort = 11211

func (s *twemServer) UnmarshalText(text []byte) error {
	malformed := errors.New(`want "host:port:weight [name]" or "/path:weight [name]", with a weight of 1 or more`)
	line, alias, _ := cutLast(string(text), " ")
	addr, weightText, _ := cutLast(line, ":")
	weight, err := strconv.Atoi(weightText)
	if err != nil || weight < 1 {
		return malformed
	}
	// A socket has an empty port, but twemproxy keeps the colon.
	*s = twemServer{Name: addr + ":", Addr: addr, Weight: weight}
	if !strings.HasPrefix(addr, "/") {
		host, port, ok := cutHostPort(addr)
		if !ok {
			return malformed
		}
		s.Name, s.Addr = addr, net.JoinHostPort(host, strconv.Itoa(port))
		if port == memcachedPort {
			s.Name = host
		}
	}
	if alias != "" {
		s.Name = alias
	}
	return nil
}

// cutHostPort splits at the last colon, since twemproxy puts no brackets around IPv6 hosts.
func cutHostPort(addr string) (host string, port int, ok bool) {
	host, portText, _ := cutLast(addr, ":")
	n, err := strconv.ParseUint(portText, 10, 16)
	return host, int(n), err == nil && n > 0 && !strings.Contains(host, "@")
}

func cutLast(s, sep string) (before, after string, found bool) {
	if i := strings.LastIndex(s, sep); i >= 0 {
		return s[:i], s[i+len(sep):], true
	}
	return s, "", false
}
