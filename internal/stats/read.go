package stats

import "time"

// Histogram counts calls by latency, in the buckets of LatencyBounds.
type Histogram [len(LatencyBounds) + 1]uint64

// Count returns the number of calls.
func (h *Histogram) Count() uint64 {
	var n uint64
	for _, calls := range h {
		n += calls
	}
	return n
}

// Add adds other's calls to h.
func (h *Histogram) Add(other *Histogram) {
	for i, calls := range other {
		h[i] += calls
	}
}

// Since returns the calls that h has and an earlier reading lacked.
func (h *Histogram) Since(earlier *Histogram) *Histogram {
	var recent Histogram
	for i := range h {
		recent[i] = h[i] - earlier[i]
	}
	return &recent
}

// Quantile estimates the latency below which the share q of calls fell, by
// interpolating within a bucket. It is 0 if there were none.
func (h *Histogram) Quantile(q float64) time.Duration {
	rank := q * float64(h.Count())
	if rank == 0 {
		return 0
	}
	var low time.Duration
	for i, high := range LatencyBounds {
		calls := float64(h[i])
		if rank <= calls {
			return low + time.Duration(float64(high-low)*rank/calls)
		}
		rank, low = rank-calls, high
	}
	return low
}

// Totals are sums over all commands.
type Totals struct {
	Commands, Failures uint64
	BytesIn, BytesOut  uint64
	Latency            Histogram
}

// each calls f with each stripe in turn, locked.
func (s *Stats) each(f func(*Batch)) {
	for i := range s.stripes {
		b := &s.stripes[i]
		b.mu.Lock()
		f(b)
		b.mu.Unlock()
	}
}

// Totals returns the sums since the start.
func (s *Stats) Totals() Totals {
	var t Totals
	s.each(func(b *Batch) {
		t.BytesIn += b.bytesIn
		t.BytesOut += b.bytesOut
		for id := range b.commands {
			t.Latency.Add(&b.commands[id].Latency)
			t.Failures += b.commands[id].Failures
		}
	})
	t.Commands = t.Latency.Count()
	return t
}

// Served is Totals().Commands, cheaply enough to be polled.
func (s *Stats) Served() (commands uint64) {
	s.each(func(b *Batch) { commands += b.served })
	return commands
}

// Commands returns the counts of every command that has been called, by its ID.
func (s *Stats) Commands() map[int]CommandCount {
	sums := map[int]CommandCount{}
	s.each(func(b *Batch) {
		for id := range b.commands {
			if c := &b.commands[id]; c.Latency != (Histogram{}) {
				sum := sums[id]
				sum.Latency.Add(&c.Latency)
				sum.Elapsed += c.Elapsed
				sum.Failures += c.Failures
				sums[id] = sum
			}
		}
	})
	return sums
}

// Shards returns the counts of every shard that has been used, by its name.
func (s *Stats) Shards() map[string]ShardCount {
	sums := map[string]ShardCount{}
	s.each(func(b *Batch) {
		for _, c := range b.shards {
			c.addTo(sums)
		}
		for _, c := range b.formerShards {
			c.addTo(sums)
		}
	})
	return sums
}
