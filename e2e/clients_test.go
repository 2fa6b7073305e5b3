package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/redistest"
)

// clientsEachTarget runs f against a plain Redis, which proves f, and then through
// three shards, without a rule and in both write modes.
func clientsEachTarget(t *testing.T, rule string, f func(t *testing.T, addr string)) {
	t.Run("redis", func(t *testing.T) { f(t, redistest.Start(t).Addr) })
	for name, flags := range map[string][]string{
		"no rule":    nil,
		"dual-write": {"--migrate", rule},
		"folded":     {"--migrate", rule, "--no-dual-write"},
	} {
		t.Run(name, func(t *testing.T) {
			f(t, redistest.StartProxy(t, append(redistest.BackendArgs(redistest.StartN(t, 3)...), flags...)...).Addr)
		})
	}
}

const clientsRule = "user:<id>:<field>"

// clientsKeys returns legacy keys in order; enough to lie on every shard.
func clientsKeys(n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprintf("user:%04d:name", i))
	}
	return keys
}

func clientsWant[T any](t *testing.T, cmd interface{ Result() (T, error) }, want T) {
	t.Helper()
	if got, err := cmd.Result(); err != nil || !cmp.Equal(got, want) {
		t.Fatalf("%v: want %v", cmd, want)
	}
}

func TestGoRedis(t *testing.T) {
	clientsEachTarget(t, clientsRule, func(t *testing.T, addr string) {
		for name, check := range map[string]func(*testing.T, *redis.Client){
			"connection":   goRedisConnection,
			"keys":         goRedisKeys,
			"transactions": goRedisTransactions,
			"scripts":      goRedisScripts,
			"waiting":      goRedisWaiting,
		} {
			t.Run(name, func(t *testing.T) {
				r := redis.NewClient(&redis.Options{Addr: addr})
				defer r.Close()
				clientsWant(t, r.FlushAll(t.Context()), "OK")
				check(t, r)
			})
		}
	})
}

func goRedisConnection(t *testing.T, r *redis.Client) {
	ctx := t.Context()
	// go-redis falls back to RESP2 without a word, where this would be a slice.
	clientsWant(t, r.HSet(ctx, "cart", "a", "1"), 1)
	clientsWant[any](t, r.Do(ctx, "HGETALL", "cart"), map[any]any{"a": "1"})

	named := redis.NewClient(&redis.Options{Addr: r.Options().Addr, ClientName: "app", DB: 3})
	defer named.Close()
	clientsWant(t, named.Exists(ctx, "cart"), 0)
	if info, err := named.ClientInfo(ctx).Result(); err != nil || info.Name != "app" || info.DB != 3 {
		t.Errorf("CLIENT INFO: %+v, %v", info, err)
	}
	if info := r.InfoMap(ctx); info.Item("Server", "redis_version") == "" || info.Item("Persistence", "loading") != "0" {
		t.Errorf("INFO: %v, %v", info.Val(), info.Err())
	}
	if commands, err := r.Command(ctx).Result(); err != nil || commands["get"] == nil || commands["get"].Arity != 2 {
		t.Errorf("COMMAND: get is %+v, %v", commands["get"], err)
	}
}

func goRedisKeys(t *testing.T, r *redis.Client) {
	ctx, keys := t.Context(), clientsKeys(30)
	pipe := r.Pipeline()
	var counts []*redis.IntCmd
	for i, key := range keys {
		pipe.Set(ctx, key, i, 0)
		counts = append(counts, pipe.Incr(ctx, key))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		t.Fatal(err)
	}
	var values []any
	for i, count := range counts {
		clientsWant(t, count, int64(i+1))
		values = append(values, fmt.Sprint(i+1))
	}
	clientsWant(t, r.MGet(ctx, append(keys, "user:0:absent")...), append(values, nil))
	clientsWant(t, r.SetNX(ctx, keys[0], "x", time.Hour), false)
	clientsWant(t, r.Expire(ctx, keys[0], time.Hour), true)
	if ttl := r.TTL(ctx, keys[0]); ttl.Val() < 50*time.Minute {
		t.Error(ttl)
	}

	listed := slices.Sorted(r.Scan(ctx, 0, "user:*", 7).Iterator().Vals(ctx))
	if diff := cmp.Diff(keys, slices.Compact(listed)); diff != "" {
		t.Errorf("SCAN (-want +got):\n%s", diff)
	}
	clientsWant(t, r.Del(ctx, keys...), int64(len(keys)))
	if get := r.Get(ctx, keys[0]); !errors.Is(get.Err(), redis.Nil) {
		t.Error(get)
	}
}

func goRedisTransactions(t *testing.T, r *redis.Client) {
	ctx, key := t.Context(), "user:1:visits"
	for _, want := range []error{redis.TxFailedErr, nil} {
		err := r.Watch(ctx, func(tx *redis.Tx) error {
			if want != nil {
				clientsWant(t, r.Set(ctx, key, 10, 0), "OK")
			}
			clientsWant(t, tx.Get(ctx, key), "10")
			pipe := tx.TxPipeline()
			pipe.Incr(ctx, key)
			pipe.Incr(ctx, key)
			_, err := pipe.Exec(ctx)
			return err
		}, key)
		if !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
	clientsWant(t, r.Get(ctx, key), "12")
}

func goRedisScripts(t *testing.T, r *redis.Client) {
	ctx := t.Context()
	add := redis.NewScript("return redis.call('INCRBY', KEYS[1], ARGV[1])")
	for _, key := range clientsKeys(30) {
		clientsWant[any](t, add.Run(ctx, r, []string{key}, 2), int64(2))
		clientsWant(t, r.Get(ctx, key), "2")
	}
	if err := r.Eval(ctx, "return redis.error_reply('NO way')", nil).Err(); err == nil || !strings.HasPrefix(err.Error(), "NO way") {
		t.Errorf("got %v, want the script's error", err)
	}
}

func goRedisWaiting(t *testing.T, r *redis.Client) {
	ctx := t.Context()
	sub := r.Subscribe(ctx, "news")
	defer sub.Close()
	receive := func(want any) {
		t.Helper()
		if got, err := sub.ReceiveTimeout(ctx, redistest.Timeout); err != nil || !cmp.Equal(got, want) {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	}
	receive(&redis.Subscription{Kind: "subscribe", Channel: "news", Count: 1})
	clientsWant(t, r.Publish(ctx, "news", "hello"), 1)
	receive(&redis.Message{Channel: "news", Payload: "hello"})
	if err := sub.Ping(ctx, "alive"); err != nil { // Channel's health check
		t.Fatal(err)
	}
	receive(&redis.Pong{Payload: "alive"})

	popped := make(chan *redis.StringSliceCmd, 1)
	go func() { popped <- r.BLPop(ctx, redistest.Timeout, "user:1:inbox") }()
	clientsWant(t, r.RPush(ctx, "user:1:inbox", "hello"), 1)
	clientsWant(t, <-popped, []string{"user:1:inbox", "hello"})
}
