package migration

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/hashfold/hashfold/dualwrite/internal/walk"
	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
)

// Discover, plan and start's check read the whole keyspace within one request.
// They are not jobs, since their findings are in one proxy's memory, and since
// listing a job is a change, which needs rights and holds clients.

// Scan lets the sender of such a request follow it.
type Scan struct {
	// Token, if set, is a random text for [Migrator.Progress].
	Token string `json:"token,omitempty"`
}

// meter returns a context whose scans are counted, and see at most rate keys a
// second unless that is 0. Call done after them.
func (m *Migrator) meter(ctx context.Context, s Scan, rate int) (metered context.Context, done func()) {
	seen := new(atomic.Int64)
	m.scans.Store(s.Token, seen)
	return walk.AfterEachStep(ctx, func(keys int, took time.Duration) {
		seen.Add(int64(keys))
		if rate > 0 {
			clock.Sleep(ctx, time.Duration(keys)*time.Second/time.Duration(rate)-took)
		}
	}), func() { m.scans.Delete(s.Token) }
}

// ProgressRequest asks how far a scan of a database has come.
type ProgressRequest struct {
	Scan
	DB int `json:"db,omitempty"`
}

// Progress gives the keys that a scan has seen, and their total, as a job would.
// Both are 0 if this proxy has no such scan.
func (m *Migrator) Progress(ctx context.Context, r ProgressRequest) (job.Status, error) {
	s := job.Status{Kind: "scan", State: job.Running}
	seen, ok := m.scans.Load(r.Token)
	if !ok {
		return s, nil
	}
	err := job.Inside(ctx, m.pool, func(ep *control.Epoch) error {
		lanes, err := job.InDatabase(r.DB)(ctx, ep)
		for _, lane := range lanes {
			s.Total += lane.Total
		}
		return err
	})
	s.Seen = min(seen.(*atomic.Int64).Load(), s.Total) // some requests go round twice
	return s, err
}
