package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashfold/hashfold/internal/keyspace"
)

// State is a small map of text that all proxies share: cursors, leases and
// counters. Writing it changes no version, and works with memory full.
// An absent field and an empty one are the same.
//
// Each shard has a copy, and a read takes the newest. Updates are atomic as long
// as proxies agree on which shards are up; around a shard's failure two may both
// succeed, so no safety may rest on a lease.
type State struct{ pool *Pool }

// State returns the pool's shared state.
func (p *Pool) State() *State { return &State{p} }

// entry is a field as stored: "<count of writes>:<value>". A deleted field keeps
// its count, so that a lagging copy cannot bring it back.
type entry string

func (e entry) parts() (writes uint64, value string) {
	count, value, _ := strings.Cut(string(e), ":")
	writes, _ = strconv.ParseUint(count, 10, 64)
	return writes, value
}

func (e entry) value() string {
	_, value := e.parts()
	return value
}

func (e entry) newerThan(other entry) bool {
	mine, _ := e.parts()
	theirs, _ := other.parts()
	return mine > theirs
}

// Both scripts delete first, for the same reason as putScript.
const (
	swapScript = `
if (redis.call('HGET', KEYS[1], ARGV[1]) or '') ~= ARGV[2] then
	return 0
end
redis.call('HDEL', KEYS[1], ARGV[1])
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
return 1`
	copyScript = `
local function writes(entry) return tonumber(string.match(entry or '', '^%d+')) or 0 end
for i = 1, #ARGV, 2 do
	if writes(redis.call('HGET', KEYS[1], ARGV[i])) < writes(ARGV[i + 1]) then
		redis.call('HDEL', KEYS[1], ARGV[i])
		redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
	end
end
return 1`
)

// stateCopy is what one keeper holds of the fields that were asked for.
type stateCopy struct {
	keeper
	entries map[string]entry
}

// readState returns the copies of the keepers that answer, in order, and the
// newest entries among them. Without a field it reads all.
func readState(ctx context.Context, keepers []keeper, field ...string) ([]stateCopy, map[string]entry, error) {
	copies := make([]stateCopy, len(keepers))
	errs := each(keepers, func(i int, k keeper) error {
		args := []any{"HGETALL", keyspace.State}
		if len(field) > 0 {
			args = []any{"HMGET", keyspace.State, field[0]}
		}
		words, err := texts(k.call(ctx, keyspace.State, args...))
		if err != nil {
			return fmt.Errorf("%s: %w", k, err)
		}
		copies[i] = stateCopy{k, map[string]entry{}}
		for pair := range slices.Chunk(slices.Concat(field, words), 2) {
			copies[i].entries[pair[0]] = entry(pair[1])
		}
		return nil
	})
	if copies = slices.DeleteFunc(copies, func(c stateCopy) bool { return c.keeper == nil }); len(copies) == 0 {
		return nil, nil, errors.Join(errs...)
	}
	newest := map[string]entry{}
	for _, c := range copies {
		for name, e := range c.entries {
			if e.newerThan(newest[name]) {
				newest[name] = e
			}
		}
	}
	return copies, newest, nil
}

// copyState sends each copy the entries that it lacks.
func copyState(ctx context.Context, copies []stateCopy, newest map[string]entry) error {
	return all(copies, func(_ int, c stateCopy) error {
		var lacking []any
		for name, e := range newest {
			if e.newerThan(c.entries[name]) {
				lacking = append(lacking, name, string(e))
			}
		}
		if lacking == nil {
			return nil
		}
		return c.call(ctx, keyspace.State, append([]any{"EVAL", copyScript, 1, keyspace.State}, lacking...)...).Err()
	})
}

func repairState(ctx context.Context, keepers []keeper) error {
	if len(keepers) < 2 {
		return nil
	}
	copies, newest, err := readState(ctx, keepers)
	if err != nil {
		return err
	}
	return copyState(ctx, copies, newest)
}

// Get returns a field's value, or "".
func (s *State) Get(ctx context.Context, field string) (string, error) {
	_, newest, err := readState(ctx, s.pool.upKeepers(), field)
	return newest[field].value(), err
}

// List returns the fields whose names start with prefix, under their whole names.
func (s *State) List(ctx context.Context, prefix string) (map[string]string, error) {
	_, newest, err := readState(ctx, s.pool.upKeepers())
	values := map[string]string{}
	for name, e := range newest {
		if strings.HasPrefix(name, prefix) && e.value() != "" {
			values[name] = e.value()
		}
	}
	return values, err
}

// Update replaces a field's value with what edit makes of it, and returns that.
// edit runs again if another update gets in first.
func (s *State) Update(ctx context.Context, field string, edit func(old string) (string, error)) (string, error) {
	for {
		copies, newest, err := readState(ctx, s.pool.upKeepers(), field)
		if err != nil {
			return "", err
		}
		writes, old := newest[field].parts()
		value, err := edit(old)
		if err != nil || value == old {
			return old, err
		}
		// The first copy decides between rivals.
		first, next := copies[0], strconv.FormatUint(writes+1, 10)+":"+value
		swapped, err := first.call(ctx, keyspace.State,
			"EVAL", swapScript, 1, keyspace.State, field, string(first.entries[field]), next).Bool()
		if err != nil {
			return "", fmt.Errorf("%s: %w", first, err)
		}
		if swapped {
			_ = copyState(ctx, copies[1:], map[string]entry{field: entry(next)}) // tidy repairs any that miss it
			return value, nil
		}
	}
}

// Set stores a value.
func (s *State) Set(ctx context.Context, field, value string) error {
	_, err := s.Update(ctx, field, func(string) (string, error) { return value, nil })
	return err
}

// Delete removes fields.
func (s *State) Delete(ctx context.Context, fields ...string) error {
	for _, field := range fields {
		if err := s.Set(ctx, field, ""); err != nil {
			return err
		}
	}
	return nil
}

// Incr adds to a counter, and returns its new value.
func (s *State) Incr(ctx context.Context, field string, by int64) (n int64, err error) {
	_, err = s.Update(ctx, field, func(held string) (_ string, err error) {
		if n = 0; held != "" {
			n, err = strconv.ParseInt(held, 10, 64)
		}
		n += by
		return strconv.FormatInt(n, 10), err
	})
	return n, err
}
