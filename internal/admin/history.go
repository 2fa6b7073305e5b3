package admin

import (
	"cmp"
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
	h.keys = appendLatest(h.keys, keyReadings, keyReading{seconds, hot, big})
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
	for _, r := range h.keys {
		seconds += r.seconds
	}
	rates, sizes := map[stats.Key]float64{}, map[stats.Key]float64{}
	for _, r := range h.keys {
		for key, uses := range r.hot {
			rates[key] += float64(uses) / seconds
		}
		for key, size := range r.big {
			sizes[key] = max(sizes[key], float64(size))
		}
	}
	return top(rates), top(sizes)
}

func top(values map[stats.Key]float64) []Key {
	keys := make([]Key, 0, len(values))
	for key, value := range values {
		keys = append(keys, Key{key.DB, keyspace.Text(key.Name), value})
	}
	slices.SortFunc(keys, func(a, b Key) int {
		return cmp.Or(cmp.Compare(b.Value, a.Value), cmp.Compare(a.Name, b.Name), cmp.Compare(a.DB, b.DB))
	})
	return keys[:min(len(keys), shownKeys)]
}
