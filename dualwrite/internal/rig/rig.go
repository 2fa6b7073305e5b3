// Package rig is a test harness: the parts of a proxy that migrations use, in
// the test's own process, on real servers.
package rig

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/redistest"
)

// Rig is one proxy's view of a pool. Its methods fail the test on any error.
type Rig struct {
	Pool    *control.Pool
	Jobs    *job.Runner
	Servers []*redistest.Server

	t testing.TB
}

// Open joins the servers' pool. Jobs do not run until [Rig.Go] is given Jobs.Run.
func Open(t testing.TB, servers ...*redistest.Server) *Rig {
	t.Helper()
	var backends []control.Backend
	for _, s := range servers {
		addr, err := endpoint.Parse(s.Addr)
		if err != nil {
			t.Fatal(err)
		}
		backends = append(backends, control.Backend{Addr: addr})
	}
	pool, err := control.Open(t.Context(), control.Options{Backends: backends})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return &Rig{Pool: pool, Jobs: job.NewRunner(pool, job.Options{}), Servers: servers, t: t}
}

// Go runs loops until the test ends.
func (r *Rig) Go(loops ...func(context.Context)) {
	var running sync.WaitGroup
	for _, loop := range loops {
		running.Go(func() { loop(r.t.Context()) })
	}
	r.t.Cleanup(running.Wait)
}

// Wait returns the counts and notes of a job, which must succeed.
func (r *Rig) Wait(id int) job.Result {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 3*redistest.Timeout)
	defer cancel()
	status, err := r.Jobs.Wait(ctx, id)
	if err != nil || status.State != job.Done {
		status, _ = r.Jobs.Status(r.t.Context(), id)
		r.t.Fatalf("job %d: %v: %+v", id, err, status)
	}
	return status.Result
}

// Do runs a command in database 0 of the shard that its key belongs on, with no rewriting.
func (r *Rig) Do(name, key string, args ...any) *redis.Cmd {
	r.t.Helper()
	var cmd *redis.Cmd
	r.inside(func(ep *control.Epoch) error {
		cmd = ep.Client(ep.Locate(0, []byte(key), nil), 0).Do(r.t.Context(), append([]any{name, key}, args...)...)
		if errors.Is(cmd.Err(), redis.Nil) {
			return nil
		}
		return cmd.Err()
	})
	return cmd
}

// Load is Do for many commands, each of which has its key second.
func (r *Rig) Load(n int, command func(i int) []any) {
	r.t.Helper()
	for first := 0; first < n; first += 2000 {
		r.inside(func(ep *control.Epoch) error {
			pipes := make([]redis.Pipeliner, ep.NumShards())
			for i := range pipes {
				pipes[i] = ep.Client(i, 0).Pipeline()
			}
			for i := first; i < min(first+2000, n); i++ {
				args := command(i)
				pipes[ep.Locate(0, []byte(args[1].(string)), nil)].Do(r.t.Context(), args...)
			}
			for _, pipe := range pipes {
				if _, err := pipe.Exec(r.t.Context()); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

var userFields = []string{"name", "email", "age", "city", "plan"}

// LoadUsers sets five short strings, user:<id>:<field>, for each of n users.
func (r *Rig) LoadUsers(n int) {
	r.t.Helper()
	r.Load(5*n, func(i int) []any {
		id := i / 5
		values := []string{"name" + strconv.Itoa(id), fmt.Sprintf("u%d@example.com", id), strconv.Itoa(18 + id%60), "Lisbon", "free"}
		return []any{"set", fmt.Sprintf("user:%d:%s", id, userFields[i%5]), values[i%5]}
	})
}

// Contents returns what database 0 holds: each string under its key, each field
// under "hash field", and the type of any other key. "+" marks a key that
// expires. Every key must be on the shard that it belongs on.
func (r *Rig) Contents() map[string]string {
	r.t.Helper()
	all := map[string]string{}
	ctx := r.t.Context()
	r.inside(func(ep *control.Epoch) error {
		for shard := range ep.NumShards() {
			c := ep.Client(shard, 0)
			keys, err := c.Keys(ctx, "*").Result()
			if err != nil {
				return err
			}
			pipe := c.Pipeline()
			for _, key := range keys {
				pipe.Type(ctx, key)
				pipe.Do(ctx, "pttl", key)
				pipe.Get(ctx, key)
				pipe.HGetAll(ctx, key)
			}
			replies, _ := pipe.Exec(ctx) // WRONGTYPE is expected
			for i, key := range keys {
				if keyspace.Reserved(key) {
					continue
				} else if ep.Locate(0, []byte(key), nil) != shard {
					return fmt.Errorf("%q is on the wrong shard", key)
				}
				describe(all, key, replies[4*i:])
			}
		}
		return nil
	})
	return all
}

func describe(all map[string]string, key string, replies []redis.Cmder) {
	if ttl, _ := replies[1].(*redis.Cmd).Int64(); ttl >= 0 {
		key += "+"
	}
	switch typ := replies[0].(*redis.StatusCmd).Val(); typ {
	case "string":
		all[key] = replies[2].(*redis.StringCmd).Val()
	case "hash":
		for field, value := range replies[3].(*redis.MapStringStringCmd).Val() {
			all[key+" "+field] = value
		}
	default:
		all[key] = "(" + typ + ")"
	}
}

func (r *Rig) inside(f func(*control.Epoch) error) {
	r.t.Helper()
	if err := job.Inside(r.t.Context(), r.Pool, f); err != nil {
		r.t.Fatal(err)
	}
}
