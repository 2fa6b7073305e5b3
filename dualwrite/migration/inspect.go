package migration

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/discover"
	"github.com/hashfold/hashfold/dualwrite/plan"
	"github.com/hashfold/hashfold/dualwrite/rollback"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/move"
	"github.com/hashfold/hashfold/internal/operator"
)

// DiscoverRequest asks for proposals.
type DiscoverRequest struct {
	job.Scan
	DB int `json:"db,omitempty"`
	// Rate caps the keys per second that are scanned.
	Rate int `json:"rate,omitempty"`
}

// Discovered lists likely rules, the greatest saving first.
type Discovered struct {
	Rules []plan.Report `json:"rules"`
}

// Discover proposes rules for the keys that no rule has yet.
func (m *Migrator) Discover(ctx context.Context, r DiscoverRequest) (Discovered, error) {
	ctx, done := m.meter(ctx, r.Scan, r.DB, r.Rate)
	defer done()
	reports, err := discover.Propose(ctx, m.pool, r.DB)
	return Discovered{append([]plan.Report{}, reports...)}, err
}

// PlanRequest asks what a rule would do.
type PlanRequest struct {
	job.Scan
	Rule dualwrite.Rule `json:"rule"`
	// Rate caps the keys per second that are scanned.
	Rate int `json:"rate,omitempty"`
	// Watch is how long to follow live commands, if at all.
	Watch time.Duration `json:"watch,omitempty"`
}

// Plan is what a rule would do, and what stands in its way.
type Plan struct {
	plan.Report
	// Conflicts are keys whose hash has their field already, with another value.
	Conflicts     plan.Examples `json:"conflicts"`
	MissingRights []string      `json:"missing_rights,omitempty"`
	// Obstacles are the refusals that start would give, and Terms what it would need consent to.
	Obstacles []*operator.Refusal `json:"obstacles,omitempty"`
	Terms     []string            `json:"terms,omitempty"`
	Traffic   *plan.Traffic       `json:"traffic,omitempty"`
}

// Plan surveys the pool for a rule that is not in force. It changes nothing.
func (m *Migrator) Plan(ctx context.Context, r PlanRequest) (p Plan, err error) {
	ctx, done := m.meter(ctx, r.Scan, r.Rule.DB, r.Rate)
	defer done()
	rec, err := m.record(ctx)
	if err != nil {
		return p, err
	}
	if found, err := find(rec, TargetOf(r.Rule)); err == nil {
		return p, operator.Refuse("rule "+label(found)+" is in force already", run("status", found))
	}
	rule, err := admit(rec, fresh(r.Rule))
	if err != nil {
		return p, err
	}
	if p.MissingRights, err = m.pool.MissingRights(ctx); err != nil {
		return p, err
	}
	reports, err := plan.Survey(ctx, m.pool, rule)
	if err != nil {
		if missing := rightsRefusal(p.MissingRights); missing != nil {
			return p, errors.Join(err, missing)
		}
		return p, err
	}
	p.Report = reports[0]
	p.Rule = fresh(p.Rule)
	if p.Collisions.Count > 0 && len(p.MissingRights) == 0 && m.checkCluster(rule) == nil {
		if p.Conflicts, err = m.countConflicts(ctx, rule); err != nil {
			return p, err
		}
	}
	obstacles := []error{m.checkCluster(rule), rightsRefusal(p.MissingRights), checkCollisions(rule.Rule, p.Names)}
	if p.Conflicts.Count > 0 {
		obstacles = append(obstacles, conflictRefusal(p.Conflicts))
	}
	for _, err := range obstacles {
		if refusal, ok := errors.AsType[*operator.Refusal](err); ok {
			p.Obstacles = append(p.Obstacles, refusal)
		}
	}
	if len(p.MissingRights) == 0 {
		if p.Terms, err = move.Outsiders(ctx, m.pool); err != nil {
			return p, err
		}
	}
	p.Terms = append(p.Terms, adoptionTerms(p.Names)...)
	if r.Watch > 0 {
		traffic, err := plan.Watch(ctx, m.pool, rule.Rule, r.Watch)
		p.Traffic = &traffic
		return p, err
	}
	return p, nil
}

// ExportRequest asks for the next part of a rollback file.
type ExportRequest struct {
	Target
	From rollback.Tour `json:"from"`
}

// Exported is a part of a rollback file, whose commands are for database DB.
type Exported struct {
	rollback.Part
	DB int `json:"db"`
}

// Export reads a rule's fields as commands that set their strings. It changes nothing.
func (m *Migrator) Export(ctx context.Context, r ExportRequest) (Exported, error) {
	rec, err := m.record(ctx)
	if err != nil {
		return Exported{}, err
	}
	rule, err := find(rec, r.Target)
	if err != nil {
		return Exported{}, err
	}
	// A string that becomes a field behind the scan would be in neither the pool nor the file.
	if j, ok := jobOf(rec, TargetOf(rule)); ok && (j.Kind == kindRecheck || j.Kind == kindBackfill) && rule.NoDualWrite {
		if status, err := m.jobs.Status(ctx, j.ID); err != nil {
			return Exported{}, err
		} else if status.State != job.Paused {
			return Exported{}, operator.Refuse(fmt.Sprintf("job %d is deleting strings, and the file would miss some", j.ID),
				fmt.Sprintf("run `hashfold job pause %d` first", j.ID))
		}
	}
	mapping, err := dualwrite.NewMapping(rule)
	if err != nil {
		return Exported{}, err
	}
	part, err := rollback.Export(ctx, m.pool, mapping, r.From)
	return Exported{part, m.pool.DB() + rule.DB}, err
}
