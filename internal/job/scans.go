package job

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/hashfold/hashfold/internal/clock"
)

// Some requests read the whole keyspace before they answer. They are not jobs,
// since their findings are in one proxy's memory, and since listing a job is a
// change, which needs rights and holds clients.

// VerbScan takes a [Scan], and gives the keys that it has seen and their total,
// as a job's [Status] would. Both are 0 if this proxy has no such scan.
const VerbScan = "job.scan"

// Scan lets the sender of such a request follow it.
type Scan struct {
	// Token, if set, is a random text for [VerbScan].
	Token string `json:"token,omitempty"`
}

type meter struct {
	seen, total atomic.Int64
	rate        int
}

type meterKey struct{}

// Meter returns a context whose scans are counted, and see at most rate keys a
// second unless that is 0. Call done after them.
func (r *Runner) Meter(ctx context.Context, s Scan, rate int) (metered context.Context, done func()) {
	m := &meter{rate: rate}
	r.scans.Store(s.Token, m)
	return context.WithValue(ctx, meterKey{}, m), func() { r.scans.Delete(s.Token) }
}

// WillScan adds lanes to the total of the context's meter, if it has one.
func WillScan(ctx context.Context, lanes []Lane) {
	if m, ok := ctx.Value(meterKey{}).(*meter); ok {
		for _, lane := range lanes {
			m.total.Add(lane.Total)
		}
	}
}

// Scanned counts a page that took so long. It may sleep, so call it outside any epoch.
func Scanned(ctx context.Context, keys int, took time.Duration) {
	if m, ok := ctx.Value(meterKey{}).(*meter); ok {
		if m.seen.Add(int64(keys)); m.rate > 0 {
			clock.Sleep(ctx, time.Duration(keys)*time.Second/time.Duration(m.rate)-took)
		}
	}
}

func (r *Runner) scanStatus(_ context.Context, scan Scan) (Status, error) {
	s := Status{Kind: "scan", State: Running}
	if found, ok := r.scans.Load(scan.Token); ok {
		m := found.(*meter)
		s.Total = m.total.Load()
		s.Seen = min(m.seen.Load(), s.Total) // some requests go round twice
	}
	return s, nil
}
