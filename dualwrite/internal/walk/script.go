package walk

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/router"
)

// KEYS holds a name that never exists, the entries' keys, then their hashes.
// ARGV holds their fields, the policy, whether to force writes, and options.
const (
	prologue = `
local count = (#KEYS - 1) / 2
local policy = ARGV[count + 1]
local function option(i) return ARGV[count + 2 + i] end

local function strings() return call('MGET', unpack(KEYS, 2, count + 1)) end
`
	epilogue = `
local KEYS, ARGV, out = KEYS, ARGV, {}
if ARGV[count + 2] == '1' then call('DEL', KEYS[1]) end
for i = 1, count do
  local word, details = step(policy, KEYS[1 + i], KEYS[1 + count + i], ARGV[i], i)
  if word then out[#out + 1] = {i, word, unpack(details or {})} end
end
return out`
)

// Script does one atomic step for each of a page's entries.
type Script struct{ lua *redis.Script }

// NewScript takes Lua that defines step(p, k, h, f, i) for the i-th of count
// entries. A step returns nothing in the usual case. Otherwise it returns a
// word, and perhaps a list of strings. Beside [dualwrite.Library], it may use:
//
//	policy     p
//	option(i)  one of [Call.Options]
//	strings()  every entry's string, or false
func NewScript(step string) Script {
	return Script{redis.NewScript(dualwrite.Library + prologue + step + epilogue)}
}

// Outcome is what a step returned for an entry.
type Outcome struct {
	Entry
	Word    string
	Details []string
}

// Call says where and how to run a script.
type Call struct {
	Epoch *control.Epoch
	Shard int
	Rule  dualwrite.Rule
	// Size is the most entries that one atomic step takes. Zero means 100.
	Size int
	// Force lets the script write though memory is full.
	Force   bool
	Options []string

	// Held is the longest time that the server was kept by any Run so far.
	Held time.Duration
}

// Run runs the script on entries, which must all belong to the call's shard.
func (s Script) Run(ctx context.Context, c *Call, entries []Entry) ([]Outcome, error) {
	size := c.Size
	if size <= 0 {
		size = 100
	}
	size = min(size, 4000) // Lua unpacks 8,000 values at most
	// SCAN gives a few keys more than it is asked for, which are not worth a call of their own.
	calls := max(1, (len(entries)+size/2)/size)
	var outcomes []Outcome
	for chunk := range slices.Chunk(entries, len(entries)/calls+1) {
		groups := [][]Entry{chunk}
		if c.Epoch.Cluster() {
			groups = bySlot(chunk)
		}
		replies, err := s.send(ctx, c, groups)
		if redis.HasErrorPrefix(err, "NOSCRIPT") {
			if err = s.lua.Load(ctx, c.client()).Err(); err == nil {
				replies, err = s.send(ctx, c, groups) // every step may be repeated
			}
		}
		if err != nil {
			return nil, fmt.Errorf("shard %s: %w", c.Epoch.Shard(c.Shard).Name, err)
		}
		for i, reply := range replies {
			outcomes = appendOutcomes(outcomes, groups[i], reply)
		}
	}
	return outcomes, nil
}

func (c *Call) client() *redis.Client { return c.Epoch.Client(c.Shard, c.Rule.DB) }

func (s Script) send(ctx context.Context, c *Call, groups [][]Entry) ([]redis.Cmder, error) {
	policy := c.Rule.Policy(c.Epoch.Server(c.Shard))
	pipe := c.client().Pipeline()
	for _, group := range groups {
		spare := keyspace.Prefix + ":none"
		if c.Epoch.Cluster() {
			spare += "{" + string(router.Tag(group[0].Hash)) + "}"
		}
		args := append(make([]any, 0, 3*len(group)+6+len(c.Options)), "evalsha", s.lua.Hash(), 1+2*len(group), spare)
		for _, e := range group {
			args = append(args, e.Key)
		}
		for _, e := range group {
			args = append(args, e.Hash)
		}
		for _, e := range group {
			args = append(args, e.Field)
		}
		args = append(args, policy, c.Force)
		for _, option := range c.Options {
			args = append(args, option)
		}
		pipe.Do(ctx, args...)
	}
	start := time.Now()
	replies, err := pipe.Exec(ctx)
	c.Held = max(c.Held, time.Since(start))
	return replies, err
}

// bySlot groups entries as a cluster's scripts need. It leaves out a key whose
// id spoils its tag, since no step can reach both that key and its hash.
func bySlot(entries []Entry) [][]Entry {
	var groups [][]Entry
	index := map[int]int{}
	for _, e := range entries {
		slot := router.Slot(e.Hash)
		if slot != router.Slot(e.Key) {
			continue
		}
		if _, ok := index[slot]; !ok {
			index[slot], groups = len(groups), append(groups, nil)
		}
		groups[index[slot]] = append(groups[index[slot]], e)
	}
	return groups
}

func appendOutcomes(outcomes []Outcome, entries []Entry, reply redis.Cmder) []Outcome {
	rows, _ := reply.(*redis.Cmd).Val().([]any)
	for _, row := range rows {
		parts := row.([]any)
		o := Outcome{Entry: entries[parts[0].(int64)-1], Word: parts[1].(string)}
		for _, detail := range parts[2:] {
			o.Details = append(o.Details, fmt.Sprint(detail))
		}
		outcomes = append(outcomes, o)
	}
	return outcomes
}
