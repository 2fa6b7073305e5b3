package rollback

import (
	"context"
	"strconv"
	"time"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/internal/walk"
	"github.com/hashfold/hashfold/dualwrite/pipe"
	"github.com/hashfold/hashfold/internal/control"
)

// Tour is how far an export has come. The zero value is the start.
type Tour = walk.Tour

// Part is a piece of a file for `redis-cli --pipe`.
type Part struct {
	// Commands holds a SET for each of Keys legacy keys, in RESP.
	Commands []byte `json:"commands"`
	Keys     int    `json:"keys"`
	Next     Tour   `json:"next"`
}

// A part ends with the page that takes it past either limit.
const (
	partSize = 1 << 20
	partTime = time.Second
)

// read returns the value and expiry that a client would see, for a key that has a field.
var read = walk.NewScript(`
local function step(p, k, h, f)
  local own, v = try('GET', k), field(h, f)
  if not v or type(own) == 'table' then return end
  local at = field_end(p, h, f)
  if own and sub(p, 2, 2) == 's' then v, at = own, key_expiry(p, k) end
  return 'set', {v, string.format('%.0f', at)}
end`)

// Export returns the next part of a file that sets the string of every field.
// It changes nothing. The file deletes no field, so it is as safe to load
// through a proxy as into a server.
func Export(ctx context.Context, pool *control.Pool, rule *dualwrite.Mapping, from Tour) (Part, error) {
	part := Part{Next: from}
	began := time.Now()
	enough := func() bool { return len(part.Commands) >= partSize || time.Since(began) > partTime }
	w := walk.Walk{Match: rule.HashGlob(), FieldsOf: rule}
	err := part.Next.Run(ctx, pool, rule.DB, w, enough, func(ep *control.Epoch, shard int, page walk.Page) error {
		values, err := read.Run(ctx, &walk.Call{Epoch: ep, Shard: shard, Rule: rule.Rule}, page.Fields)
		for _, v := range values {
			at, _ := strconv.ParseInt(v.Details[1], 10, 64)
			part.Commands = pipe.AppendSet(part.Commands, v.Key, []byte(v.Details[0]), at)
		}
		part.Keys += len(values)
		return err
	})
	return part, err
}
