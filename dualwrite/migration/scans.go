package migration

import (
	"context"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/operator"
)

// meter is [job.Runner.Meter] for a request that scans one database.
func (m *Migrator) meter(ctx context.Context, s job.Scan, db, rate int) (metered context.Context, done func()) {
	metered, done = m.jobs.Meter(ctx, s, rate)
	// The scan itself reports any fault.
	_ = job.Inside(ctx, m.pool, func(ep *control.Epoch) error {
		if err := operator.CheckDatabase(db, ep.Databases()); err != nil {
			return err
		}
		lanes, err := job.InDatabase(db)(ctx, ep)
		job.WillScan(metered, lanes)
		return err
	})
	return metered, done
}
