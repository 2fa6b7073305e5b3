package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hashfold/hashfold/internal/app"
	"github.com/hashfold/hashfold/internal/config"
	"github.com/hashfold/hashfold/router"
)

func init() { commands = append(commands, newServeCommand) }

// serveFlags are serve's flags. Those that were given outrank the config file.
type serveFlags struct {
	file, pool string
	backends   []string
	routing    string
	listenMode string
	logLevel   string
	logFormat  string
	password   config.Secret
	// given holds the flags that need no parsing.
	given config.Config
}

func newServeCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the proxy",
		Long: "Run the proxy. Flags outrank the config file.\n\n" +
			"SIGTERM and Ctrl-C drain it. SIGHUP reloads passwords, certificates and limits.",
		Example: "  hashfold serve --backend a=127.0.0.1:7001 --backend b=127.0.0.1:7002\n" +
			"  hashfold serve --backend 127.0.0.1:7001 --migrate 'user:<id>:<field>'\n" +
			"  hashfold serve --config nutcracker.yml --pool alpha",
		RunE: func(cmd *cobra.Command, _ []string) error {
			hangups := make(chan os.Signal, 1)
			signal.Notify(hangups, syscall.SIGHUP)
			return app.Serve(cmd.Context(), app.Options{
				Load:       func() (config.Config, []string, error) { return f.load(cmd) },
				Reload:     hangups,
				Log:        cmd.ErrOrStderr(),
				Version:    version,
				CPUProfile: os.Getenv("HASHFOLD_CPUPROFILE"),
			})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&f.file, "config", "c", "", "read settings from this hashfold or twemproxy `file`")
	flags.StringVar(&f.pool, "pool", "", "the `name` of the pool to serve, if a twemproxy file has several")
	flags.StringVar(&f.given.Listen, "listen", config.DefaultListen, "where clients connect: host:port or a socket's path (`address`)")
	flags.StringVar(&f.listenMode, "listen-mode", "", "the socket's permissions, in `octal`")
	flags.StringArrayVar(&f.backends, "backend", nil, "a shard, as `[NAME=]ADDR`; repeat for each")
	flags.StringVar(&f.given.Admin, "admin", "", "serve metrics, health and the status page on this `address`")
	flags.StringVar(&f.routing, "routing", string(router.Slots), "the `scheme` that places keys: slots, consistent, modulo or range")
	flags.Int64SliceVar(&f.given.Bounds, "bounds", nil, "with range routing, the `integers` at which the second and later shards start")
	flags.StringArrayVar(&f.given.Pins, "pin", nil, "keep keys with this `prefix` on one shard; repeat for each")
	flags.BoolVar(&f.given.AllowStrayKeys, "allow-stray-keys", false, "create a pool though its routing hides keys that the backends hold")
	flags.BoolVar(&f.given.SplitTransactions, "split-transactions", false, "run a transaction that spans shards as one a shard, instead of refusing it")
	flags.StringVar(&f.given.Migrate, "migrate", "", "start folding this `rule`, unless it was started before")
	flags.BoolVar(&f.given.NoDualWrite, "no-dual-write", false, "with --migrate, write only the hash field")
	flags.StringVar(&f.password.PasswordFile, "password-file", "", "require of clients the password in this `file`")
	flags.StringVar(&f.password.PasswordEnv, "password-env", "", "require of clients the password in this `variable`")
	flags.BoolVar(&f.given.AllowUnauthenticated, "allow-unauthenticated", false, "allow listening beyond loopback with no password")
	flags.StringVar(&f.logLevel, "log-level", "info", "the least `level` to log: debug, info, warn or error")
	flags.StringVar(&f.logFormat, "log-format", string(config.LogText), "the `format` of logs: text or json")
	_ = cmd.RegisterFlagCompletionFunc("routing", cobra.FixedCompletions(
		[]string{"slots", "consistent", "modulo", "range"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// load reads the config file, if there is one, and lays the flags over it.
func (f *serveFlags) load(cmd *cobra.Command) (c config.Config, notes []string, err error) {
	switch {
	case f.file != "":
		if c, notes, err = config.Load(f.file, f.pool); err != nil {
			return c, nil, err
		}
	case f.pool != "":
		return c, nil, usagef("--pool picks a pool of a twemproxy file: name the file with --config")
	default:
		c = config.Default()
	}
	if wantsJSON(cmd) {
		c.Log.Format = config.LogJSON
	}
	for name, apply := range map[string]func() error{
		"listen":                assign(&c.Listen, f.given.Listen),
		"admin":                 assign(&c.Admin, f.given.Admin),
		"routing":               assign(&c.Routing, router.Scheme(f.routing)),
		"bounds":                assign(&c.Bounds, f.given.Bounds),
		"pin":                   assign(&c.Pins, f.given.Pins),
		"allow-stray-keys":      assign(&c.AllowStrayKeys, f.given.AllowStrayKeys),
		"split-transactions":    assign(&c.SplitTransactions, f.given.SplitTransactions),
		"migrate":               assign(&c.Migrate, f.given.Migrate),
		"no-dual-write":         assign(&c.NoDualWrite, f.given.NoDualWrite),
		"password-file":         assign(&c.Secret, f.password),
		"password-env":          assign(&c.Secret, f.password),
		"allow-unauthenticated": assign(&c.AllowUnauthenticated, f.given.AllowUnauthenticated),
		"listen-mode":           func() error { return c.ListenMode.UnmarshalText([]byte(f.listenMode)) },
		"log-level":             func() error { return c.Log.Level.UnmarshalText([]byte(f.logLevel)) },
		"log-format":            func() error { return c.Log.Format.UnmarshalText([]byte(f.logFormat)) },
		"backend":               func() (err error) { c.Backends, err = parseBackends(f.backends); return err },
	} {
		if !cmd.Flags().Changed(name) {
			continue
		}
		// An unset shell variable must not stand for "no password".
		if cmd.Flags().Lookup(name).Value.String() == "" && name != "admin" && name != "migrate" {
			return c, nil, usagef("--%s is empty", name)
		}
		if err := apply(); err != nil {
			return c, nil, usagef("--%s: %w", name, err)
		}
	}
	if cmd.Flags().Changed("listen") && !config.IsSocket(c.Listen) && f.listenMode == "" {
		c.ListenMode = 0 // it was for the file's socket
	}
	return c, notes, nil
}

func assign[T any](setting *T, value T) func() error {
	return func() error {
		*setting = value
		return nil
	}
}

func parseBackends(texts []string) ([]config.Backend, error) {
	backends := make([]config.Backend, len(texts))
	for i, text := range texts {
		var err error
		if backends[i], err = config.ParseBackend(text); err != nil {
			return nil, fmt.Errorf("number %d: %w", i+1, err)
		}
	}
	return backends, nil
}
