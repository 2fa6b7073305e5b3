package admin

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/stats"
)

// At one reading a second.
const (
	trafficReadings = 300
	keyReadings     = 60
	keptKeys        = 64 // of each reading
	shownKeys       = 8
)

// Traffic is one second's, as rates.
type Traffic struct {
	Time     time.Time `json:"time"`
	Commands float64   `json:"commands"`
	Failures float64   `json:"failures"`
	BytesIn  float64   `json:"bytes_in"`
	BytesOut float64   `json:"bytes_out"`
	// P50 and P99 are latencies in seconds.
	P50 float64 `json:"p50"`
	P99 float64 `json:"p99"`
}

// Key is a hot key with its uses a second, or a big one with its size.
type Key struct {
	DB    int     `json:"db"`
	Name  string  `json:"name"`
	Value float64 `json:"value"`
}

type keyReading struct {
	seconds  float64
	hot, big map[stats.Key]int
}

// history turns counters into recent rates. Run writes it, and visitors read it, under mu.
type history struct {
	mu         sync.Mutex
	last       time.Time
	totals     stats.Totals
	shards     map[string]stats.ShardCount
	shardRates map[string]float64 // replaced, never changed
	traffic    []Traffic
	keys       []keyReading
}

func (h *history) start(st *stats.Stats, now time.Time) {
	h.last, h.totals, h.shards = now, st.Totals(), st.Shards()
}

func (h *history) record(st *stats.Stats, now time.Time) {
	totals, shards := st.Totals(), st.Shards()
	hot, big := st.TakeKeys()

	h.mu.Lock()
	defer h.mu.Unlock()
	seconds := now.Sub(h.last).Seconds()
	rate := func(is, was uint64) float64 { return float64(is-was) / seconds }
	latency := totals.Latency.Since(&h.totals.Latency)
	h.traffic = appendLatest(h.traffic, trafficReadings, Traffic{
		Time:     now,
		Commands: rate(totals.Commands, h.totals.Commands),
		Failures: rate(totals.Failures, h.totals.Failures),
		BytesIn:  rate(totals.BytesIn, h.totals.BytesIn),
		BytesOut: rate(totals.BytesOut, h.totals.BytesOut),
		P50:      latency.Quantile(0.5).Seconds(),
		P99:      latency.Quantile(0.99).Seconds(),
	})
	h.keys = appendLatest(h.keys, keyReadings, keyReading{seconds, keepTop(hot), keepTop(big)})
	h.shardRates = map[string]float64{}
	for name, count := range shards {
		h.shardRates[name] = rate(count.Commands, h.shards[name].Commands)
	}
	h.last, h.totals, h.shards = now, totals, shards
}

func appendLatest[T any](list []T, most int, item T) []T {
	if len(list) == most {
		list = slices.Delete(list, 0, 1)
	}
	return append(list, item)
}

func (h *history) rates() (traffic []Traffic, shards map[string]float64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.traffic), h.shardRates
}

// topKeys returns the hottest and the biggest keys of the last minute.
func (h *history) topKeys() (hot, big []Key) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var seconds float64
	uses, sizes := map[stats.Key]int{}, map[stats.Key]int{}
	for _, r := range h.keys {
		seconds += r.seconds
		for key, n := range r.hot {
			uses[key] += n
		}
		for key, size := range r.big {
			sizes[key] = max(sizes[key], size)
		}
	}
	for _, key := range top(uses, shownKeys) {
		// Among many cold keys, some are bound to be drawn once or twice.
		if uses[key] > 2*stats.SampleEvery {
			hot = append(hot, Key{key.DB, keyspace.Text(key.Name), float64(uses[key]) / seconds})
		}
	}
	for _, key := range top(sizes, shownKeys) {
		big = append(big, Key{key.DB, keyspace.Text(key.Name), float64(sizes[key])})
	}
	return hot, big
}

// top returns the n keys with the greatest values, greatest first.
func top(values map[stats.Key]int, n int) []stats.Key {
	keys := slices.SortedFunc(maps.Keys(values), func(a, b stats.Key) int {
		return cmp.Or(cmp.Compare(values[b], values[a]), cmp.Compare(a.Name, b.Name), cmp.Compare(a.DB, b.DB))
	})
	return keys[:min(len(keys), n)]
}

func keepTop(values map[stats.Key]int) map[stats.Key]int {
	kept := map[stats.Key]int{}
	for _, key := range top(values, keptKeys) {
		kept[key] = values[key]
	}
	return kept
}
