package demo

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// The fields of a user, as positions in fields.
const (
	name = iota
	email
	city
	plan
	visits
)

var (
	fields = [...]string{name: "name", email: "email", city: "city", plan: "plan", visits: "visits"}
	cities = []string{"Lagos", "Lima", "Oslo", "Osaka", "Perth", "Pune", "Quebec"}
	// pages are keys that the rule does not match, with their sizes.
	pages = map[string]int{"page:home": 48 << 10, "page:pricing": 17 << 10, "page:search": 6 << 10}
)

// application stands for unchanged legacy code. It remembers every value that
// it has written, and checks every reply. One goroutine at a time may use it.
type application struct {
	client *redis.Client
	users  [][len(fields)]string // by id-1; "" is a deleted key
	random *rand.Rand
	busy   *rand.Zipf

	// checked may be read at any time.
	checked atomic.Int64
}

func newApplication(client *redis.Client, users int) *application {
	a := &application{client: client, users: make([][len(fields)]string, users), random: rand.New(rand.NewPCG(1, 2))}
	a.busy = rand.NewZipf(a.random, 1.5, 1, uint64(users-1))
	for i := range a.users {
		login := "u" + strconv.Itoa(i+1)
		a.users[i] = [...]string{name: login, email: login + "@example.com", city: cities[i%len(cities)], plan: "free", visits: "0"}
	}
	return a
}

func legacyKey(user, field int) string { return "user:" + strconv.Itoa(user+1) + ":" + fields[field] }

// inChunks calls f with every key and its value, a thousand at a time.
func (a *application) inChunks(f func(keys, values []string) error) error {
	var keys, values []string
	for user := range a.users {
		for field, value := range a.users[user] {
			keys, values = append(keys, legacyKey(user, field)), append(values, value)
		}
		if len(keys) >= 1000 || user == len(a.users)-1 {
			if err := f(keys, values); err != nil {
				return err
			}
			keys, values = keys[:0], values[:0]
		}
	}
	return nil
}

// fill writes every key.
func (a *application) fill(ctx context.Context) error {
	for key, size := range pages {
		if err := a.client.Set(ctx, key, strings.Repeat("x", size), 0).Err(); err != nil {
			return err
		}
	}
	return a.inChunks(func(keys, values []string) error {
		var pairs []string
		for i, key := range keys {
			pairs = append(pairs, key, values[i])
		}
		return a.client.MSet(ctx, pairs).Err()
	})
}

// checkAll reads every key back.
func (a *application) checkAll(ctx context.Context) error {
	return a.inChunks(func(keys, values []string) error {
		replies, err := a.client.MGet(ctx, keys...).Result()
		for i, reply := range replies {
			if got, _ := reply.(string); got != values[i] {
				return fmt.Errorf("wrong answer: %s is %q, and should be %q", keys[i], got, values[i])
			}
		}
		return err
	})
}

// run sends traffic until stop is closed. Without writes nothing is checked,
// since someone else may be changing the keys.
func (a *application) run(ctx context.Context, stop <-chan struct{}, writes bool) error {
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for {
		if !writes {
			a.browse(ctx)
		} else if err := a.work(ctx); err != nil {
			return err
		}
		select {
		case <-stop:
			return nil
		case <-ticker.C:
		}
	}
}

// pick chooses a user: half the time any, and otherwise one of the busy few.
func (a *application) pick() int {
	if a.random.IntN(2) == 0 {
		return a.random.IntN(len(a.users))
	}
	return int(a.busy.Uint64())
}

func (a *application) browse(ctx context.Context) {
	pipe := a.client.Pipeline()
	for range 20 {
		pipe.Get(ctx, legacyKey(a.pick(), name))
	}
	if a.random.IntN(50) == 0 {
		for key := range pages {
			pipe.Get(ctx, key)
		}
	}
	_, _ = pipe.Exec(ctx)
}

// work sends one pipeline of reads and writes.
func (a *application) work(ctx context.Context) error {
	var (
		pipe = a.client.Pipeline()
		cmds []*redis.Cmd
		want []string
	)
	for range 50 {
		args, reply := a.next()
		cmds, want = append(cmds, pipe.Do(ctx, args...)), append(want, reply)
	}
	_, _ = pipe.Exec(ctx) // each command has its own error
	for i, cmd := range cmds {
		reply, err := cmd.Result()
		if errors.Is(err, redis.Nil) {
			reply = ""
		} else if err != nil {
			return fmt.Errorf("%v: %w", cmd.Args(), err)
		}
		if got := fmt.Sprint(reply); got != want[i] {
			return fmt.Errorf("wrong answer: %v gave %q, and should have given %q", cmd.Args(), got, want[i])
		}
	}
	a.checked.Add(int64(len(cmds)))
	return nil
}

// next returns a command and the reply that it must get, and takes it as done.
func (a *application) next() (args []any, reply string) {
	id := a.pick()
	user := &a.users[id]
	switch n := a.random.IntN(20); {
	case n < 4:
		count, _ := strconv.Atoi(user[visits])
		user[visits] = strconv.Itoa(count + 1)
		return []any{"INCR", legacyKey(id, visits)}, user[visits]
	case n < 6:
		user[city] = cities[a.random.IntN(len(cities))]
		return []any{"SET", legacyKey(id, city), user[city]}, "OK"
	case n < 7 && user[plan] == "":
		user[plan] = "pro"
		return []any{"SETNX", legacyKey(id, plan), user[plan]}, "1"
	case n < 7:
		user[plan] = ""
		return []any{"DEL", legacyKey(id, plan)}, "1"
	}
	field := a.random.IntN(len(fields))
	return []any{"GET", legacyKey(id, field)}, user[field]
}
