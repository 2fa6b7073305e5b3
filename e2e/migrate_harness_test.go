package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/dualwrite/migration"
	"github.com/hashfold/hashfold/internal/redistest"
)

const migrateRule = "user:<id>:<field>"

// migratePool is a proxy, and its shards.
type migratePool struct {
	*redistest.Proxy
	t       *testing.T
	servers []*redistest.Server
}

func migrateStart(t *testing.T, shards int, opts ...redistest.Option) *migratePool {
	servers := redistest.StartN(t, shards, opts...)
	return &migratePool{redistest.StartProxy(t, redistest.BackendArgs(servers...)...), t, servers}
}

// migrateUsers returns the strings of n users.
func migrateUsers(n int) map[string]string {
	users := map[string]string{"user:\xff\r\n:\x00": "\x00\xfe\r\n"}
	for id := range n {
		for _, field := range []string{"name", "email", "city"} {
			users[fmt.Sprintf("user:%d:%s", id, field)] = field + strconv.Itoa(id)
		}
	}
	return users
}

func (p *migratePool) load(values map[string]string) {
	p.t.Helper()
	pipe := p.Client().Pipeline()
	for key, value := range values {
		pipe.Set(p.t.Context(), key, value, 0)
	}
	if _, err := pipe.Exec(p.t.Context()); err != nil {
		p.t.Fatal(err)
	}
}

// migrateReads checks that c has the values under their legacy names.
func migrateReads(t *testing.T, c *redis.Client, values map[string]string) {
	t.Helper()
	pipe, got := c.Pipeline(), map[string]*redis.StringCmd{}
	for key := range values {
		got[key] = pipe.Get(t.Context(), key)
	}
	_, _ = pipe.Exec(t.Context()) // each command holds its own error
	for key, want := range values {
		if value, err := got[key].Result(); err != nil || value != want {
			t.Fatalf("GET %q: %q, %v; want %q", key, value, err, want)
		}
	}
}

// stored counts the backends' keys of one type that match a pattern. It leaves
// no connection that would count as bypassing hashfold.
func (p *migratePool) stored(pattern, typ string) (n int) {
	p.t.Helper()
	for _, s := range p.servers {
		c, seen := redistest.NewClient(p.t, s.Addr), map[string]bool{}
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			keys, next, err := c.ScanType(p.t.Context(), cursor, pattern, 1000, typ).Result()
			if err != nil {
				p.t.Fatal(err)
			}
			for _, key := range keys {
				seen[key] = true
			}
			cursor = next
		}
		if err := errors.Join(c.Ping(p.t.Context()).Err(), c.Close()); err != nil {
			p.t.Fatal(err)
		}
		n += len(seen)
	}
	return n
}

// behind runs a command on whichever shard has the key, behind the proxy's back.
func (p *migratePool) behind(args ...string) {
	p.t.Helper()
	for _, s := range p.servers {
		conn := redistest.Dial(p.t, s.Addr)
		if conn.Do("EXISTS", args[1]) == ":1\r\n" {
			conn.Do(args...)
		}
		conn.Do("PING")
		conn.Close()
	}
}

// step runs `hashfold migrate VERB RULE flags...`, which must succeed.
func (p *migratePool) step(verb string, flags ...string) string {
	p.t.Helper()
	return p.MustRun(append([]string{"migrate", verb, migrateRule}, flags...)...)
}

// refused runs a command that must exit with status 3, and say all the words.
func (p *migratePool) refused(args []string, words ...string) {
	p.t.Helper()
	stdout, stderr, code := p.Run(args...)
	if code != 3 {
		p.t.Fatalf("%q: exit status %d, want 3\n%s%s", args, code, stdout, stderr)
	}
	migrateSays(p.t, stdout+stderr, words...)
}

func migrateSays(t *testing.T, output string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(output, word) {
			t.Errorf("the output lacks %q:\n%s", word, output)
		}
	}
}

func migrateJSON[T any](p *migratePool, args ...string) (result T) {
	p.t.Helper()
	if err := json.Unmarshal([]byte(p.MustRun(append(args, "--json")...)), &result); err != nil {
		p.t.Fatal(err)
	}
	return result
}

func (p *migratePool) status() migration.RuleStatus {
	p.t.Helper()
	return migrateJSON[migration.Status](p, "migrate", "status", migrateRule).Rules[0]
}

// migrateTraffic is an application that knows what it must read back. Each of
// its writers has keys of its own, in hashes that they all share.
type migrateTraffic struct {
	stop    atomic.Bool
	rounds  atomic.Int64
	running sync.WaitGroup
}

// traffic runs writers until the test ends or halt is called. With mortal, a
// command may fail, since the proxy may be killed.
func (p *migratePool) traffic(mortal bool) *migrateTraffic {
	traffic := new(migrateTraffic)
	for writer := range 2 {
		w := &migrateWriter{t: p.t, c: redistest.NewClient(p.t, p.Addr), mortal: mortal, may: map[string][]string{}}
		random := rand.New(rand.NewPCG(1, uint64(writer)))
		traffic.running.Go(func() {
			for !traffic.stop.Load() && !p.t.Failed() {
				w.round(fmt.Sprintf("user:%d:w%d", random.IntN(150), writer), random)
				traffic.rounds.Add(1)
				time.Sleep(200 * time.Microsecond)
			}
			for key := range w.may {
				w.check(key)
			}
		})
	}
	p.t.Cleanup(traffic.halt)
	redistest.Eventually(p.t, "traffic", func() bool { return traffic.rounds.Load() > 100 || p.t.Failed() })
	return traffic
}

// halt ends the traffic, once every key has been read back.
func (traffic *migrateTraffic) halt() {
	traffic.stop.Store(true)
	traffic.running.Wait()
}

type migrateWriter struct {
	t      *testing.T
	c      *redis.Client
	mortal bool
	// may lists the values that each key may have: two after a write whose reply was lost. "" is none.
	may map[string][]string
}

func (w *migrateWriter) round(key string, random *rand.Rand) {
	old, ok := w.check(key)
	if !ok {
		return
	}
	n, _ := strconv.Atoi(old)
	command, value := []any{"incr", key}, strconv.Itoa(n+1)
	switch random.IntN(6) {
	case 0:
		command, value = []any{"del", key}, ""
	case 1:
		command = []any{"set", key, value}
	case 2:
		command = []any{"set", key, value, "ex", 1000}
	}
	w.may[key] = []string{value}
	if w.failed(w.c.Do(context.Background(), command...).Err()) {
		w.may[key] = []string{value, old}
	}
}

func (w *migrateWriter) check(key string) (value string, ok bool) {
	value, err := w.c.Get(context.Background(), key).Result()
	if !errors.Is(err, redis.Nil) && w.failed(err) {
		return "", false
	}
	if may, known := w.may[key]; known && !slices.Contains(may, value) || !known && value != "" {
		w.t.Errorf("%s is %q, want one of %q", key, value, may)
	}
	w.may[key] = []string{value}
	return value, true
}

func (w *migrateWriter) failed(err error) bool {
	if err != nil && !w.mortal {
		w.t.Errorf("a client got an error: %v", err)
	}
	return err != nil
}
