package plan

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/internal/walk"
	"github.com/hashfold/hashfold/internal/control"
)

const (
	// headSize is as much of a value as is read: enough to tell a number, and to size most.
	headSize = 128
	// mostFields bounds the list of field names, which ids can make endless.
	mostFields = 64
)

// A census gathers what a scan shows about one rule. It belongs to one goroutine.
type census struct {
	rule    *dualwrite.Mapping
	servers []Server
	report  Report
	fields  map[string]int64
	hashes  *hashes
	shards  []tally
}

// A tally is what folding does to one shard's strings.
type tally struct {
	// leave counts the strings that are here now, and arrive those that are here
	// after the move, of those that fold.
	leave, arrive weight
}

type weight struct{ keys, expiring, bytes int64 }

func (w *weight) add(bytes int, expires bool) {
	w.keys++
	w.bytes += int64(bytes)
	if expires {
		w.expiring++
	}
}

func newCensus(rule *dualwrite.Mapping, servers []Server) *census {
	return &census{
		rule: rule, servers: slices.Clone(servers), fields: map[string]int64{}, hashes: newHashes(), shards: make([]tally, len(servers)),
		report: Report{Rule: rule.Rule, Types: map[string]int64{}},
	}
}

// A probe is what is known of one legacy key.
type probe struct {
	walk.Entry
	typ     string
	value   text
	expires bool
	target  int // the hash's shard
	// blocked says that the hash's name is held by another type, or expires.
	blocked bool
	// present says that an adopted hash has the field already.
	present bool
}

func (c *census) page(ctx context.Context, ep *control.Epoch, shard int, names []string) error {
	entries := c.report.count(ep, c.rule, shard, names)
	if err := c.report.countUnadoptable(ctx, ep.Client(shard, c.rule.DB), c.rule, names); err != nil {
		return fmt.Errorf("shard %s: %w", ep.Shard(shard).Name, err)
	}
	probes := make([]probe, len(entries))
	for i, e := range entries {
		probes[i] = probe{Entry: e, target: ep.Locate(c.rule.DB, e.Hash, nil)}
	}
	if err := probeKeys(ctx, ep.Client(shard, c.rule.DB), probes); err != nil {
		return fmt.Errorf("shard %s: %w", ep.Shard(shard).Name, err)
	}
	if c.rule.Adopt {
		if err := probeHashes(ctx, ep, c.rule.DB, probes); err != nil {
			return err
		}
	}
	for i := range probes {
		c.add(shard, &probes[i])
	}
	return nil
}

// probeKeys uses plain commands, which need no right to run scripts and suit a cluster.
func probeKeys(ctx context.Context, c *redis.Client, probes []probe) error {
	pipe := c.Pipeline()
	heads, ttls := make([]*redis.StringCmd, len(probes)), make([]*redis.Cmd, len(probes))
	for i, p := range probes {
		heads[i], ttls[i] = pipe.GetRange(ctx, string(p.Key), 0, headSize-1), pipe.Do(ctx, "pttl", p.Key)
	}
	if err := run(ctx, pipe); err != nil {
		return err
	}
	types, sizes := map[int]*redis.StatusCmd{}, map[int]*redis.IntCmd{}
	for i := range probes {
		p, head := &probes[i], heads[i].Val()
		ttl, _ := ttls[i].Int64()
		p.typ, p.value, p.expires = "string", textOf(head, len(head)), ttl >= 0
		switch {
		case ttl == -2:
			p.typ = "none"
		case heads[i].Err() != nil:
			types[i] = pipe.Type(ctx, string(p.Key))
		case len(head) == headSize:
			sizes[i] = pipe.StrLen(ctx, string(p.Key))
		}
	}
	err := run(ctx, pipe)
	for i, typ := range types {
		probes[i].typ = typ.Val()
	}
	for i, size := range sizes {
		probes[i].value.size = int(size.Val())
	}
	return err
}

func probeHashes(ctx context.Context, ep *control.Epoch, db int, probes []probe) error {
	pipes := map[int]redis.Pipeliner{}
	has, ttls := make([]*redis.BoolCmd, len(probes)), make([]*redis.Cmd, len(probes))
	for i, p := range probes {
		if pipes[p.target] == nil {
			pipes[p.target] = ep.Client(p.target, db).Pipeline()
		}
		has[i], ttls[i] = pipes[p.target].HExists(ctx, string(p.Hash), string(p.Field)), pipes[p.target].Do(ctx, "pttl", p.Hash)
	}
	for pipe := range maps.Values(pipes) {
		if err := run(ctx, pipe); err != nil {
			return err
		}
	}
	for i := range probes {
		ttl, _ := ttls[i].Int64()
		probes[i].present, probes[i].blocked = has[i].Val(), has[i].Err() != nil || ttl >= 0
	}
	return nil
}

// run sends a pipeline, in which only WRONGTYPE is no failure.
func run(ctx context.Context, pipe redis.Pipeliner) error {
	cmds, err := pipe.Exec(ctx)
	if err != nil && !walk.WrongType(err) {
		return err
	}
	for _, cmd := range cmds {
		if err := cmd.Err(); err != nil && !walk.WrongType(err) {
			return err
		}
	}
	return nil
}

func (c *census) add(shard int, p *probe) {
	if p.typ == "none" {
		return
	}
	r, target := &c.report, &c.servers[p.target]
	r.Types[p.typ]++
	switch {
	case p.typ != "string":
		r.Stay.Type++
		return
	case p.expires && !target.FoldsExpiry:
		r.Stay.Expiry++
		return
	case p.blocked:
		r.Stay.Hash++
		return
	}
	r.Fold++
	if _, known := c.fields[string(p.Field)]; known || len(c.fields) < mostFields {
		c.fields[string(p.Field)]++
	} else {
		r.MoreFields = true
	}
	c.shards[shard].leave.add(c.servers[shard].model.stringKey(len(p.Key), p.value, p.expires), p.expires)
	c.shards[p.target].arrive.add(target.model.stringKey(len(p.Key), p.value, p.expires), p.expires)
	if p.present {
		return
	}
	r.Encoding.LongestValue = max(r.Encoding.LongestValue, p.value.size, len(p.Field))
	if s := c.hashes.meet(p.Hash, p.target); s != nil {
		target.model.add(s, textOf(string(p.Field), len(p.Field)), p.value, p.expires)
	}
}

// readAdopted learns what the followed hashes hold already, from a page of each.
func (c *census) readAdopted(ctx context.Context, ep *control.Epoch, name string, h *followed) error {
	pipe := ep.Client(h.shard, c.rule.DB).Pipeline()
	size, page := pipe.HLen(ctx, name), pipe.HScan(ctx, name, 0, "", 100)
	if err := run(ctx, pipe); err != nil {
		return err
	}
	pairs, _ := page.Val()
	before := shape{name: len(name)}
	for pair := range slices.Chunk(pairs, 2) {
		c.servers[h.shard].model.add(&before, textOf(pair[0], len(pair[0])), textOf(pair[1], len(pair[1])), false)
	}
	h.before = before.scaled(size.Val())
	return nil
}
