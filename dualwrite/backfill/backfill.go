// Package backfill folds the legacy keys that no client has written: first
// beside their strings, and at the finish in place of them.
//
// One scan is enough each time. From the start of the phase, every write
// through a proxy folds its own key. So a key that still needs folding has been
// there, untouched, since before the scan began, and SCAN returns all such keys.
// Each key is read and folded in one atomic step, so a page that has gone stale
// neither overwrites a newer write nor revives a deleted key.
package backfill

import (
	"context"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/internal/walk"
	"github.com/hashfold/hashfold/internal/job"
)

// The counts that the job reports.
const (
	Folded = "folded"
	// Stayed counts keys that a field cannot hold exactly.
	Stayed = "stayed"
	// Conflicts counts keys whose adopted field held another value. Both are kept.
	Conflicts = "conflicts"
)

var (
	// Most of what Lua's fold spends goes on asking about expiries. On a server
	// that has none, one HSET a key does the same, in half the time.
	fold = walk.NewScript(`
local keyspace = count >= 16 and try('INFO', 'keyspace')
local values = type(keyspace) == 'string' and not string.find(keyspace, 'expires=[1-9]') and strings() or {}
local drop = sub(policy, 1, 1) == 'f'

local function step(p, k, h, f, i)
  local v = values[i]
  if v and type(try('HSET', h, f, v)) == 'number' then
    if drop then call('DEL', k) end
    return
  end
  local r = fold(p, k, h, f)
  if r ~= 'folded' then return r end
end`)

	// foldCarefully serves when a field may be worth more than its string. An
	// adopted field is overruled only by an operator, who saves it first. After
	// cutover the field is what clients see, so a string that differs is stale.
	foldCarefully = walk.NewScript(`
local function step(p, k, h, f)
  local v = field(h, f)
  if v then
    local own = try('GET', k)
    if type(own) == 'string' and own ~= v then
      if option(1) == 'copying' then return 'conflict' end
      copy(p, k, h, f)
    end
  end
  local r = fold(p, k, h, f)
  if r ~= 'folded' then return r end
end`)
)

// Work returns the stage that folds a rule's keys, as its phase has them written.
func Work(args walk.Args) job.Work {
	var (
		lanes    walk.Lanes
		growing  walk.Headroom
		swapping = walk.Headroom{MayFree: true}
	)
	batch := func(ctx context.Context, b *job.Batch) error {
		rule, err := args.In(b.Epoch)
		if err != nil {
			return job.Fail(err)
		}
		finishing := rule.Phase == dualwrite.Finished
		switch {
		case finishing: // it only frees memory
		case rule.NoDualWrite:
			err = swapping.Check(ctx, b)
		default:
			err = growing.Check(ctx, b)
		}
		if err != nil {
			return err
		}
		script := fold
		if finishing || rule.Adopt {
			script = foldCarefully
		}
		return lanes.Batch(ctx, b, rule.Rule, walk.Walk{Match: rule.KeyGlob()}, func(page walk.Page, call *walk.Call) error {
			call.Force, call.Options = finishing || rule.NoDualWrite, []string{string(rule.Phase)}
			entries := walk.Entries(rule, page.Names)
			others, err := script.Run(ctx, call, entries)
			b.Count(Folded, int64(len(entries)-len(others)))
			for _, o := range others {
				switch o.Word {
				case "absent":
				case "conflict":
					b.Count(Conflicts, 1)
				default:
					b.Count(Stayed, 1)
				}
			}
			return err
		})
	}
	return job.Work{Lanes: job.InDatabase(args.DB), Batch: batch}
}
