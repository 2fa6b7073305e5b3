//go:build clients

// Package clients runs other languages' Redis clients, with their default
// settings, through hashfold. Use `make test-clients`, which installs them.
package clients

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/hashfold/hashfold/internal/redisserver"
	"github.com/hashfold/hashfold/internal/redistest"
)

func TestRedisPy(t *testing.T)   { check(t, python(t), "redis_py.py") }
func TestIORedis(t *testing.T)   { check(t, redistest.Tool(t, "node"), "ioredis.js") }
func TestNodeRedis(t *testing.T) { check(t, redistest.Tool(t, "node"), "node_redis.js") }
func TestBullMQ(t *testing.T)    { check(t, redistest.Tool(t, "node"), "bullmq.js") }

// check runs a script against a plain Redis, which proves the script, and then
// against three shards. SPANNING tells it what becomes of a transaction that spans them.
func check(t *testing.T, interpreter, script string) {
	const rule = "user:<id>:<field>"
	for _, mode := range []struct {
		name, spanning string
		flags          []string
	}{
		{"redis", "served", nil},
		{"no rule", "refused", []string{}},
		{"dual-write", "served", []string{"--migrate", rule, "--split-transactions"}},
		{"folded", "refused", []string{"--migrate", rule, "--no-dual-write"}},
	} {
		t.Run(mode.name, func(t *testing.T) {
			var addr string
			if mode.flags == nil {
				addr = redistest.Start(t).Addr
			} else {
				backends := redistest.BackendArgs(redistest.StartN(t, 3)...)
				addr = redistest.StartProxy(t, slices.Concat(backends, mode.flags, []string{"--pin", "bull:"})...).Addr
			}
			ctx, cancel := context.WithTimeout(t.Context(), 3*redistest.Timeout)
			defer cancel()
			cmd := exec.CommandContext(ctx, interpreter, script)
			cmd.Env = append(os.Environ(), "REDIS_URL=redis://"+addr, "SPANNING="+mode.spanning)
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("%s: %v\n%s", script, err, out)
			}
		})
	}
}

// python returns an interpreter that has redis-py: a pinned one, or else the machine's.
func python(t *testing.T) string {
	pinned, err := redisserver.Conda(t.Context(), "redis-py=7.4", "python3")
	if err == nil {
		return pinned
	}
	for _, program := range []string{"python3", "/usr/bin/python3"} {
		if exec.Command(program, "-c", "import redis").Run() == nil {
			return program
		}
	}
	t.Fatalf("run `apt-get install python3-redis` or `pip install redis`, or else: %v", err)
	return ""
}
