package walk

import (
	"context"
	"fmt"
	"math"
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
	}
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
	b.Advance(cursor, page.Seen)
	b.Worked, b.Held = max(len(page.Names), len(page.Fields)), call.Held

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.shards == nil {
		l.shards = map[string]lane{}
	}
	l.shards[shard] = lane{cursor, at}
	return nil
}
