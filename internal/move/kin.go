package move

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/router"
)

// A key's kin are those that routing keeps with it: by a pin, or by a hash tag.
// Scripts use them without declaring them, so they cannot be brought one by one.

// maxTags bounds the tags that are brought whole in one epoch, since each costs a scan.
const maxTags = 16

// BringKin reports whether all of key's kin are on its shard, or will be when
// Bring returns. If scan is set it brings those that share its tag, within a limit.
func (m *Mover) BringKin(ctx context.Context, ep *control.Epoch, db int, key []byte, scan bool) (bool, error) {
	w, moves := wayOf(ep, db, key, nil)
	routing := &ep.Record().Routing
	if !moves || slices.ContainsFunc(routing.Pins, func(pin string) bool { return strings.HasPrefix(string(key), pin) }) {
		return true, nil
	}
	tag := router.Tag(key)
	if len(tag) == len(key) || routing.Delimiters() != "{}" {
		return false, nil
	}
	r, glob := m.trafficOf(ep).route(w), "*{"+keyspace.Escape(string(tag))+"}*"
	name := fmt.Sprint(w, glob)
	r.traffic.mu.Lock()
	allowed := r.tags[name] || scan && len(r.tags) < maxTags
	if allowed {
		r.tags[name] = true
	}
	r.traffic.mu.Unlock()
	if !allowed {
		return false, nil
	}
	if err := r.bringAll(context.WithoutCancel(ctx), glob); err != nil {
		return false, err
	}
	// A key whose whole name is the tag is kin too, though the glob misses it.
	return true, m.Bring(ctx, ep, db, [][]byte{tag})
}

// bringPins brings every key that shares a pin with one of keys.
func (r *route) bringPins(ctx context.Context, keys []string) error {
	for _, pin := range r.ep.Record().Routing.Pins {
		if slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, pin) }) {
			if err := r.bringAll(ctx, keyspace.Escape(pin)+"*"); err != nil {
				return err
			}
		}
	}
	return nil
}

// bringAll brings the route's keys that match glob, once.
func (r *route) bringAll(ctx context.Context, glob string) error {
	name := fmt.Sprint("all ", r.way, glob)
	if _, done := r.brought.Load(name); done {
		return nil
	}
	if _, err, _ := r.slow.Do(name, func() (any, error) { return nil, r.bringMatches(ctx, glob) }); err != nil {
		return err
	}
	r.brought.Store(name, true)
	return nil
}

func (r *route) bringMatches(ctx context.Context, glob string) error {
	for cursor := uint64(0); ; {
		if err := cmp.Or(ending(r.ep), r.reachable()); err != nil {
			return err
		}
		keys, next, err := r.from.client.Scan(ctx, cursor, glob, 2000).Result()
		if err != nil {
			return r.from.fault(err)
		}
		if err := r.carryAll(ctx, leaving(r.ep, r.source, r.db, keys)[r.way], &haul{}); err != nil {
			return err
		}
		if cursor = next; cursor == 0 {
			break
		}
	}
	// Keys that other movers took were not listed, so every ticket is voided.
	if err := r.from.replicate(ctx); err != nil {
		return err
	}
	if err := r.to.client.Unlink(ctx, keyspace.Tickets).Err(); err != nil {
		return r.to.fault(err)
	}
	return nil
}
