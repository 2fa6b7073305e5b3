package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/control"
)

const (
	// beat is how often an owner stores its progress, and others look at it.
	beat = 200 * time.Millisecond
	// stateTimeout bounds one use of the pool's state.
	stateTimeout = 5 * time.Second
)

// Options adjust a Runner. Any may be left out.
type Options struct {
	// Lease is how long an owner may be silent before it loses its job. The
	// default is three seconds.
	Lease time.Duration
	Log   *slog.Logger
}

// Runner runs a pool's jobs, along with the runners of its other proxies. It is
// safe for concurrent use once every kind has been registered.
type Runner struct {
	pool    *control.Pool
	options Options
	kinds   map[string]func(Job) (Work, error)

	busyUntil atomic.Pointer[time.Time]
	scans     sync.Map // Scan.Token to its *meter
}

// NewRunner returns a runner that knows no kinds yet.
func NewRunner(pool *control.Pool, o Options) *Runner {
	o.Lease = cmp.Or(o.Lease, 3*time.Second)
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	return &Runner{pool: pool, options: o, kinds: map[string]func(Job) (Work, error){}}
}

// Register gives a kind its handler, which is called each time a proxy takes up
// such a stage, or cancels it.
func Register[Args any](r *Runner, kind string, handler func(Args) Work) {
	r.kinds[kind] = func(j Job) (Work, error) {
		args, err := ArgsOf[Args](j)
		if err != nil {
			return Work{}, err
		}
		return handler(args), nil
	}
}

func (r *Runner) workOf(j Job) (Work, error) {
	if handler, ok := r.kinds[j.Kind]; ok {
		return handler(j)
	}
	return Work{}, fmt.Errorf("job %d is of a kind, %q, that this hashfold does not know: upgrade it", j.ID, j.Kind)
}

// watch is what Run knows of one unfinished job.
type watch struct {
	done  chan struct{} // closed when this proxy's run of it has ended
	beat  time.Time     // its progress's last stamp
	since time.Time     // when that was first seen, by this proxy's clock
}

func (w *watch) running() bool {
	select {
	case <-w.done:
		return false
	default:
		return w.done != nil
	}
}

// Run takes up jobs until ctx ends or the pool closes, and then hands them back.
func (r *Runner) Run(ctx context.Context) {
	var runs sync.WaitGroup
	defer runs.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var load gossip
	watches, ended := map[int]*watch{}, make(chan struct{}, 1)
	for ctx.Err() == nil {
		ep, err := r.pool.Enter(ctx, 0)
		if errors.Is(err, control.ErrClosed) {
			return
		} else if err != nil {
			clock.Sleep(ctx, beat)
			continue
		}
		ep.Leave(0)

		var tick <-chan time.Time
		listed := map[int]*watch{}
		for _, j := range In(ep.Record()) {
			w := cmp.Or(watches[j.ID], &watch{})
			listed[j.ID], tick = w, time.After(beat)
			if w.running() {
				continue
			}
			if run := r.claim(ctx, j, w); run != nil {
				w.done = make(chan struct{})
				runs.Go(func() {
					run.run(ctx)
					close(w.done)
					select {
					case ended <- struct{}{}:
					default:
					}
				})
			}
		}
		if watches = listed; len(listed) > 0 {
			r.sense(ctx, &load)
		} else {
			load = gossip{}
		}
		select {
		case <-ctx.Done():
		case <-ep.Done():
		case <-ended:
		case <-tick:
		}
	}
}

var errOwned = errors.New("another proxy owns the job")

// claim returns a run if the job has no live owner, and this proxy became it.
func (r *Runner) claim(ctx context.Context, j Job, w *watch) *run {
	work, err := r.workOf(j)
	if err != nil {
		if w.since.IsZero() {
			w.since = time.Now()
			r.options.Log.Warn("cannot run a job", "cause", err)
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stateTimeout)
	defer cancel()
	var claimed progress
	err = update(ctx, r.pool.State(), progressField(j.ID), func(p *progress) error {
		if *p = p.at(j); !p.Updated.Equal(w.beat) {
			w.beat, w.since = p.Updated, time.Now()
		}
		if p.Stage != j.Stage || p.Owner != "" && p.Owner != r.pool.ID() && time.Since(w.since) < r.options.Lease {
			return errOwned
		}
		p.Owner, p.Updated, p.Started = r.pool.ID(), time.Now(), cmp.Or(p.Started, time.Now())
		claimed = *p
		return nil
	})
	if err != nil {
		return nil
	}
	return &run{Runner: r, job: j, work: work, progress: claimed, reasons: map[string]string{}}
}
