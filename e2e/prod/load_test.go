package prod

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/redistest"
)

// A step is a command and the reply that it must get.
type step struct {
	args []string
	want string
}

func expect(want string, args ...string) step { return step{args, want} }

func number(n int) string { return fmt.Sprintf(":%d\r\n", n) }

func array(items ...string) string {
	return fmt.Sprintf("*%d\r\n", len(items)) + strings.Join(items, "")
}

// load is clients that each send one pipeline after another.
type load struct {
	t       *testing.T
	rounds  []*atomic.Int64 // by client
	stopped atomic.Bool
	clients sync.WaitGroup
}

func newLoad(t *testing.T) *load { return &load{t: t} }

func (l *load) stop() {
	l.stopped.Store(true)
	l.clients.Wait()
}

// add starts a client. Its rounds count from 1, and judge is given each reply.
func (l *load) add(addr string, pipeline func(round int) []step, judge func(s step, reply string) error) {
	c, rounds := redistest.Dial(l.t, addr), new(atomic.Int64)
	l.rounds = append(l.rounds, rounds)
	l.t.Cleanup(l.stop) // before the connection is closed
	l.clients.Go(func() {
		for round := 1; !l.stopped.Load(); round++ {
			if err := exchange(c, pipeline(round), judge); err != nil {
				l.t.Errorf("round %d: %v", round, err)
				return
			}
			rounds.Add(1)
			time.Sleep(2 * time.Millisecond) // leaves the servers time for their heartbeats
		}
	})
}

func exchange(c *redistest.Conn, steps []step, judge func(step, string) error) error {
	var out strings.Builder
	for _, s := range steps {
		out.WriteString(redistest.Encode(s.args...))
	}
	if err := c.TryWrite(out.String()); err != nil {
		return err
	}
	for _, s := range steps {
		reply, err := c.TryRead()
		if err == nil {
			err = judge(s, reply)
		}
		if err != nil {
			return fmt.Errorf("%.60q: %w", s.args, err)
		}
	}
	return nil
}

func exactly(s step, reply string) error {
	if reply != s.want {
		return fmt.Errorf("got %.300q, want %.300q", reply, s.want)
	}
	return nil
}

// advance waits until every client has made a few more rounds.
func (l *load) advance() {
	l.t.Helper()
	for _, rounds := range l.rounds {
		from := rounds.Load()
		redistest.Eventually(l.t, "the load to go on", func() bool { return rounds.Load() >= from+3 || l.t.Failed() })
	}
	if l.t.Failed() {
		l.t.FailNow()
	}
}

// journal is a client for when errors are due. It appends ascending numbers to
// a list, and remembers what it was told of each.
type journal struct {
	key string

	mu      sync.Mutex // guards the rest
	replies []string
	served  []time.Time // when writes were acknowledged
}

func (l *load) addJournal(addr, key string) *journal {
	const depth = 10
	j := &journal{key: key}
	l.add(addr, func(round int) (steps []step) {
		for i := range depth {
			steps = append(steps, expect("", "RPUSH", key, strconv.Itoa((round-1)*depth+i)))
		}
		return steps
	}, func(_ step, reply string) error {
		j.mu.Lock()
		defer j.mu.Unlock()
		if j.replies = append(j.replies, reply); reply[0] == ':' {
			j.served = append(j.served, time.Now())
		}
		return nil
	})
	return j
}

// servedAfter waits for a write to be acknowledged after a moment, and returns how long after.
func (j *journal) servedAfter(t *testing.T, moment time.Time) (delay time.Duration) {
	t.Helper()
	redistest.Eventually(t, "a write to be served", func() bool {
		j.mu.Lock()
		defer j.mu.Unlock()
		for _, at := range j.served {
			if delay = at.Sub(moment); delay > 0 {
				return true
			}
		}
		return false
	})
	return delay
}

// check holds the list against the replies, once the load has stopped. Redis
// replicates late, so a failover may lose one run of acknowledged writes. check
// returns its length, and how many writes got an error.
func (j *journal) check(t *testing.T, p *redistest.Proxy) (lost, failed int) {
	t.Helper()
	var list []int
	must(t, p.Client().LRange(t.Context(), j.key, 0, -1).ScanSlice(&list))
	kept := map[int]bool{}
	for i, n := range list {
		if kept[n] = true; i > 0 && n <= list[i-1] {
			t.Fatalf("%s: write %d came after %d", j.key, n, list[i-1])
		}
	}
	recovered := false
	for n, reply := range j.replies {
		switch {
		case reply[0] != ':':
			if failed++; kept[n] && !strings.Contains(reply, "outcome is unknown") {
				t.Fatalf("%s: write %d ran, but its reply was %q", j.key, n, reply)
			}
		case kept[n]:
			recovered = lost > 0
		case recovered:
			t.Fatalf("%s: write %d was lost after the failover", j.key, n)
		default:
			lost++
		}
	}
	return lost, failed
}

// hears publishes until a subscriber gets the message.
func hears(t *testing.T, p *redistest.Proxy, subscriber *redistest.Conn, publish, channel string) {
	t.Helper()
	text := time.Now().String()
	redistest.Eventually(t, "a message on "+channel, func() bool {
		_ = p.Client().Do(t.Context(), publish, channel, text).Err() // a shard may still be down
		return !subscriber.Silent(50*time.Millisecond) && strings.Contains(subscriber.Read(), text)
	})
}

// popped pushes an element and has a client that is blocked in BLPOP get it. If
// its server was lost meanwhile, it may first be told so, and then asks again.
func popped(t *testing.T, p *redistest.Proxy, blocked *redistest.Conn, key string) {
	t.Helper()
	must(t, p.Client().RPush(t.Context(), key, "job").Err())
	reply := blocked.Read()
	if strings.Contains(reply, "outcome is unknown") {
		reply = blocked.Do("BLPOP", key, "0")
	}
	if want := redistest.Encode(key, "job"); reply != want {
		t.Fatalf("BLPOP gave %q, want %q", reply, want)
	}
}

// scanAcross starts a SCAN, calls between, and then requires the rest of it to give every key.
func scanAcross(t *testing.T, p *redistest.Proxy, between func()) {
	t.Helper()
	ctx, missing := t.Context(), map[string]bool{}
	pipe := p.Client().Pipeline()
	for i := range 600 {
		key := fmt.Sprint("scanned:", i)
		missing[key] = true
		pipe.Set(ctx, key, i, 0)
	}
	pipe.Do(ctx, "WAIT", 1, 0)
	_, err := pipe.Exec(ctx)
	must(t, err)
	for cursor, called := uint64(0), false; cursor != 0 || !called; {
		var keys []string
		keys, cursor, err = p.Client().Scan(ctx, cursor, "", 20).Result()
		must(t, err)
		for _, key := range keys {
			delete(missing, key)
		}
		if !called && len(missing) < 300 {
			called = true
			between()
		}
	}
	if len(missing) > 0 {
		t.Errorf("SCAN missed %d keys", len(missing))
	}
}
