// Package config holds a proxy's settings, and reads them from hashfold's own
// YAML files and from twemproxy's.
//
// Start from [Default] or [Load], apply flags, then call [Config.Validate].
package config

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/hashfold/hashfold/router"
)

// DefaultListen is where a proxy listens, and where operator commands look for it.
const DefaultListen = "127.0.0.1:6380"

// Config is every setting of one proxy.
type Config struct {
	// Listen is host:port, or the path of a Unix socket.
	Listen string `yaml:"listen"`
	// ListenMode gives a Unix socket its permissions. Zero leaves them to the umask.
	ListenMode Mode `yaml:"listen_mode"`
	// Admin is the address of the HTTP port. Empty means off.
	Admin string `yaml:"admin"`

	Backends []Backend     `yaml:"backends"`
	Routing  router.Scheme `yaml:"routing" nonempty:"true"`
	Bounds   []int64       `yaml:"bounds"`
	Pins     []string      `yaml:"pins"`
	Hash     string        `yaml:"hash" nonempty:"true"`
	HashTag  string        `yaml:"hash_tag"`
	// AllowStrayKeys creates a pool though its routing hides keys that the backends hold.
	AllowStrayKeys bool `yaml:"allow_stray_keys"`

	SplitTransactions bool   `yaml:"split_transactions"`
	Migrate           string `yaml:"migrate"`
	NoDualWrite       bool   `yaml:"no_dual_write"`

	Backend BackendAccess `yaml:"backend"`
	TLS     ListenTLS     `yaml:"tls"`

	// Secret is short for a user named default with the operator role. See [Config.Accounts].
	Secret
	Users                []User `yaml:"users"`
	AllowUnauthenticated bool   `yaml:"allow_unauthenticated"`

	Limits  Limits  `yaml:"limits"`
	Slowlog Slowlog `yaml:"slowlog"`
	Log     Log     `yaml:"log"`
}

// BackendAccess says how to log in to every backend.
type BackendAccess struct {
	Username string `yaml:"username"`
	Secret
	DB  int        `yaml:"db"`
	TLS BackendTLS `yaml:"tls"`
}

// Limits bound what clients and backends can cost.
type Limits struct {
	MaxClients      int  `yaml:"max_clients"`
	MaxRequest      Size `yaml:"max_request"` // unparsed input of one client
	MaxRequestTotal Size `yaml:"max_request_total"`
	MaxValue        Size `yaml:"max_value"` // one argument
	MaxArguments    int  `yaml:"max_arguments"`
	MaxOutput       Size `yaml:"max_output"` // unsent replies of one client
	MaxOutputTotal  Size `yaml:"max_output_total"`

	BackendTimeout time.Duration `yaml:"backend_timeout"`
	ConnectTimeout time.Duration `yaml:"connect_timeout"`
	IdleTimeout    time.Duration `yaml:"idle_timeout"` // zero means never
	DrainTimeout   time.Duration `yaml:"drain_timeout"`
}

// Slowlog says which commands SLOWLOG keeps, and how many.
type Slowlog struct {
	Threshold time.Duration `yaml:"threshold"`
	Length    int           `yaml:"length"`
}

// Log says what is logged, and how.
type Log struct {
	Level  slog.Level `yaml:"level"`
	Format LogFormat  `yaml:"format"`
}

// Default returns the settings that hold where no file or flag gives others.
func Default() Config {
	return Config{
		Listen:  DefaultListen,
		Routing: router.Slots,
		Limits: Limits{
			MaxClients:      10240,
			MaxRequest:      1 << 30,
			MaxRequestTotal: 4 << 30,
			MaxValue:        512 << 20,
			MaxArguments:    1 << 24,
			MaxOutput:       1 << 30,
			MaxOutputTotal:  4 << 30,
			BackendTimeout:  10 * time.Second,
			ConnectTimeout:  2 * time.Second,
			DrainTimeout:    10 * time.Second,
		},
		Slowlog: Slowlog{Threshold: 10 * time.Millisecond, Length: 128},
		Log:     Log{Level: slog.LevelInfo, Format: LogText},
	}
}

// Spec returns the placement that c asks for. Its shards are in the order of c.Backends.
func (c Config) Spec() router.Spec {
	spec := router.Spec{Scheme: c.Routing, Bounds: c.Bounds, Pins: c.Pins, Hash: c.Hash, HashTag: c.HashTag}
	for _, b := range c.Backends {
		spec.Shards = append(spec.Shards, router.Shard{Name: b.Name, Weight: cmp.Or(b.Weight, 1)})
	}
	return spec
}
