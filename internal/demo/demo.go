// Package demo shows a whole migration on throwaway servers, under traffic
// whose every reply is checked.
package demo

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/app"
	"github.com/hashfold/hashfold/internal/config"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/redisserver"
)

const anyPort = "127.0.0.1:0"

var shardNames = []string{"a", "b", "c"}

// Options adjust a demo.
type Options struct {
	// Users is how many to create, with five keys each.
	Users int
	// Listen defaults to the proxy's usual address if that is free, and Admin to any free port.
	Listen, Admin string
	// Story is told as the demo goes, and Log gets the proxy's warnings.
	Story, Log io.Writer
	Version    string
	// Ready is called once the migration is over.
	Ready func(Result) error
}

// Result is what a demo did.
type Result struct {
	Proxy  string   `json:"proxy"`
	Admin  string   `json:"admin"`
	Shards []string `json:"shards"`
	Keys   int      `json:"keys"`
	// Checked counts the commands sent during the migration. All got the right reply.
	Checked      int64 `json:"checked"`
	MemoryEmpty  int64 `json:"memory_empty"`
	MemoryBefore int64 `json:"memory_before"`
	MemoryAfter  int64 `json:"memory_after"`
}

type demo struct {
	Options
	shards []*redisserver.Server
	proxy  *app.App
	client *redis.Client
	legacy *application
}

// Run runs the demo until ctx ends, and then removes all that it made.
func Run(ctx context.Context, o Options) error {
	d := &demo{Options: o}
	defer d.cleanUp()
	if err := d.run(ctx); ctx.Err() == nil {
		return err
	}
	return nil
}

func (d *demo) run(ctx context.Context) error {
	if err := d.start(ctx); err != nil {
		return err
	}
	result, err := d.tell(ctx)
	if err != nil {
		return err
	}
	if err := d.Ready(result); err != nil {
		return err
	}
	return d.legacy.run(ctx, ctx.Done(), false)
}

func (d *demo) start(ctx context.Context) (err error) {
	c := config.Default()
	c.Listen, c.Admin = d.Listen, cmp.Or(d.Admin, anyPort)
	if c.Listen == "" {
		c.Listen = orAnyPort(config.DefaultListen)
	}
	for _, name := range shardNames {
		shard, err := redisserver.Start(ctx, redisserver.Config{})
		if err != nil {
			return err
		}
		d.shards = append(d.shards, shard)
		c.Backends = append(c.Backends, config.Backend{Name: name, Addr: shard.Addr})
	}
	log := slog.New(slog.NewTextHandler(d.Log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	if d.proxy, err = app.Start(ctx, c, log, d.Version); err != nil {
		return err
	}
	d.client = connect(d.proxy.Addr())
	d.legacy = newApplication(d.client, d.Users)
	return nil
}

func orAnyPort(addr string) string {
	ln, err := net.Listen("tcp", addr)
	if err != nil {
		return anyPort
	}
	ln.Close()
	return addr
}

func connect(addr string) *redis.Client {
	return new(endpoint.Dialer).Client(endpoint.Addr{Host: addr}, endpoint.Options{})
}

func (d *demo) cleanUp() {
	if d.proxy != nil {
		d.client.Close()
		d.proxy.Stop()
		defer d.say("\nStopped the proxy and the shards, and removed their files.")
	}
	for _, shard := range d.shards {
		if err := shard.Stop(); err != nil {
			fmt.Fprintln(d.Log, err)
		}
	}
}

func (d *demo) say(format string, args ...any) { fmt.Fprintf(d.Story, format+"\n", args...) }
