// Package sweep deletes the expired fields of one big hash, a small page at a time.
//
// A field is deleted only if it still holds the value that was judged, so a
// session that is renewed in the meantime lives on.
package sweep

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/internal/walk"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/move"
	"github.com/hashfold/hashfold/internal/operator"
)

// Kind is the job's only stage, and Verb the operator command that starts it.
const (
	Kind = "sweep"
	Verb = "sweep"
)

// The counts that the job reports.
const (
	// Rounds counts calls of HSCAN.
	Rounds = "rounds"
	// Found counts expired fields. HSCAN may repeat some while the hash shrinks.
	Found   = "found"
	Deleted = "deleted"
	// Unjudged counts values that hold no usable time. They are kept.
	Unjudged = "unjudged"
	// Left is the size of the hash at the end.
	Left = "left"
)

// Request says what to sweep.
type Request struct {
	Key []byte `json:"key"`
	DB  int    `json:"db,omitempty"`
	// Match is a glob for the fields to judge. Empty means all.
	Match []byte `json:"match,omitempty"`
	// ExpiredBy names the member of each JSON value that holds its expiry.
	ExpiredBy string `json:"expired_by"`
	// Execute deletes. Without it, fields are only counted.
	Execute bool `json:"execute,omitempty"`
	Rate    int  `json:"rate,omitempty"`
}

// Response names the job.
type Response struct {
	Job int `json:"job"`
}

// Sweeper starts sweeps.
type Sweeper struct {
	pool *control.Pool
	jobs *job.Runner
}

// New returns a Sweeper, and gives the runner its handler for [Kind].
func New(pool *control.Pool, jobs *job.Runner) *Sweeper {
	s := &Sweeper{pool, jobs}
	job.Register(jobs, Kind, s.work)
	return s
}

// Start checks a request and starts its job.
func (s *Sweeper) Start(ctx context.Context, r Request) (Response, error) {
	if err := job.Inside(ctx, s.pool, func(ep *control.Epoch) error { return r.check(ctx, ep) }); err != nil {
		return Response{}, err
	}
	rate := r.Rate
	r.Rate = 0 // so that the same sweep is recognised at any rate
	id, err := s.jobs.Start(ctx, "sweep "+keyspace.Text(r.Key), rate, job.NewStage(Kind, r))
	return Response{id}, err
}

func (r Request) check(ctx context.Context, ep *control.Epoch) error {
	key := keyspace.Text(r.Key)
	switch {
	case r.ExpiredBy == "":
		return operator.Refuse("nothing says when a field has expired", "give --expired-by with the name of a JSON field")
	case keyspace.Reserved(r.Key):
		return operator.Refuse(key+" belongs to hashfold", "name one of your own hashes")
	}
	if err := cmp.Or(operator.CheckDatabase(r.DB, ep.Databases()), move.Idle(ep.Record())); err != nil {
		return err
	}
	switch typ, err := r.client(ep).Type(ctx, string(r.Key)).Result(); {
	case err != nil:
		return err
	case typ == "none":
		return operator.Refuse("there is no key "+key, "check its name, and --db")
	case typ != "hash":
		return operator.Refuse(key+" is a "+typ+", not a hash", "name a hash")
	}
	return nil
}

func (r Request) client(ep *control.Epoch) *redis.Client {
	return ep.Client(ep.Locate(r.DB, r.Key, nil), r.DB)
}

func (s *Sweeper) work(r Request) job.Work {
	return job.Work{
		Lanes: func(ctx context.Context, ep *control.Epoch) ([]job.Lane, error) {
			size, err := r.size(ctx, ep)
			return []job.Lane{{Shard: ep.Shard(ep.Locate(r.DB, r.Key, nil)).Name, DB: r.DB, Total: size}}, err
		},
		Batch: r.batch,
		Finish: func(ctx context.Context, result *job.Result) error {
			return job.Inside(ctx, s.pool, func(ep *control.Epoch) error {
				size, err := r.size(ctx, ep)
				if result.Counts == nil {
					result.Counts = map[string]int64{}
				}
				result.Counts[Left] = size
				return err
			})
		},
	}
}

func (r Request) size(ctx context.Context, ep *control.Epoch) (int64, error) {
	size, err := r.client(ep).HLen(ctx, string(r.Key)).Result()
	return size, r.fault(err)
}

func (r Request) fault(err error) error {
	if walk.WrongType(err) {
		return job.Fail(fmt.Errorf("%s is no longer a hash", keyspace.Text(r.Key)))
	}
	return err
}

// remove takes the hash, then for each field its name, the value that was
// judged, and its legacy key or "". That key may be a second copy, which goes
// with the field, or hold a newer value, which saves it.
var remove = redis.NewScript(`
local deleted = 0
for i = 1, #ARGV, 3 do
  local f, v, k = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  local own = k ~= '' and redis.pcall('GET', k)
  if redis.call('HGET', KEYS[1], f) == v and (not own or own == v) then
    deleted = deleted + redis.call('HDEL', KEYS[1], f)
    if own then redis.call('DEL', k) end
  end
end
return deleted`)

func (r Request) batch(ctx context.Context, b *job.Batch) error {
	start := time.Now()
	pairs, next, err := b.Client.HScan(ctx, string(r.Key), b.Cursor, string(r.Match), int64(b.Size)).Result()
	if err != nil {
		return r.fault(err)
	}
	b.Held = time.Since(start)
	seen := len(pairs) / 2
	if len(r.Match) > 0 && next != 0 {
		seen = max(seen, b.Size)
	}
	b.Advance(next, seen)
	b.Count(Rounds, 1)

	var doomed []any
	for pair := range slices.Chunk(pairs, 2) {
		switch judge(pair[1], r.ExpiredBy, start) {
		case expired:
			b.Count(Found, 1)
			doomed = append(doomed, pair[0], pair[1], r.legacyKey(b.Epoch.Rules(), pair[0]))
		case unjudged:
			b.Count(Unjudged, 1)
		}
	}
	if !r.Execute {
		return nil
	}
	// A compact hash comes whole, whatever COUNT says.
	for chunk := range slices.Chunk(doomed, 3*b.Size) {
		start = time.Now()
		deleted, err := remove.Run(ctx, b.Client, []string{string(r.Key)}, chunk...).Int64()
		if err != nil {
			return r.fault(err)
		}
		b.Held = max(b.Held, time.Since(start))
		b.Count(Deleted, deleted)
	}
	return nil
}

// legacyKey returns the key that a rule makes of a field, if any.
func (r Request) legacyKey(rules *dualwrite.Rules, field string) []byte {
	for _, rule := range rules.All() {
		if key, ok := rule.Join(r.Key, []byte(field)); ok && rule.DB == r.DB {
			return key
		}
	}
	return []byte{}
}
