package move

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hashfold/hashfold/internal/control"
)

// callTimeout bounds a round, or one piece of longer work.
const callTimeout = 10 * time.Second

// Bring returns once keys may be served where ep's new layout puts them. The
// caller must be inside ep. If the error is control.ErrStale, a change is
// waiting: leave the epoch and start again. After any error, no command may run
// on the keys.
//
// Bring finishes what it has sent even if ctx ends, since a command left in
// flight could outlive the epoch.
func (m *Mover) Bring(ctx context.Context, ep *control.Epoch, db int, keys [][]byte) error {
	if !ep.Moving() {
		return nil
	}
	t := m.trafficOf(ep)
	var wanted map[way][]string
	scratch := make([]byte, 0, 128)
	for _, key := range keys {
		if w, moves := wayOf(ep, db, key, scratch); moves && !t.settled.has(db, key) {
			if wanted == nil {
				wanted = map[way][]string{}
			}
			wanted[w] = append(wanted[w], string(key))
		}
	}
	if wanted == nil {
		return nil
	}
	return t.bring(context.WithoutCancel(ctx), wanted)
}

func (t *traffic) bring(ctx context.Context, wanted map[way][]string) (err error) {
	for w, keys := range wanted {
		if err := t.route(w).bringPins(ctx, keys); err != nil {
			return err
		}
	}
	rounds := make(map[way]*round, len(wanted))
	for w, keys := range wanted {
		rounds[w] = t.route(w).join(keys)
	}
	for _, rd := range rounds {
		<-rd.done
		err = cmp.Or(err, rd.err)
	}
	for w, rd := range rounds {
		for _, key := range rd.big {
			if err == nil && slices.Contains(wanted[w], key) {
				err = t.route(w).bringBig(ctx, key)
			}
		}
	}
	return err
}

// round is the keys that sessions asked a route for while it was busy. They
// travel together, so many clients cost no more round trips than one.
type round struct {
	keys []string
	done chan struct{}
	// These are set before done is closed. Big keys are left to the sessions
	// that want them, so that the others need not wait.
	big []string
	err error
}

// join adds keys to the next round. The caller must wait for it inside the epoch.
func (r *route) join(keys []string) *round {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next == nil {
		r.next = &round{done: make(chan struct{})}
	}
	r.next.keys = append(r.next.keys, keys...)
	if !r.running {
		r.running = true
		go r.runRounds()
	}
	return r.next
}

func (r *route) runRounds() {
	for {
		r.mu.Lock()
		rd := r.next
		r.next, r.running = nil, rd != nil
		r.mu.Unlock()
		if rd == nil {
			return
		}
		slices.Sort(rd.keys)
		var h haul
		for keys := range slices.Chunk(slices.Compact(rd.keys), callKeys) {
			if rd.err == nil {
				rd.err = r.settle(keys, &h)
			}
		}
		rd.big = h.big
		close(rd.done)
	}
}

// settle takes keys through all five steps, but for the big ones.
func (r *route) settle(keys []string, h *haul) error {
	if err := cmp.Or(ending(r.ep), r.reachable()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	left, moved := int64(len(keys)), h.moved
	if !r.laden {
		var err error
		if left, err = r.from.client.Exists(ctx, keys...).Result(); err != nil {
			return r.from.fault(err)
		}
	}
	if left > 0 {
		if err := r.carry(ctx, keys, h); err != nil {
			return err
		}
	}
	r.laden = h.moved > moved
	keys = slices.DeleteFunc(keys, func(key string) bool { return slices.Contains(h.big, key) })
	return r.serve(ctx, keys)
}

// serve readies keys that the source was seen to lack.
func (r *route) serve(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	if err := r.void(ctx, keys); err != nil {
		return err
	}
	for _, key := range keys {
		r.settled.add(r.db, key)
	}
	return nil
}

func (r *route) bringBig(ctx context.Context, key string) error {
	if _, err := r.carryBig(ctx, key); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return r.serve(ctx, []string{key})
}
