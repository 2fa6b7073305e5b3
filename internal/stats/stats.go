// Package stats counts what the data path does. A session takes one lock for a
// whole batch of commands, and then counts each with plain increments.
package stats

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashfold/hashfold/internal/command"
)

// LatencyBounds are the upper bounds of the latency buckets. One more bucket holds the rest.
var LatencyBounds = [...]time.Duration{
	50 * time.Microsecond, 100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond,
	25 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, time.Second, 5 * time.Second,
}

// Stats is one proxy's counters. It is safe for concurrent use.
type Stats struct {
	stripes []Batch // a power of two of them
	slowlog slowlog

	_ [64]byte // keeps the fields above, which every batch reads, off the busy ones' cache line

	// Gauges: open clients, those in a blocking command, those subscribed, and
	// the bytes of replies that wait to be sent.
	Clients, Blocked, Subscribers, Buffered atomic.Int64
	// Counters: clients let in, turned away, and cut off for passing a limit.
	Accepted, Rejected, Dropped atomic.Int64
}

// New returns counters at zero. The slow log keeps nothing until SetSlowlog.
func New() *Stats {
	n := 1
	for n < min(2*runtime.GOMAXPROCS(0), 32) {
		n *= 2
	}
	s := &Stats{stripes: make([]Batch, n)}
	for i := range s.stripes {
		s.stripes[i].floor = minBigKey - 1
	}
	s.SetSlowlog(0, 0)
	return s
}

// Batch is one stripe of the counters. It belongs to the caller of Open until Close.
type Batch struct {
	mu      sync.Mutex
	bucket  int
	elapsed time.Duration
	skip    int // keys to pass over before the next sample
	floor   int // a size above this makes a big key

	served            uint64
	bytesIn, bytesOut uint64
	shards            []ShardCount          // by index
	formerShards      map[string]ShardCount // counted under an index that another shard now has

	commands [command.MaxID]CommandCount
	keys     keyTables
	_        [64]byte
}

// CommandCount is what one command has done.
type CommandCount struct {
	// Latency counts calls by bucket. A call's latency is its batch's.
	Latency  Histogram
	Elapsed  time.Duration
	Failures uint64
}

// ShardCount is what has been sent to one shard.
type ShardCount struct {
	Name               string
	Commands, Failures uint64
}

// Open locks a stripe, for a batch of commands that took elapsed.
func (s *Stats) Open(stripe int, elapsed time.Duration) *Batch {
	bucket := 0
	for bucket < len(LatencyBounds) && elapsed > LatencyBounds[bucket] {
		bucket++
	}
	b := &s.stripes[stripe&(len(s.stripes)-1)]
	b.mu.Lock()
	b.bucket, b.elapsed = bucket, elapsed
	return b
}

// Close unlocks the stripe.
func (b *Batch) Close() { b.mu.Unlock() }

// Command counts a call of the command with that command.Spec.ID.
func (b *Batch) Command(id int, failed bool) {
	b.served++
	c := &b.commands[id]
	c.Latency[b.bucket]++
	c.Elapsed += b.elapsed
	if failed {
		c.Failures++
	}
}

// Shard counts commands sent to a shard.
func (b *Batch) Shard(index int, name string, commands, failures int) {
	if index >= len(b.shards) || b.shards[index].Name != name {
		b.assign(index, name)
	}
	b.shards[index].Commands += uint64(commands)
	b.shards[index].Failures += uint64(failures)
}

// assign gives index to the named shard, since resharding shifts indexes.
func (b *Batch) assign(index int, name string) {
	for len(b.shards) <= index {
		b.shards = append(b.shards, ShardCount{})
	}
	if b.formerShards == nil {
		b.formerShards = map[string]ShardCount{}
	}
	b.shards[index].addTo(b.formerShards)
	b.shards[index] = ShardCount{Name: name}
}

func (c ShardCount) addTo(sums map[string]ShardCount) {
	if c.Name != "" {
		sum := sums[c.Name]
		sums[c.Name] = ShardCount{c.Name, sum.Commands + c.Commands, sum.Failures + c.Failures}
	}
}

// Key notes a use of key, where size is the larger of the request and the reply.
func (b *Batch) Key(db int, key []byte, size int) {
	b.skip--
	if b.skip < 0 || size > b.floor {
		b.noteKey(db, key, size)
	}
}

// Bytes counts bytes read from a client and written to it.
func (b *Batch) Bytes(in, out int) {
	b.bytesIn += uint64(in)
	b.bytesOut += uint64(out)
}
