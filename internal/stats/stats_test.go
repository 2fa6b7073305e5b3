package stats

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/hashfold/hashfold/internal/redistest"
)

func TestConcurrentBatchesAddUp(t *testing.T) {
	s := New()
	var wg sync.WaitGroup
	for stripe := range 40 {
		wg.Go(func() {
			for range 100 {
				b := s.Open(stripe, 300*time.Microsecond)
				b.Command(1, false)
				b.Command(2, true)
				b.Shard(1, "b", 2, 1)
				b.Bytes(10, 20)
				b.Close()
			}
		})
		wg.Go(func() { s.Totals() })
	}
	wg.Wait()
	want := Totals{Commands: 8000, Failures: 4000, BytesIn: 40000, BytesOut: 80000, Latency: Histogram{3: 8000}}
	if got := s.Totals(); got != want || s.Served() != want.Commands {
		t.Errorf("totals: %+v, want %+v", got, want)
	}
	if diff := cmp.Diff(map[int]CommandCount{
		1: {Latency: Histogram{3: 4000}, Elapsed: 1200 * time.Millisecond},
		2: {Latency: Histogram{3: 4000}, Elapsed: 1200 * time.Millisecond, Failures: 4000},
	}, s.Commands()); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(map[string]ShardCount{"b": {"b", 8000, 4000}}, s.Shards()); diff != "" {
		t.Error(diff)
	}
}

func TestShardsKeepTheirCountsWhenIndexesShift(t *testing.T) {
	s := New()
	b := s.Open(0, 0)
	b.Shard(0, "a", 1, 0)
	b.Shard(1, "b", 10, 0)
	b.Shard(0, "b", 100, 0)
	b.Shard(1, "c", 1000, 0)
	b.Close()
	want := map[string]ShardCount{"a": {"a", 1, 0}, "b": {"b", 110, 0}, "c": {"c", 1000, 0}}
	if diff := cmp.Diff(want, s.Shards()); diff != "" {
		t.Error(diff)
	}
}

func TestQuantile(t *testing.T) {
	h := Histogram{0: 50, 1: 49, len(LatencyBounds): 1}
	for q, want := range map[float64]time.Duration{
		0.25: 25 * time.Microsecond, 0.5: 50 * time.Microsecond, 0.99: 100 * time.Microsecond, 1: 5 * time.Second,
	} {
		if got := h.Quantile(q); got != want {
			t.Errorf("quantile %v is %v, want %v", q, got, want)
		}
	}
	if got := h.Since(&h).Quantile(0.5); got != 0 {
		t.Errorf("the median of nothing is %v", got)
	}
}

func TestHotAndBigKeysStandOutOfManyOthers(t *testing.T) {
	s := New()
	b := s.Open(0, 0)
	const uses = 250_000
	for i := range uses {
		b.Key(3, []byte("hot"), 10)
		for j := range 3 { // a period that divides the sampling rate
			b.Key(0, []byte(strconv.Itoa(3*i+j)), 2000+i%100)
		}
		if i == 1000 {
			b.Key(0, []byte("big"+strings.Repeat("g", 1000)), 1<<20)
		}
	}
	b.Close()
	hot, big := s.TakeKeys()
	if n := hot[Key{3, "hot"}]; n < uses*8/10 || n > uses*12/10 {
		t.Errorf("the hot key has %d uses, want about %d", n, uses)
	}
	for key, n := range hot {
		if key.Name != "hot" && n > uses/100 {
			t.Errorf("the cold key %v has %d uses", key, n)
		}
	}
	if size := big[Key{0, "big" + strings.Repeat("g", keptOfKey-3)}]; size != 1<<20 || len(big) > bigKeys {
		t.Errorf("big keys: %v", big)
	}
	if hot, big := s.TakeKeys(); len(hot)+len(big) != 0 {
		t.Errorf("still there after being taken: %v, %v", hot, big)
	}
}

func TestSlowlogShortensAsRedisDoes(t *testing.T) {
	client := redistest.Start(t, redistest.WithArgs("--slowlog-log-slower-than", "0")).Client()
	for _, argc := range []int{3, 32, 33, 40} {
		words, args := []any{"RPUSH"}, [][]byte{[]byte("RPUSH")}
		for i := 1; i < argc; i++ {
			word := strings.Repeat("x", 126+i)
			words, args = append(words, word), append(args, []byte(word))
		}
		if err := client.Do(t.Context(), words...).Err(); err != nil {
			t.Fatal(err)
		}
		want, err := client.SlowLogGet(t.Context(), 1).Result()
		if err != nil {
			t.Fatal(err)
		}
		s := New()
		s.SetSlowlog(0, 1)
		s.AddSlow(SlowEntry{Args: args})
		clear(args[1]) // the session reuses its buffer
		if diff := cmp.Diff(fmt.Sprintf("%q", want[0].Args), fmt.Sprintf("%q", s.Slowlog(1)[0].Args)); diff != "" {
			t.Errorf("%d arguments: %s", argc, diff)
		}
	}
}

func TestSlowlogKeepsTheNewest(t *testing.T) {
	s := New()
	if s.Slow(time.Hour) {
		t.Error("a log that keeps nothing wants entries")
	}
	s.SetSlowlog(time.Millisecond, 3)
	if s.Slow(time.Millisecond-1) || !s.Slow(time.Millisecond) {
		t.Error("the threshold is not heeded")
	}
	expect := func(n int, want ...int64) {
		t.Helper()
		var ids []int64
		for _, e := range s.Slowlog(n) {
			ids = append(ids, e.ID)
		}
		if !cmp.Equal(ids, want) {
			t.Errorf("Slowlog(%d) has IDs %v, want %v", n, ids, want)
		}
	}
	for range 5 {
		s.AddSlow(SlowEntry{})
	}
	expect(-1, 4, 3, 2)
	expect(2, 4, 3)
	s.SetSlowlog(0, 1)
	expect(10, 4)
	s.ResetSlowlog()
	s.AddSlow(SlowEntry{})
	expect(10, 5)
	if s.SlowlogLen() != 1 {
		t.Errorf("length %d, want 1", s.SlowlogLen())
	}
}

// batchOf16 returns what a session does for a pipeline of 16 commands over 4 shards.
func batchOf16() func() {
	s, next := New(), 0
	keys := make([][]byte, 4096)
	for i := range keys {
		keys[i] = fmt.Appendf(nil, "user:%d:name", i)
	}
	return func() {
		b := s.Open(1, 400*time.Microsecond)
		for range 16 {
			next++
			b.Command(next&1, false)
			b.Key(0, keys[next%4096], 40)
		}
		for i, name := range [...]string{"a", "b", "c", "d"} {
			b.Shard(i, name, 4, 0)
		}
		b.Bytes(640, 80)
		b.Close()
	}
}

func TestCountingAllocatesNothing(t *testing.T) {
	batch := batchOf16()
	if n := testing.AllocsPerRun(1, func() {
		for range 1000 {
			batch()
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkBatchOf16(b *testing.B) {
	batch := batchOf16()
	for b.Loop() {
		batch()
	}
}
