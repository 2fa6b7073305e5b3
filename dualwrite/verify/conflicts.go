package verify

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/internal/walk"
	"github.com/hashfold/hashfold/dualwrite/pipe"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/move"
)

// Side is one of a key's two copies.
type Side string

// The sides, as --prefer names them.
const (
	String Side = "string"
	Hash   Side = "hash"
)

// Copy is a value, and its expiry in Unix milliseconds if it has one.
type Copy struct {
	Value     []byte `json:"value"`
	ExpiresAt int64  `json:"expires_at,omitempty"`
}

// Conflict is a key whose two copies disagree.
type Conflict struct {
	Key       []byte `json:"key"`
	Hash      []byte `json:"hash"`
	FieldName []byte `json:"field_name"`
	// String is nil if the key holds another type. Such a key is never overruled.
	String *Copy `json:"string"`
	Field  Copy  `json:"field"`
}

// Describe says in one line how the copies disagree.
func (c Conflict) Describe() string {
	switch key := keyspace.Text(c.Key); {
	case c.String == nil:
		return key + ": " + explanations["type"]
	case bytes.Equal(c.String.Value, c.Field.Value):
		return key + ": " + explanations["expiry"]
	default:
		return fmt.Sprintf("%s: the string is %s, the field is %s", key, keyspace.Text(c.String.Value), keyspace.Text(c.Field.Value))
	}
}

// AppendLoser appends the commands that would put back the copy that winner
// overrules, in the form that `redis-cli --pipe` takes.
func (c Conflict) AppendLoser(dst []byte, winner Side) []byte {
	if winner == Hash && c.String != nil {
		return pipe.AppendSet(dst, c.Key, c.String.Value, c.String.ExpiresAt)
	}
	return pipe.AppendHSet(dst, c.Hash, c.FieldName, c.Field.Value, c.Field.ExpiresAt)
}

// Tour is how far a search for conflicts has come. The zero value is the start.
type Tour = walk.Tour

// Found is a part of a rule's conflicts.
type Found struct {
	Conflicts []Conflict `json:"conflicts"`
	// Keys is how many keys were compared to find them.
	Keys int  `json:"keys"`
	Next Tour `json:"next"`
}

// A part ends with the page that takes it past any of these limits.
const (
	partConflicts = 1000
	partSize      = 1 << 20
	partTime      = time.Second
)

// readPair returns a key's type word, its string and expiry, and its field and
// expiry. Option 1 says which of them are on this shard. With both, it returns
// only a pair that differs.
var readPair = walk.NewScript(difference + `
local function step(p, k, h, f)
  local here = option(1)
  local own = here ~= 'hash' and try('GET', k)
  local v = here ~= 'string' and field(h, f)
  if not (own or v) or here == 'both' and not (own and v and difference(p, k, h, f, own, v)) then return end
  local plain = type(own) == 'string'
  return own and not plain and 'other' or 'string', {
    plain and own or '', string.format('%.0f', plain and key_expiry(p, k) or -1),
    v or '', string.format('%.0f', v and field_expiry(p, h, f) or -1)}
end`)

// FindConflicts returns the next part of a rule's conflicts, from at most about
// limit keys if that is not zero. The rule need not be in force.
func FindConflicts(ctx context.Context, pool *control.Pool, rule *dualwrite.Mapping, from Tour, limit int) (Found, error) {
	found, size, began := Found{Next: from}, 0, time.Now()
	enough := func() bool {
		return len(found.Conflicts) >= partConflicts || size >= partSize || time.Since(began) > partTime ||
			limit > 0 && found.Keys >= limit
	}
	w := walk.Walk{Match: rule.KeyGlob()}
	err := found.Next.Run(ctx, pool, rule.DB, w, enough, func(ep *control.Epoch, shard int, page walk.Page) error {
		byHashShard := map[int][]walk.Entry{}
		for _, e := range walk.Entries(rule, page.Names) {
			at := ep.Locate(rule.DB, e.Hash, nil)
			byHashShard[at] = append(byHashShard[at], e)
			found.Keys++
		}
		for hashShard, entries := range byHashShard {
			conflicts, err := places{ep, rule.Rule, shard, hashShard}.conflicts(ctx, entries)
			if err != nil {
				return err
			}
			for _, c := range conflicts {
				if size += len(c.Key) + len(c.Field.Value); c.String != nil {
					size += len(c.String.Value)
				}
			}
			found.Conflicts = append(found.Conflicts, conflicts...)
		}
		return nil
	})
	return found, err
}

// places are the shards of some keys and of their hashes. They differ only
// before the rule has started.
type places struct {
	ep        *control.Epoch
	rule      dualwrite.Rule
	key, hash int
}

func (p places) call(shard int, options ...string) *walk.Call {
	return &walk.Call{Epoch: p.ep, Shard: shard, Rule: p.rule, Options: options}
}

func (p places) conflicts(ctx context.Context, entries []walk.Entry) ([]Conflict, error) {
	var conflicts []Conflict
	if p.key == p.hash {
		pairs, err := readPair.Run(ctx, p.call(p.key, "both"), entries)
		for _, pair := range pairs {
			conflicts = append(conflicts, conflictOf(pair, pair))
		}
		return conflicts, err
	}
	fields, err := readPair.Run(ctx, p.call(p.hash, string(Hash)), entries)
	if err != nil {
		return nil, err
	}
	fieldOf := make(map[string]walk.Outcome, len(fields))
	entries = nil
	for _, f := range fields {
		fieldOf[string(f.Key)], entries = f, append(entries, f.Entry)
	}
	owns, err := readPair.Run(ctx, p.call(p.key, string(String)), entries)
	for _, own := range owns {
		c := conflictOf(own, fieldOf[string(own.Key)])
		if c.String == nil || !bytes.Equal(c.String.Value, c.Field.Value) || c.String.ExpiresAt != c.Field.ExpiresAt {
			conflicts = append(conflicts, c)
		}
	}
	return conflicts, err
}

func conflictOf(own, field walk.Outcome) Conflict {
	copyOf := func(details []string) Copy {
		at, _ := strconv.ParseInt(details[1], 10, 64)
		return Copy{[]byte(details[0]), max(at, 0)}
	}
	c := Conflict{Key: own.Key, Hash: own.Hash, FieldName: own.Field, Field: copyOf(field.Details[2:])}
	if own.Word == "string" {
		c.String = new(copyOf(own.Details))
	}
	return c
}

// overrule takes the winner, which copies are on this shard, the values that
// were seen, and the winner's expiry as it was seen.
var overrule = walk.NewScript(`
local function step(p, k, h, f)
  local winner, here, seen_own, seen_field, at = option(1), option(2), option(3), option(4), tonumber(option(5))
  if here ~= 'hash' then
    local own = try('GET', k)
    if winner == 'other' and type(own) ~= 'table' or winner ~= 'other' and own ~= seen_own then return 'changed' end
  end
  if here ~= 'string' and field(h, f) ~= seen_field then return 'changed' end

  if winner == 'hash' then
    put(k, seen_field, here == 'both' and field_expiry(p, h, f) or at)
  elseif here == 'both' then
    if fold(p, k, h, f, true) ~= 'folded' then call('HDEL', h, f) end
  elseif winner == 'string' and at == 0 then
    call('HSET', h, f, seen_own)
  else
    call('HDEL', h, f)
  end
end`)

// Overrule makes the losing copy of each conflict agree with the winner, and
// returns how many it mended. The caller must have saved the conflicts: a copy
// that has changed since it was seen is left alone.
func Overrule(ctx context.Context, pool *control.Pool, rule *dualwrite.Mapping, winner Side, conflicts []Conflict) (int, error) {
	mended := 0
	for _, c := range conflicts {
		entries := walk.Entries(rule, []string{string(c.Key)})
		if len(entries) == 0 {
			return mended, fmt.Errorf("%s is not a key of rule %s", keyspace.Text(c.Key), keyspace.Text(rule.Template))
		}
		err := job.Inside(ctx, pool, func(ep *control.Epoch) error {
			if err := move.Idle(ep.Record()); err != nil {
				return err
			}
			p := places{ep, rule.Rule, ep.Locate(rule.DB, c.Key, nil), ep.Locate(rule.DB, entries[0].Hash, nil)}
			changed, err := overrule.Run(ctx, p.overruling(c, winner), entries)
			if err == nil && len(changed) == 0 {
				mended++
			}
			return err
		})
		if err != nil {
			return mended, err
		}
	}
	return mended, nil
}

// overruling returns the call for the loser's shard.
func (p places) overruling(c Conflict, winner Side) *walk.Call {
	own := c.String
	if own == nil {
		winner, own = "other", &Copy{}
	}
	shard, here, at := p.hash, Hash, own.ExpiresAt
	if winner == Hash {
		shard, here, at = p.key, String, c.Field.ExpiresAt
	}
	if p.key == p.hash {
		here = "both"
	}
	return p.call(shard, string(winner), string(here), string(own.Value), string(c.Field.Value), strconv.FormatInt(at, 10))
}
