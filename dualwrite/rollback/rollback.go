// Package rollback turns a rule's fields back into strings: in place, or as a
// file of commands.
//
// One scan is enough. While a rule is being undone every write leaves its key
// under its own name. So a field that still lacks its string has been there,
// with its hash, since before the scan began, and SCAN and HSCAN return all such.
package rollback

import (
	"context"

	"github.com/hashfold/hashfold/dualwrite/internal/walk"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
)

// The counts that the job reports.
const (
	Restored = "restored"
	// Left counts fields that stay in their hash because they stand for no key,
	// or because a key of another type has their name.
	Left = "left"
)

// An adopted hash has users of its own, so it keeps its fields.
var unfold = walk.NewScript(`
local restore = option(1) == 'keep' and copy or unfold
local function step(p, k, h, f)
  local own, v = restore(p, k, h, f)
  if not v then return 'absent' elseif type(own) == 'table' then return 'type' end
end`)

// Work returns the stage that puts every field's value under its legacy name.
func Work(args walk.Args) job.Work {
	var lanes walk.Lanes
	headroom := walk.Headroom{MayFree: true}
	batch := func(ctx context.Context, b *job.Batch) error {
		rule, err := args.In(b.Epoch)
		if err != nil {
			return job.Fail(err)
		}
		if err := headroom.Check(ctx, b); err != nil {
			return err
		}
		w := walk.Walk{Match: rule.HashGlob(), FieldsOf: rule}
		return lanes.Batch(ctx, b, rule.Rule, w, func(page walk.Page, call *walk.Call) error {
			if call.Force = true; rule.Adopt {
				call.Options = []string{"keep"}
			}
			others, err := unfold.Run(ctx, call, page.Fields)
			b.Count(Restored, int64(len(page.Fields)-len(others)))
			if page.Foreign > 0 && !rule.Adopt {
				b.Count(Left, int64(page.Foreign))
			}
			for _, o := range others {
				if o.Word == "type" {
					b.Count(Left, 1)
					b.Note(keyspace.Text(o.Key) + " is not a string, so its field stays in " + keyspace.Text(o.Hash))
				}
			}
			return err
		})
	}
	return job.Work{Lanes: job.InDatabase(args.DB), Batch: batch}
}
