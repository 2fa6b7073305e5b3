package walk

import (
	"context"
	"fmt"
	"math"
	"math/bits"
	"sync"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
)

// Args name the rule that a stage works on.
type Args struct {
	Template string `json:"template"`
	DB       int    `json:"db,omitempty"`
}

// ArgsFor returns the arguments that name a rule.
func ArgsFor(r dualwrite.Rule) Args { return Args{r.Template, r.DB} }

// Names reports whether a names r.
func (a Args) Names(r dualwrite.Rule) bool { return a == ArgsFor(r) }

// In returns the rule as it stands in an epoch. Work takes its phase from
// there, so that it always treats keys as the sessions of that epoch do.
func (a Args) In(ep *control.Epoch) (*dualwrite.Mapping, error) {
	for _, m := range ep.Rules().All() {
		if a.Names(m.Rule) {
			return m, nil
		}
	}
	return nil, fmt.Errorf("rule %s is no longer in force", keyspace.Text(a.Template))
}

// firstPage stands for a cursor of 0 that is not yet done with, since 0 ends a lane.
const firstPage = math.MaxUint64

// Lanes drives walks from a job's batches. A lane's cursor passes a page only
// once all of that page's hashes are read, so another proxy can resume from it.
// The zero value is ready, and safe for concurrent use.
type Lanes struct {
	mu     sync.Mutex
	shards map[string]lane
}

type lane struct {
	cursor uint64 // the job's, when at was reached
	at     Position
	keys   int64 // the database's size when this proxy took up the lane
}

// passed is how many of a database's keys lie before a cursor. SCAN walks its
// table in the order of the cursor's reversed bits, so unlike a count of the
// keys returned, this is not thrown by the keys that a job adds.
func (l lane) passed(cursor uint64) int {
	return int(float64(bits.Reverse64(cursor)) / (1 << 64) * float64(l.keys))
}

// Batch gives visit the next page of b's lane, and a call for scripts on it.
func (l *Lanes) Batch(ctx context.Context, b *job.Batch, rule dualwrite.Rule, w Walk, visit func(Page, *Call) error) error {
	shard := b.Epoch.Shard(b.Shard).Name
	l.mu.Lock()
	last := l.shards[shard]
	l.mu.Unlock()
	at := last.at
	if last.cursor != b.Cursor || b.Cursor == 0 {
		at = Position{Cursor: b.Cursor, Width: at.Width}
		if b.Cursor == firstPage {
			at.Cursor = 0
		}
		var err error
		if last.keys, err = b.Client.DBSize(ctx).Result(); err != nil {
			return err
		}
	}
	from := at
	page, at, err := w.Step(ctx, b.Client, at, b.Size)
	if err != nil {
		return err
	}
	call := Call{Epoch: b.Epoch, Shard: b.Shard, Rule: rule, Size: b.Size, Held: page.Held}
	if err := visit(page, &call); err != nil {
		return err
	}
	cursor := at.Cursor
	if len(at.Open) > 0 {
		if cursor = b.Cursor; cursor == 0 {
			cursor = firstPage
		}
	}
	switch {
	case b.Epoch.Cluster() || len(from.Open) > 0: // a cluster's cursors also hold a slot
	case at.Cursor == 0:
		page.Seen = int(last.keys) - last.passed(from.Cursor)
	default:
		page.Seen = max(last.passed(at.Cursor)-last.passed(from.Cursor), 0)
	}
	b.Advance(cursor, page.Seen)
	b.Worked, b.Held = max(len(page.Names), len(page.Fields)), call.Held

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.shards == nil {
		l.shards = map[string]lane{}
	}
	l.shards[shard] = lane{cursor, at, last.keys}
	return nil
}
