package migration

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/hashfold/hashfold/dualwrite"
)

// Ledger is what the whole fleet has learned of a rule since it was started.
// It is kept beside the control record. Losing it closes gates that verify and
// finish open again, and forgets the counts.
type Ledger struct {
	Started      time.Time `json:"started,omitzero"`
	MemoryBefore int64     `json:"memory_before"`
	Counts
	// LastUse is when a legacy key was last used, to within a second.
	LastUse time.Time `json:"last_use,omitzero"`
	// Verified is the outcome of the last verify.
	Verified *Verdict `json:"verified,omitempty"`
	// StringsDropped says that finish's job has ended.
	StringsDropped bool `json:"strings_dropped,omitempty"`
}

// Counts are those of [dualwrite.Counters].
type Counts struct {
	Commands     int64 `json:"commands"`
	Differences  int64 `json:"differences"`
	HashNameUses int64 `json:"hash_name_uses"`
	Refused      int64 `json:"refused"`
}

func (c Counts) plus(sign int64, d Counts) Counts {
	return Counts{c.Commands + sign*d.Commands, c.Differences + sign*d.Differences,
		c.HashNameUses + sign*d.HashNameUses, c.Refused + sign*d.Refused}
}

// Verdict is the outcome of a verify.
type Verdict struct {
	At          time.Time `json:"at"`
	Differences int64     `json:"differences"`
	// Unfolded counts the keys that rightly had no field.
	Unfolded int64 `json:"unfolded"`
	// LiveDifferences is how many differences traffic had met by then.
	LiveDifferences int64 `json:"live_differences"`
}

func ledgerField(id string) string { return "rule:" + id }

// decodeLedger takes what cannot be read for an empty ledger.
func decodeLedger(text string) (l Ledger) {
	if json.Unmarshal([]byte(text), &l) != nil {
		return Ledger{}
	}
	return l
}

func (m *Migrator) ledger(ctx context.Context, r dualwrite.Rule) (Ledger, error) {
	text, err := m.pool.State().Get(ctx, ledgerField(r.ID()))
	return decodeLedger(text), err
}

// note edits a rule's ledger. edit may run more than once.
func (m *Migrator) note(ctx context.Context, r dualwrite.Rule, edit func(*Ledger)) error {
	_, err := m.pool.State().Update(ctx, ledgerField(r.ID()), func(old string) (string, error) {
		l := decodeLedger(old)
		edit(&l)
		text, err := json.Marshal(l)
		return string(text), err
	})
	return err
}

// A flusher remembers how much of this proxy's tally the ledgers have.
type flusher struct {
	tally *dualwrite.Tally

	mu   sync.Mutex // held for a whole flush, so that a caller never overtakes counts on their way
	sent map[string]Counts
}

// flush adds what this proxy has counted since the last flush to the ledgers.
func (m *Migrator) flush(ctx context.Context) error {
	f := &m.flusher
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.sent == nil {
		f.sent = map[string]Counts{}
	}
	inForce := map[string]dualwrite.Rule{}
	for _, r := range m.pool.Current().Record().Rules {
		inForce[r.ID()] = r
	}
	for id, c := range f.tally.All() {
		now := Counts{c.Commands.Load(), c.Differences.Load(), c.HashNameUses.Load(), c.Refused.Load()}
		fresh := now.plus(-1, f.sent[id])
		if r, ok := inForce[id]; ok && fresh != (Counts{}) {
			err := m.note(ctx, r, func(l *Ledger) {
				if l.Counts = l.plus(1, fresh); fresh.Commands > 0 {
					l.LastUse = time.Now()
				}
			})
			if err != nil {
				return err
			}
		}
		f.sent[id] = now
	}
	return nil
}

// current returns a rule's ledger, with all that this proxy has counted.
func (m *Migrator) current(ctx context.Context, r dualwrite.Rule) (Ledger, error) {
	if err := m.flush(ctx); err != nil {
		return Ledger{}, err
	}
	return m.ledger(ctx, r)
}

const flushEvery = time.Second

// Run shares this proxy's counts with the fleet and samples memory, until ctx
// ends. It flushes once more before it returns.
func (m *Migrator) Run(ctx context.Context) {
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { m.sampleMemory(ctx) })
	background.Go(func() { m.retryBoot(ctx) })

	ticker := time.NewTicker(flushEvery)
	defer ticker.Stop()
	ending := m.pool.Current().Done()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-ticker.C:
			ending = m.pool.Current().Done()
		case <-ending:
			// Every step begins or ends with a change, so the next gate sees these counts.
			ending = nil
		}
		flushing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
		if err := m.flush(flushing); err != nil {
			m.log.Debug("the rules' counts are not shared yet", "error", err)
		}
		cancel()
	}
}
