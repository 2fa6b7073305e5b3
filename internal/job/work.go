package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/control"
)

// Work is what a stage does. Only Lanes is required, and Batch if there are any.
//
// An error from any function makes the job wait, show the error as its reason,
// and try again, unless it comes from [Fail].
type Work struct {
	// Moves marks the stage that moves keys. Every other stage waits while keys
	// move, and starts its lanes again if their placement has changed.
	Moves bool

	// Lanes lists what there is to walk. See [Everywhere] and [InDatabase].
	Lanes func(context.Context, *control.Epoch) ([]Lane, error)

	// Batch does a little work in one lane, and moves its cursor with
	// [Batch.Scan] or [Batch.Advance]. If it fails, the cursor stays and its
	// counts are dropped. Lanes of different shards run at the same time.
	Batch func(context.Context, *Batch) error

	// Finish runs outside any epoch when all lanes are done. It may change the
	// result, or return [ErrAgain] for another pass.
	Finish func(context.Context, *Result) error

	// End edits the record in the fenced change that ends the stage, and
	// returns the next stage, or nil. It must do no I/O, and runs more than once.
	End func(*control.Record, Result) (*Stage, error)
	// Options are those of End's change.
	Options []control.ChangeOption

	// Cancel edits the record in the change that cancels the job, and returns
	// a stage that undoes its work, or nil. Its error goes to the operator.
	// Without it, the job is simply dropped.
	Cancel func(*control.Record) (*Stage, error)

	// Tidy runs once End's change has committed, unless the proxy dies first.
	Tidy func(context.Context)
}

// ErrAgain is how [Work.Finish] starts the lanes again. Counts are kept.
var ErrAgain = errors.New("another pass is needed")

// Fail marks an error as final: the job is dropped, and reports it.
func Fail(err error) error { return failure{err} }

type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// Lane is one cursor's worth of work.
type Lane struct {
	Shard string `json:"shard"`
	DB    int    `json:"db"`
	// Total is about how many keys or fields the lane will see.
	Total int64 `json:"total"`
}

// MaxNotes is the number of notes that a job keeps.
const MaxNotes = 100

// Result is what a job's batches have reported, over all its stages. Work that
// was repeated after a takeover may be counted twice, or not at all.
type Result struct {
	Counts map[string]int64 `json:"counts,omitempty"`
	// Notes are the first MaxNotes distinct notes.
	Notes []string `json:"notes,omitempty"`
	// Passes is how often the current stage has walked all its lanes.
	Passes int `json:"passes,omitempty"`
}

// Batch is one turn in a lane. It belongs to the call that it is given to.
type Batch struct {
	// Epoch has been entered. Use only its clients, so that the work is fenced.
	Epoch *control.Epoch
	// Shard and DB are the lane's, and Client is Epoch.Client(Shard, DB).
	Shard, DB int
	Client    *redis.Client
	// Cursor is where the lane stands. It starts at 0.
	Cursor uint64
	// Size is how many keys to take on: SCAN's COUNT.
	Size int

	// Worked is what counts against the job's rate. Advance sets it to the number seen.
	Worked int
	// Held may be set to the longest time that one call held a server. Size
	// adapts to it, or else to the time of the whole batch.
	Held time.Duration

	seen     int
	advanced bool
	result   Result
}

// Scan returns the lane's next keys and advances its cursor. match and typ may
// be empty. Reserved keys are left out.
func (b *Batch) Scan(ctx context.Context, match, typ string) ([]string, error) {
	keys, next, err := b.Client.ScanType(ctx, b.Cursor, match, int64(b.Size), typ).Result()
	if err != nil {
		return nil, fmt.Errorf("scanning: %w", err)
	}
	seen := len(keys)
	if match != "" || typ != "" {
		seen = max(seen, b.Size) // the server looked at more than it returned
	}
	b.Advance(next, seen)
	b.Worked = len(keys)
	return withoutReserved(keys), nil
}

// Advance moves the cursor, past about seen keys. A cursor of 0 ends the lane.
func (b *Batch) Advance(cursor uint64, seen int) {
	b.Cursor, b.seen, b.Worked, b.advanced = cursor, seen, seen, true
}

// Count adds n to one of the job's counts.
func (b *Batch) Count(name string, n int64) { b.result.count(name, n) }

// Note keeps a line for the job's report. Quote keys with keyspace.Text.
func (b *Batch) Note(text string) { b.result.note(text) }
