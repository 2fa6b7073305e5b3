package plan

import (
	"fmt"

	"github.com/dustin/go-humanize"
)

// mostCompactValue is the longest value for which a compact hash is still quick to change.
const mostCompactValue = 1024

func (r *Report) advise() {
	say := func(format string, args ...any) { r.Advice = append(r.Advice, fmt.Sprintf(format, args...)) }
	size := func(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
	switch {
	case r.Keys == 0:
		say("No key matches this rule. Check its spelling and --db; `hashfold migrate discover` lists the shapes that exist.")
	case r.Fold == 0:
		say("Folding would not pay: none of the keys can become a field.")
	case !r.Pays && r.Memory.End >= r.Memory.Now:
		say("Folding would not pay: it would take %s more than now.", size(r.Memory.End-r.Memory.Now))
	case !r.Pays:
		say("Folding would not pay: it would save %s of the %s that these keys take.", size(r.Memory.Now-r.Memory.End), size(r.Strings))
	}

	e, first := r.Encoding, r.Servers[0]
	setting := "hash-max-" + first.encoding
	if e.LongValue > 0 {
		fix := "leave the long fields out with --except"
		if e.LongestValue <= mostCompactValue {
			fix = fmt.Sprintf("set %s-value to %d on every shard, or %s", setting, ceilPow2(int64(e.LongestValue)), fix)
		}
		say("%s hashes would lose the compact encoding to values over %d bytes (the longest has %d): %s.",
			humanize.Comma(e.LongValue), first.model.maxValue, e.LongestValue, fix)
	}
	if e.ManyFields > 0 {
		fix := fmt.Sprintf("give --buckets %d", e.Buckets)
		raise := fmt.Sprintf("set %s-entries to %d on every shard", setting, ceilPow2(e.LargestFields))
		if e.Buckets == 0 {
			fix = raise
		} else if e.LargestFields <= largeFields {
			fix += ", or " + raise
		}
		say("%s hashes would lose the compact encoding by having over %d fields: %s.", humanize.Comma(e.ManyFields), first.model.maxEntries, fix)
	}
	if e.Large > 0 {
		say("%s hashes would have over 1,000 fields (%s about %s). HGETALL or DEL on one holds up its shard.",
			humanize.Comma(e.Large), e.Largest, humanize.Comma(e.LargestFields))
	}
	for _, s := range r.Servers {
		if s.MaxMemory > 0 && s.Memory.Peak > s.Memory.Now && s.Memory.Peak > s.MaxMemory-s.MaxMemory/20 {
			fix := "raise maxmemory"
			if !r.Rule.NoDualWrite && s.Memory.End < s.Memory.Now {
				fix += ", or give --no-dual-write"
			}
			say("Shard %s would need %s at the peak, and its limit is %s, so the backfill would pause or keys be evicted: %s.",
				s.Shard, size(s.Memory.Peak), size(s.MaxMemory), fix)
		}
	}
}
