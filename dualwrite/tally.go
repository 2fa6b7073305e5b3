package dualwrite

import (
	"maps"
	"sync"
	"sync/atomic"
)

// Counters say what live traffic has shown about one rule since the proxy started.
type Counters struct {
	// Commands counts commands on legacy keys.
	Commands atomic.Int64
	// Differences counts commands that found a string and its field unequal.
	Differences atomic.Int64
	// HashNameUses counts commands that used a hash's name before it was open.
	HashNameUses atomic.Int64
	// Refused counts commands that the rule made impossible.
	Refused atomic.Int64
}

// Tally holds one proxy's counters. It is safe for concurrent use, and its zero value is ready.
type Tally struct {
	mu    sync.Mutex
	rules map[string]*Counters
}

// For returns the counters of the rule with the given [Rule.ID].
func (t *Tally) For(id string) *Counters {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rules[id] == nil {
		if t.rules == nil {
			t.rules = map[string]*Counters{}
		}
		t.rules[id] = new(Counters)
	}
	return t.rules[id]
}

// All returns the counters of every rule that has been used, by id.
func (t *Tally) All() map[string]*Counters {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.rules)
}

// Of is For without the lock. A mapping must be used with one Tally only.
func (t *Tally) Of(m *Mapping) *Counters {
	c := m.counters.Load()
	if c == nil {
		c = t.For(m.ID())
		m.counters.Store(c)
	}
	return c
}
