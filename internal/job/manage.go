package job

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/operator"
)

// keptResults is how many ended jobs are remembered.
const keptResults = 20

const seeList = "see `hashfold job list`"

// Start adds a job by a change of its own, and returns its id. If a job is
// already at an equal stage, Start returns that one's id instead.
func (r *Runner) Start(ctx context.Context, title string, rate int, first *Stage) (id int, err error) {
	if err := CheckRate(rate); err != nil {
		return 0, err
	}
	_, err = r.pool.Change(ctx, func(rec *control.Record) error {
		for _, j := range In(rec) {
			if j.Kind == first.kind && bytes.Equal(j.Args, first.args) {
				id = j.ID
				return control.ErrUnchanged
			}
		}
		id = Add(rec, title, rate, first)
		return nil
	})
	return id, err
}

// CheckRate refuses a rate that makes no sense.
func CheckRate(rate int) error {
	if rate < 0 {
		return operator.Refuse("a rate cannot be negative", "give keys per second, or 0 for no cap")
	}
	return nil
}

// Status describes a job that is unfinished, or among the last to have ended.
func (r *Runner) Status(ctx context.Context, id int) (Status, error) {
	// The record is read first: a job's result is stored before it leaves the record.
	rec := r.pool.Current().Record()
	fields := map[string]string{}
	for _, field := range []string{progressField(id), ordersField(id)} {
		var err error
		if fields[field], err = r.pool.State().Get(ctx, field); err != nil {
			return Status{}, err
		}
	}
	s, ok := describe(rec, fields, id)
	if !ok {
		return s, operator.Refuse(fmt.Sprintf("there is no job %d", id), seeList)
	}
	return s, nil
}

// List describes the unfinished jobs and the last to have ended, oldest first.
func (r *Runner) List(ctx context.Context) ([]Status, error) {
	rec := r.pool.Current().Record()
	fields, err := r.pool.State().List(ctx, "job:")
	if err != nil {
		return nil, err
	}
	ids := map[int]bool{}
	for _, j := range rec.Jobs {
		ids[j.ID] = true
	}
	for field := range fields {
		if id, err := strconv.Atoi(strings.TrimPrefix(field, progressPrefix)); err == nil {
			ids[id] = true
		}
	}
	list := []Status{}
	for _, id := range slices.Sorted(maps.Keys(ids)) {
		if s, ok := describe(rec, fields, id); ok {
			list = append(list, s)
		}
	}
	return list, nil
}

func describe(rec *control.Record, fields map[string]string, id int) (Status, bool) {
	p, o := decode[progress](fields[progressField(id)]), decode[orders](fields[ordersField(id)])
	j, listed := Find(rec, id)
	if listed {
		p = p.at(j)
	} else if p.Stage == 0 {
		return Status{}, false
	}
	s := Status{ID: id, Title: p.Title, Kind: p.Kind, Stage: p.Stage, Started: p.Started, Result: p.Result}
	s.Seen, s.Total = p.count()
	if i := slices.IndexFunc(p.Lanes, func(c cursor) bool { return !c.Done }); i >= 0 {
		s.Cursor = p.Lanes[i].At
	}
	// An id that rec has not reached belongs to a change that this proxy is about to see.
	if listed || uint64(id) >= rec.Version {
		s.Owner, s.Rate = p.Owner, o.rate(j)
		switch {
		case o.Paused:
			s.State = Paused
		case p.Reason != "":
			s.State, s.Reason = Waiting, p.Reason
		default:
			if s.State, s.Speed = Running, p.Speed; s.Speed > 0 {
				s.SecondsLeft = (s.Total - s.Seen + s.Speed - 1) / s.Speed
			}
		}
		return s, true
	}
	switch s.Ended = p.Updated; {
	case p.Failure != "":
		s.State, s.Reason = Failed, p.Failure
	case p.Last && !p.Cancelled:
		s.State = Done
	default:
		s.State = Cancelled
	}
	return s, true
}

// Wait returns a job's status once it has ended, in whatever way.
func (r *Runner) Wait(ctx context.Context, id int) (Status, error) {
	for {
		ep, err := r.pool.Enter(ctx, 0)
		if err != nil {
			return Status{}, err
		}
		ep.Leave(0)
		if _, listed := Find(ep.Record(), id); !listed {
			return r.Status(ctx, id)
		}
		select {
		case <-ep.Done():
		case <-ctx.Done():
			return Status{}, ctx.Err()
		}
	}
}

// Pause stops a job's batches, and waits a little for those under way.
func (r *Runner) Pause(ctx context.Context, id int) error {
	if err := r.order(ctx, id, func(o *orders) { o.Paused = true }); err != nil {
		return err
	}
	for start := time.Now(); time.Since(start) < r.options.Lease && clock.Sleep(ctx, beat/4); {
		text, err := r.pool.State().Get(ctx, progressField(id))
		if p := decode[progress](text); err != nil || p.Halted || p.Last {
			break
		}
	}
	return nil
}

// Resume ends a pause. If rate is not nil it becomes the job's cap, 0 being none.
func (r *Runner) Resume(ctx context.Context, id int, rate *int) error {
	if rate != nil {
		if err := CheckRate(*rate); err != nil {
			return err
		}
	}
	return r.order(ctx, id, func(o *orders) {
		if o.Paused = false; rate != nil {
			o.Rate = rate
		}
	})
}

func (r *Runner) order(ctx context.Context, id int, edit func(*orders)) error {
	if _, listed := Find(r.pool.Current().Record(), id); !listed {
		return notRunning(id)
	}
	return update(ctx, r.pool.State(), ordersField(id), func(o *orders) error {
		edit(o)
		return nil
	})
}

func notRunning(id int) error {
	return operator.Refuse(fmt.Sprintf("there is no unfinished job %d", id), seeList)
}

// Cancel drops a job, or starts the stage that undoes it. Cancelling again
// changes nothing but to end a pause.
func (r *Runner) Cancel(ctx context.Context, id int) error {
	var cancelled Job
	rec, err := r.pool.Change(ctx, func(rec *control.Record) error {
		j, listed := Find(rec, id)
		if !listed {
			return notRunning(id)
		}
		if j.Cancelled {
			return control.ErrUnchanged
		}
		work, err := r.workOf(j)
		var undo *Stage
		if err == nil && work.Cancel != nil {
			undo, err = work.Cancel(rec)
		}
		j.Cancelled = true
		cancelled = j
		advance(rec, j, undo)
		return err
	})
	if err != nil {
		return err
	}
	if _, undoing := Find(rec, id); undoing {
		return update(ctx, r.pool.State(), ordersField(id), func(o *orders) error {
			o.Paused = false
			return nil
		})
	}
	return update(ctx, r.pool.State(), progressField(id), func(p *progress) error {
		*p = p.at(cancelled)
		p.Cancelled, p.Updated = true, time.Now()
		return nil
	})
}

// forgetOld drops all but the latest results. What it misses goes the next time.
func (r *Runner) forgetOld(ctx context.Context) {
	list, _ := r.List(ctx)
	list = slices.DeleteFunc(list, func(s Status) bool { return !s.State.Ended() })
	slices.SortStableFunc(list, func(a, b Status) int { return a.Ended.Compare(b.Ended) })
	for _, s := range list[:max(len(list)-keptResults, 0)] {
		_ = r.pool.State().Delete(ctx, ordersField(s.ID), progressField(s.ID))
	}
}
