// Package reshard adds, removes and replaces the shards of a live pool.
//
// Each step can be asked for again, as after a crash: it then reports the job
// that is already under way, or that there is nothing left to do.
package reshard

import (
	"context"
	"fmt"
	"reflect"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/move"
	"github.com/hashfold/hashfold/internal/operator"
)

// Options are the parts of a proxy that resharding uses.
type Options struct {
	Pool   *control.Pool
	Jobs   *job.Runner
	Mover  *move.Mover
	Dialer *endpoint.Dialer
}

type service struct{ Options }

// Register adds the shard verbs to mux, and their kinds of job to the runner.
func Register(mux *operator.Mux, o Options) {
	s := service{o}
	job.Register(o.Jobs, addKind, s.addWork)
	job.Register(o.Jobs, replaceKind, s.replaceWork)
	operator.Handle(mux, "shard.list", s.list)
	operator.Handle(mux, "shard.locate", s.locate)
	operator.Handle(mux, "shard.add", s.add)
	operator.Handle(mux, "shard.remove", s.remove)
	operator.Handle(mux, "shard.replace", s.replace)
}

// Request asks to add, remove or replace a shard.
type Request struct {
	job.Scan
	Name string `json:"name"`
	Addr string `json:"addr,omitempty"`
	// Weight and Bound place an added shard.
	Weight int     `json:"weight,omitempty"`
	Bound  []int64 `json:"bound,omitempty"`
	// Pins are tagged prefixes whose keys must move as one.
	Pins   []string `json:"pins,omitempty"`
	Rate   int      `json:"rate,omitempty"`
	DryRun bool     `json:"dry_run,omitempty"`
}

// Response says what was started, or would be.
type Response struct {
	// Job is 0 if there is nothing to wait for.
	Job int `json:"job,omitempty"`
	// Survey comes with a dry run that would move keys.
	Survey *move.Survey `json:"survey,omitempty"`
	Notes  []string     `json:"notes,omitempty"`
}

func note(format string, args ...any) Response {
	return Response{Notes: []string{fmt.Sprintf(format, args...)}}
}

// begin returns the record that a request starts from, and the job that is
// already carrying the request out, if there is one.
func (s service) begin(ctx context.Context, q Request, title string) (rec *control.Record, underWay Response, err error) {
	if err := job.CheckRate(q.Rate); err != nil {
		return nil, underWay, err
	}
	err = job.Inside(ctx, s.Pool, func(ep *control.Epoch) error {
		if rec = ep.Record(); ep.Cluster() {
			return operator.Refuse("a Redis Cluster places its own keys", "change its shards with `redis-cli --cluster`; hashfold follows")
		}
		return nil
	})
	if err != nil {
		return nil, underWay, err
	}
	// Any other fault is for the checks that follow, since a shard may be gone.
	if missing, _ := s.Pool.MissingRights(ctx); len(missing) > 0 {
		return nil, underWay, &control.RightsError{Missing: missing}
	}
	for _, j := range job.In(rec) {
		if j.Title == title && !j.Cancelled {
			if underWay = note("Job %d is already doing this.", j.ID); !q.DryRun {
				underWay.Job = j.ID
			}
		}
	}
	return rec, underWay, nil
}

// check vets a move, in a scan that the request's sender can follow.
func (s service) check(ctx context.Context, q Request, next control.Layout, joining map[string]*redis.Client) (move.Survey, error) {
	ctx, done := s.Jobs.Meter(ctx, q.Scan, 0)
	defer done()
	return s.Mover.CheckPlan(ctx, move.Plan{Next: next, Joining: joining, Count: q.DryRun})
}

// startMove begins a move that was checked against the record checked.
func (s service) startMove(ctx context.Context, checked *control.Record, next control.Layout, title string, rate int,
	stage *job.Stage, joining ...control.Shard,
) (r Response, err error) {
	_, err = s.Pool.Change(ctx, func(rec *control.Record) error {
		if err := move.Idle(rec); err != nil {
			return err
		}
		if !reflect.DeepEqual(rec.Layout, checked.Clone().Layout) {
			return operator.Refuse("the pool changed while this was being checked", "run the command again")
		}
		rec.Shards = append(rec.Shards, joining...)
		r.Job = job.Add(rec, title, rate, stage)
		return move.Begin(rec, next)
	})
	return r, err
}

func noSuchShard(name string) error {
	return operator.Refuse("there is no shard named "+keyspace.Text(name), "see `hashfold shard list`")
}
