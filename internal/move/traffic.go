package move

import (
	"hash/maphash"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/keyspace"
)

// traffic is what one proxy's movers share during one epoch.
type traffic struct {
	ep      *control.Epoch
	settled settled
	// slow lets callers share the copy of a big key, or of a key's kin.
	slow    singleflight.Group
	brought sync.Map // the slow names of the globs whose keys have all arrived

	mu     sync.RWMutex
	routes map[way]*route
	tags   map[string]bool // those to be brought whole
}

func (m *Mover) trafficOf(ep *control.Epoch) *traffic {
	for {
		t := m.current.Load()
		if t != nil && t.ep == ep {
			return t
		}
		fresh := &traffic{ep: ep, routes: map[way]*route{}, tags: map[string]bool{}}
		if m.current.CompareAndSwap(t, fresh) {
			go func() {
				<-ep.Done()
				m.current.CompareAndSwap(fresh, nil)
			}()
			return fresh
		}
	}
}

func (t *traffic) route(w way) *route {
	t.mu.RLock()
	r := t.routes[w]
	t.mu.RUnlock()
	if r != nil {
		return r
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.routes[w] == nil {
		t.routes[w] = &route{traffic: t, way: w, from: newSide(t.ep, w.source, w.db), to: newSide(t.ep, w.target, w.db)}
	}
	return t.routes[w]
}

// wayOf reports whether a key changes shard, and how.
func wayOf(ep *control.Epoch, db int, key, scratch []byte) (way, bool) {
	if keyspace.Reserved(key) {
		return way{}, false
	}
	w := way{source: ep.Source(db, key, scratch), target: ep.Locate(db, key, scratch), db: db}
	return w, w.source != w.target
}

// settled remembers keys that have been through step 5, so that a hot key costs
// no round trip. It holds at most 65,536 short names, and forgets at will.
type settled struct {
	parts [64]struct {
		sync.RWMutex
		keys map[string]int // name to database
	}
}

const (
	settledPerPart = 1024
	settledKeyLen  = 128
)

var settledSeed = maphash.MakeSeed()

func (s *settled) has(db int, key []byte) bool {
	part := &s.parts[maphash.Bytes(settledSeed, key)%uint64(len(s.parts))]
	part.RLock()
	defer part.RUnlock()
	in, ok := part.keys[string(key)]
	return ok && in == db
}

func (s *settled) add(db int, key string) {
	if len(key) > settledKeyLen {
		return
	}
	part := &s.parts[maphash.String(settledSeed, key)%uint64(len(s.parts))]
	part.Lock()
	defer part.Unlock()
	if part.keys == nil || len(part.keys) >= settledPerPart {
		part.keys = map[string]int{}
	}
	part.keys[key] = db
}
