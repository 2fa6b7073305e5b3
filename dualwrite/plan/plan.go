// Package plan says what a rule would do to a pool, and changes nothing: which
// keys would fold, stay or move, and how much memory that would take.
package plan

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/internal/walk"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
)

// Report is the outcome of a survey. Names in it are text, safe to print.
type Report struct {
	Rule    dualwrite.Rule `json:"rule"`
	Servers []Server       `json:"servers"`
	Names
	// Types counts the legacy keys by type.
	Types map[string]int64 `json:"types"`
	Fold  int64            `json:"fold"`
	Stay  Stay             `json:"stay"`
	// Fields are the first names that were met, the commonest first.
	Fields     []Field `json:"fields"`
	MoreFields bool    `json:"more_fields,omitempty"`
	// Hashes is how many would gain fields. Beyond some thousands it is an estimate.
	Hashes   int64    `json:"hashes"`
	Encoding Encoding `json:"encoding"`
	Memory   Memory   `json:"memory"`
	// Strings is the memory that the keys to be folded take now.
	Strings int64 `json:"strings"`
	// Pays says that folding would save at least a tenth of Strings.
	Pays   bool     `json:"pays"`
	Advice []string `json:"advice,omitempty"`
}

// Stay counts the keys that would stay under their own names, by cause.
type Stay struct {
	Type   int64 `json:"type"`   // not strings
	Expiry int64 `json:"expiry"` // they expire, and fields here cannot
	Hash   int64 `json:"hash"`   // their hash's name holds another type, or expires
}

// Field is a field's name and the number of keys that have it.
type Field struct {
	Name string `json:"name"`
	Keys int64  `json:"keys"`
}

// Memory is in bytes, as the servers' used_memory counts them.
type Memory struct {
	Now int64 `json:"now"`
	// Peak is with both copies of every key, or the larger of Now and End without dual-write.
	Peak int64 `json:"peak"`
	End  int64 `json:"end"`
}

// Encoding counts the hashes that would not be compact.
type Encoding struct {
	// LongValue hashes have a value or field name over the server's limit.
	LongValue    int64 `json:"long_value"`
	LongestValue int   `json:"longest_value"`
	// ManyFields hashes have more fields than the server's limit.
	ManyFields int64 `json:"many_fields"`
	// Large hashes have over 1,000 fields.
	Large         int64  `json:"large"`
	Largest       string `json:"largest,omitempty"`
	LargestFields int64  `json:"largest_fields"`
	// Buckets, if set, is a value for --buckets that would keep every hash under the limit.
	Buckets int `json:"buckets,omitempty"`
}

const largeFields = 1000

// Survey scans one database once, for rules that are not in force. Its memory
// does not grow with the number of keys.
func Survey(ctx context.Context, pool *control.Pool, rules ...*dualwrite.Mapping) ([]Report, error) {
	if len(rules) == 0 {
		return nil, nil
	}
	db := rules[0].DB
	servers, err := describe(ctx, pool, db)
	if err != nil {
		return nil, err
	}
	all := make([]*census, len(rules))
	for i, rule := range rules {
		all[i] = newCensus(rule, servers)
	}
	var tour walk.Tour
	err = tour.Run(ctx, pool, db, walk.Walk{Match: commonGlob(rules...)}, nil, func(ep *control.Epoch, shard int, page walk.Page) error {
		if ep.NumShards() != len(servers) {
			return walk.ErrChanged
		}
		for _, c := range all {
			if err := c.page(ctx, ep, shard, page.Names); err != nil {
				return err
			}
		}
		return nil
	})
	reports := make([]Report, len(all))
	for i, c := range all {
		if err == nil && c.rule.Adopt && c.report.Collisions.Count > 0 {
			c.hashes.each(func(name string, h *followed, _ float64) {
				err = cmp.Or(err, job.Inside(ctx, pool, func(ep *control.Epoch) error {
					if ep.NumShards() != len(servers) {
						return walk.ErrChanged
					}
					return c.readAdopted(ctx, ep, name, h)
				}))
			})
		}
		reports[i] = c.conclude()
	}
	return reports, err
}

func (c *census) conclude() Report {
	r := &c.report
	for name, keys := range c.fields {
		r.Fields = append(r.Fields, Field{keyspace.Text(name), keys})
	}
	slices.SortFunc(r.Fields, func(a, b Field) int { return cmp.Or(cmp.Compare(b.Keys, a.Keys), cmp.Compare(a.Name, b.Name)) })

	added, bytes := c.sumHashes()
	r.Servers = c.servers
	for i := range r.Servers {
		s, t := &r.Servers[i], c.shards[i]
		m, hashes := &s.model, int64(math.Round(added[i]))
		tables := m.table(s.keys, 0) + m.table(s.expires, 0)
		rest := s.Memory.Now - tables - t.leave.bytes + int64(bytes[i])

		keys, expires := s.keys-t.leave.keys+hashes, s.expires-t.leave.expiring
		mostKeys, mostExpires := max(s.keys, keys-hashes+t.arrive.keys), max(s.expires, expires+t.arrive.expiring)
		if !c.rule.NoDualWrite {
			mostKeys = max(mostKeys, keys+t.arrive.keys)
			s.Memory.Peak = rest + t.arrive.bytes + m.table(keys+t.arrive.keys, mostKeys) + m.table(expires+t.arrive.expiring, mostExpires)
		}
		s.Memory.End = rest + m.table(keys, mostKeys) + m.table(expires, mostExpires)
		s.Memory.Peak = max(s.Memory.Peak, s.Memory.Now, s.Memory.End)

		r.Memory = Memory{r.Memory.Now + s.Memory.Now, r.Memory.Peak + s.Memory.Peak, r.Memory.End + s.Memory.End}
		r.Strings += t.leave.bytes + m.table(s.keys, 0)*t.leave.keys/max(s.keys, 1)
	}
	r.Pays = r.Fold > 0 && (r.Memory.Now-r.Memory.End)*10 >= r.Strings
	r.advise()
	return *r
}

// sumHashes returns how many new hashes each shard would get, and the bytes
// that its hashes would grow by.
func (c *census) sumHashes() (added, bytes []float64) {
	added, bytes = make([]float64, len(c.servers)), make([]float64, len(c.servers))
	var count, longValue, manyFields, large float64
	e := &c.report.Encoding
	limit := 0 // on the largest hash's shard
	c.hashes.each(func(name string, h *followed, weight float64) {
		m, whole := &c.servers[h.shard].model, h.plus(h.before)
		count += weight
		if bytes[h.shard] += weight * float64(m.hash(&whole)); h.before.fields > 0 {
			bytes[h.shard] -= weight * float64(m.hash(&h.before))
		} else {
			added[h.shard] += weight
		}
		if whole.longest > m.maxValue {
			longValue += weight
		}
		if whole.fields > int64(m.maxEntries) {
			manyFields += weight
		}
		if whole.fields > largeFields {
			large += weight
		}
		if whole.fields > e.LargestFields {
			e.Largest, e.LargestFields, limit = keyspace.Text(name), whole.fields, m.maxEntries
		}
	})
	c.report.Hashes = int64(math.Round(count))
	e.LongValue, e.ManyFields, e.Large = int64(math.Round(longValue)), int64(math.Round(manyFields)), int64(math.Round(large))
	if e.ManyFields > 0 && limit >= 8 {
		e.Buckets = bucketsFor(e.LargestFields*int64(max(c.rule.Buckets, 1)), limit)
	}
	return added, bytes
}

// BucketsFor returns a value for --buckets that suits a hash of that many
// fields, on a server with the default limits.
func BucketsFor(fields int64) int { return bucketsFor(fields, 512) }

// bucketsFor leaves buckets room to double. A compact hash is searched from its
// start, so they are kept small even where the limit is high.
func bucketsFor(fields int64, limit int) int {
	each := int64(min(limit/2, 128))
	return int(min(ceilPow2((fields+each-1)/each), dualwrite.MaxBuckets))
}
