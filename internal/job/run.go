package job

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/control"
)

// Why a run stops what it is doing.
var (
	errOver   = errors.New("the stage is over")
	errReplan = errors.New("keys have changed shard")
	errMoving = errors.New("keys are moving")
)

// run is one proxy's turn at one stage.
type run struct {
	*Runner
	job      Job
	work     Work
	throttle throttle
	turns    turns

	saving sync.Mutex // keeps an older copy from being stored over a newer

	mu       sync.Mutex
	progress progress
	reasons  map[string]string // why each shard waits; "" is the whole job
	paused   bool
	active   int // steps under way
	// placement is the fingerprint of the record last seen.
	placement string
	placed    *control.Record
}

func (r *run) run(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	var beating sync.WaitGroup
	defer func() {
		stop()
		beating.Wait()
		_ = r.save(ctx, "") // otherwise the lease runs out
	}()
	for r.readOrders(ctx) != nil {
		if !clock.Sleep(ctx, beat) {
			return
		}
	}
	beating.Go(func() {
		r.heartbeat(ctx)
		stop()
	})
	log := r.options.Log.With("job", r.job.ID, "title", r.job.Title, "stage", r.job.Kind)
	log.Info("running a job")

	err := errReplan
	if cause := r.snapshot().Failure; cause != "" {
		err = Fail(errors.New(cause))
	}
	for errors.Is(err, errReplan) || errors.Is(err, ErrAgain) {
		if err = r.pass(ctx); errors.Is(err, errReplan) || errors.Is(err, ErrAgain) {
			r.edit(func(p *progress) { p.Placement, p.Lanes, p.Walked, p.Last = "", nil, false, false })
		}
	}
	if _, failed := errors.AsType[failure](err); failed {
		log.Error("a job failed", "cause", err)
		r.edit(func(p *progress) { p.Failure = err.Error() })
		err = r.persist(ctx, "", func() error { return r.change(ctx, func(*control.Record) (*Stage, error) { return nil, nil }) })
	} else if err == nil {
		log.Info("finished a stage of a job")
		if r.work.Tidy != nil {
			r.work.Tidy(ctx)
		}
	}
	if err == nil {
		r.forgetOld(ctx)
	}
}

// pass takes the stage from wherever it stands to its end.
func (r *run) pass(ctx context.Context) error {
	for walked := r.snapshot().Walked; !walked; {
		if err := r.persist(ctx, "", func() error { return r.inside(ctx, r.plan) }); err != nil {
			return err
		}
		if err := r.walk(ctx); err != nil {
			return err
		}
		if err := r.persist(ctx, "", func() error { return r.inside(ctx, r.checkServers) }); err != nil {
			return err
		}
		if slices.ContainsFunc(r.snapshot().Lanes, func(c cursor) bool { return !c.Done }) {
			continue
		}
		if err := r.persist(ctx, "", func() error { return r.finish(ctx) }); err != nil {
			return err
		}
		walked = true
	}
	return r.persist(ctx, "", func() error { return r.end(ctx) })
}

func (r *run) plan(ctx context.Context, ep *control.Epoch) error {
	if r.snapshot().Placement != "" {
		return nil
	}
	lanes, err := r.work.Lanes(ctx, ep)
	if err != nil {
		return err
	}
	r.edit(func(p *progress) {
		p.Placement = fingerprint(ep.Record())
		for _, lane := range lanes {
			p.Lanes = append(p.Lanes, cursor{Lane: lane})
		}
	})
	return nil
}

func (r *run) finish(ctx context.Context) (err error) {
	result := r.snapshot().Result
	result.Passes++
	if r.work.Finish != nil {
		err = r.work.Finish(ctx, &result)
	}
	if _, failed := errors.AsType[failure](err); err == nil || failed || errors.Is(err, ErrAgain) {
		r.edit(func(p *progress) { p.Result, p.Walked = result, err == nil })
	}
	return err
}

func (r *run) end(ctx context.Context) error {
	result := r.snapshot().Result
	end := func(rec *control.Record) (*Stage, error) {
		if err := r.fits(rec); err != nil || r.work.End == nil {
			return nil, err
		}
		return r.work.End(rec, result)
	}
	// A trial says whether this is the job's end. That is stored first, so that
	// the outcome is known even if this proxy dies in the change.
	next, err := end(r.pool.Current().Record().Clone())
	if err != nil {
		return err
	}
	r.edit(func(p *progress) { p.Last = next == nil })
	return r.change(ctx, end, r.work.Options...)
}

// change stores the progress, and then takes the job to the stage that edit returns.
func (r *run) change(ctx context.Context, edit func(*control.Record) (*Stage, error), options ...control.ChangeOption) error {
	if err := r.save(ctx, r.pool.ID()); err != nil {
		return err
	}
	_, err := r.pool.Change(ctx, func(rec *control.Record) error {
		if !r.listed(rec) {
			return errOver
		}
		next, err := edit(rec)
		advance(rec, r.job, next)
		return err
	}, options...)
	return err
}

func (r *run) listed(rec *control.Record) bool {
	j, ok := Find(rec, r.job.ID)
	return ok && j.Stage == r.job.Stage
}

// fits returns nil if the stage may go on under rec.
func (r *run) fits(rec *control.Record) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.placed != rec {
		if !r.listed(rec) {
			return errOver
		}
		r.placed, r.placement = rec, fingerprint(rec)
	}
	switch {
	case rec.From != nil && !r.work.Moves:
		return errMoving
	case r.progress.Placement != "" && r.progress.Placement != r.placement:
		return errReplan
	}
	return nil
}

func (r *run) inside(ctx context.Context, f func(context.Context, *control.Epoch) error) error {
	return Inside(ctx, r.pool, func(ep *control.Epoch) error {
		if err := r.fits(ep.Record()); err != nil {
			return err
		}
		return f(ctx, ep)
	})
}

// persist repeats step until it succeeds or decides the stage's fate. Meanwhile
// its error is the reason why who waits. No step starts while the job is paused.
func (r *run) persist(ctx context.Context, who string, step func() error) error {
	for delay := 20 * time.Millisecond; ; delay = min(2*delay, time.Second) {
		for !r.begin() {
			if !clock.Sleep(ctx, beat/4) {
				return ctx.Err()
			}
		}
		err := ctx.Err()
		if err == nil {
			err = step()
		}
		_, failed := errors.AsType[failure](err)
		settled := err == nil || failed || ctx.Err() != nil ||
			errors.Is(err, errOver) || errors.Is(err, errReplan) || errors.Is(err, ErrAgain) || errors.Is(err, errOwned)

		r.mu.Lock()
		r.active--
		known := r.reasons[who] != ""
		if delete(r.reasons, who); !settled {
			r.reasons[who] = err.Error()
		}
		r.mu.Unlock()
		if settled {
			return err
		}
		if !known {
			r.options.Log.Info("a job waits", "job", r.job.ID, "reason", err)
		}
		clock.Sleep(ctx, delay)
	}
}

func (r *run) begin() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.paused {
		r.active++
	}
	return !r.paused
}

func (r *run) edit(f func(*progress)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f(&r.progress)
}

func (r *run) snapshot() progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.progress
	p.Lanes, p.Result = slices.Clone(p.Lanes), p.clone()
	p.Halted, p.Reason = r.paused && r.active == 0, ""
	if waiting := slices.Sorted(maps.Keys(r.reasons)); len(waiting) > 0 {
		p.Reason = r.reasons[waiting[0]]
	}
	return p
}

// heartbeat keeps the lease and takes orders, until the job is no longer this run's.
func (r *run) heartbeat(ctx context.Context) {
	last, _ := r.snapshot().count()
	for at, speed := time.Now(), 0.0; clock.Sleep(ctx, beat); at = time.Now() {
		_ = r.readOrders(ctx) // the last ones stand
		r.edit(func(p *progress) {
			seen, _ := p.count()
			now := float64(max(seen-last, 0)) / time.Since(at).Seconds()
			if speed == 0 {
				speed = now
			}
			speed, last = 0.85*speed+0.15*now, seen
			p.Speed = int64(speed + 0.5)
		})
		if errors.Is(r.save(ctx, r.pool.ID()), errOwned) && r.unfinished() {
			return
		}
		if !r.listed(r.pool.Current().Record()) && r.unfinished() {
			return
		}
	}
}

// unfinished is false once the run may be tidying up after its own change.
func (r *run) unfinished() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.progress.Walked || r.paused
}

func (r *run) readOrders(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stateTimeout)
	defer cancel()
	text, err := r.pool.State().Get(ctx, ordersField(r.job.ID))
	if err != nil {
		return err
	}
	o := decode[orders](text)
	r.throttle.setRate(o.rate(r.job))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.paused = o.Paused
	return nil
}

// save stores the progress under owner, unless the job has passed to another run.
func (r *run) save(ctx context.Context, owner string) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stateTimeout)
	defer cancel()
	return update(ctx, r.pool.State(), progressField(r.job.ID), func(stored *progress) error {
		if lost := stored.Stage < r.job.Stage; !lost && (stored.Stage != r.job.Stage || stored.Owner != r.pool.ID()) {
			return errOwned
		}
		cancelled := stored.Cancelled
		*stored = r.snapshot()
		stored.Owner, stored.Updated, stored.Cancelled = owner, time.Now(), stored.Cancelled || cancelled
		return nil
	})
}
