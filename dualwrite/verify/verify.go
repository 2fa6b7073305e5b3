// Package verify compares legacy keys with their fields, and mends them.
//
// Both copies of a key are read in one atomic step, as clients write them, so
// traffic cannot cause a false alarm.
package verify

import (
	"context"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/internal/walk"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
)

// The counts that the job reports.
const (
	// Compared counts legacy keys that were found under their own names.
	Compared = "compared"
	// Differences counts what is wrong, and was not repaired.
	Differences = "differences"
	// Repaired counts missing copies that were made.
	Repaired = "repaired"
	// Unfolded counts keys that rightly have no field.
	Unfolded = "unfolded"
)

// Args are those of the job's stage.
type Args struct {
	walk.Args
	// Repair has missing copies made, which overrules no value. Copies that
	// differ are for [Overrule].
	Repair bool `json:"repair,omitempty"`
}

var explanations = map[string]string{
	"value":     "the string and the field have different values",
	"expiry":    "the string and the field expire at different times",
	"type":      "it is not a string, yet it has a field",
	"no-field":  "it has no field",
	"no-string": "it has a field but no string",
}

// difference compares two copies that both exist. A string may also have its
// hash's expiry, which older servers give only roughly.
const difference = `
local function difference(p, k, h, f, own, v)
  if type(own) == 'table' then return 'type' elseif own ~= v then return 'value' end
  local at = key_expiry(p, k)
  if at == field_expiry(p, h, f) then return end
  if at < 0 or call('PTTL', h) < 0 or math.abs(at - field_end(p, h, f)) > 1000 then return 'expiry' end
end
`

var (
	compareKey = walk.NewScript(difference + `
local function step(p, k, h, f)
  local own, v = try('GET', k), try('HGET', h, f)
  if not own then return 'absent' end
  if type(v) == 'string' then return difference(p, k, h, f, own, v) end
  if v or type(own) == 'table' or obstacle(p, k, h) then return 'unfolded' end
  if option(1) ~= 'repair' then return 'no-field' end
  fold(p, k, h, f)
  return 'repaired'
end`)

	// Pairs are compareKey's business, so that no difference counts twice.
	compareField = walk.NewScript(`
local function step(p, k, h, f)
  if call('EXISTS', k) == 1 or not field(h, f) then return end
  if option(1) ~= 'repair' then return 'no-string' end
  copy(p, k, h, f)
  return 'repaired'
end`)
)

// Work returns the stage that compares every key with its field, and every field with its key.
func Work(args Args) job.Work {
	var (
		lanes    walk.Lanes
		headroom walk.Headroom
	)
	batch := func(ctx context.Context, b *job.Batch) error {
		rule, err := args.In(b.Epoch)
		if err != nil {
			return job.Fail(err)
		}
		var options []string
		if args.Repair {
			if err := headroom.Check(ctx, b); err != nil {
				return err
			}
			options = []string{"repair"}
		}
		w := walk.Walk{Match: rule.KeyGlob()}
		if !rule.NoDualWrite && rule.Phase != dualwrite.Finished && !rule.Adopt { // otherwise a field need not have a string
			w = walk.Walk{FieldsOf: rule}
		}
		return lanes.Batch(ctx, b, rule.Rule, w, func(page walk.Page, call *walk.Call) error {
			call.Options = options
			entries := walk.Entries(rule, page.Names)
			ofKeys, err := compareKey.Run(ctx, call, entries)
			if err != nil {
				return err
			}
			ofFields, err := compareField.Run(ctx, call, page.Fields)
			b.Count(Compared, int64(len(entries)))
			for _, o := range append(ofKeys, ofFields...) {
				report(b, o)
			}
			return err
		})
	}
	return job.Work{Lanes: job.InDatabase(args.DB), Batch: batch}
}

func report(b *job.Batch, o walk.Outcome) {
	switch o.Word {
	case "absent":
		b.Count(Compared, -1)
	case "unfolded":
		b.Count(Unfolded, 1)
	case "repaired":
		b.Count(Repaired, 1)
	default:
		b.Count(Differences, 1)
		b.Note(keyspace.Text(o.Key) + ": " + explanations[o.Word])
	}
}
