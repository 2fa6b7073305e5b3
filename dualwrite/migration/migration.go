// Package migration takes a rule through its phases. Each step checks its
// gates, then makes one fenced change that sets the phase and lists the job
// that belongs to it:
//
//	start ─► moving ─► copying ─► synced ─► cutover ─► finished ─► retire
//	            └─────────┴──────────┴─────────┴──────────┴─► undoing
//
// So a step has either happened or not, whenever a proxy dies, and any proxy
// carries its job on. A step that is run again joins that job, or does nothing.
package migration

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/sweep"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/move"
	"github.com/hashfold/hashfold/internal/operator"
)

// The operator commands, named as the methods that serve them.
const (
	VerbDiscover  = "migrate.discover"
	VerbPlan      = "migrate.plan"
	VerbStatus    = "migrate.status"
	VerbStart     = "migrate.start"
	VerbVerify    = "migrate.verify"
	VerbCutover   = "migrate.cutover"
	VerbFinish    = "migrate.finish"
	VerbRollback  = "migrate.rollback"
	VerbRetire    = "migrate.retire"
	VerbExport    = "migrate.export"
	VerbConflicts = "migrate.conflicts"
	VerbOverrule  = "migrate.overrule"
)

// Options are the parts of a proxy that migrations use. Only Log may be nil.
type Options struct {
	Pool  *control.Pool
	Jobs  *job.Runner
	Mover *move.Mover
	Tally *dualwrite.Tally
	Log   *slog.Logger
}

// Migrator serves one proxy's migration commands. It is safe for concurrent use.
type Migrator struct {
	pool    *control.Pool
	jobs    *job.Runner
	mover   *move.Mover
	log     *slog.Logger
	sweeper *sweep.Sweeper
	flusher flusher
	history history
	waiting atomic.Pointer[dualwrite.Rule] // a rule that Boot could not start yet
}

// New returns a Migrator, and gives the runner its handlers. Call it before the runner runs.
func New(o Options) *Migrator {
	m := &Migrator{pool: o.Pool, jobs: o.Jobs, mover: o.Mover, log: o.Log, sweeper: sweep.New(o.Pool, o.Jobs)}
	if m.log == nil {
		m.log = slog.New(slog.DiscardHandler)
	}
	m.flusher.tally = o.Tally
	m.registerStages()
	return m
}

// Register adds the operator commands, sweep among them.
func (m *Migrator) Register(mux *operator.Mux) {
	operator.Handle(mux, VerbDiscover, m.Discover)
	operator.Handle(mux, VerbPlan, m.Plan)
	operator.Handle(mux, VerbStatus, m.Status)
	operator.Handle(mux, VerbStart, m.Start)
	operator.Handle(mux, VerbVerify, m.Verify)
	operator.Handle(mux, VerbCutover, m.Cutover)
	operator.Handle(mux, VerbFinish, m.Finish)
	operator.Handle(mux, VerbRollback, m.Rollback)
	operator.Handle(mux, VerbRetire, m.Retire)
	operator.Handle(mux, VerbExport, m.Export)
	operator.Handle(mux, VerbConflicts, m.Conflicts)
	operator.Handle(mux, VerbOverrule, m.Overrule)
	operator.Handle(mux, sweep.Verb, m.sweeper.Start)
}

// Target names a rule that has been started.
type Target struct {
	Template string `json:"template"`
	// DB is needed only if the template is in force in several databases.
	DB *int `json:"db,omitempty"`
}

// TargetOf names a rule exactly.
func TargetOf(r dualwrite.Rule) Target { return Target{r.Template, &r.DB} }

func (t Target) names(r dualwrite.Rule) bool {
	return r.Template == t.Template && (t.DB == nil || *t.DB == r.DB)
}

// Request asks for a step.
type Request struct {
	Target
	// DryRun checks the gates and changes nothing.
	DryRun bool `json:"dry_run,omitempty"`
	// Rate caps the keys per second of the step's job.
	Rate int `json:"rate,omitempty"`
}

// Step is what became of a request.
type Step struct {
	// Rule is as the step left it. Its phase is empty if it is not in force.
	Rule dualwrite.Rule `json:"rule"`
	// Job, if not zero, has yet to end.
	Job int `json:"job,omitempty"`
	// Already says that the step had been taken before.
	Already bool `json:"already,omitempty"`
	DryRun  bool `json:"dry_run,omitempty"`
	// Terms are what a dry run found that the step needs consent to.
	Terms []string `json:"terms,omitempty"`
}

// record returns the record in force, once no change is pending.
func (m *Migrator) record(ctx context.Context) (rec *control.Record, err error) {
	err = job.Inside(ctx, m.pool, func(ep *control.Epoch) error {
		rec = ep.Record()
		return nil
	})
	return rec, err
}

// find returns the rule in force that a target names.
func find(rec *control.Record, t Target) (dualwrite.Rule, error) {
	var named, others []string
	var found dualwrite.Rule
	for _, r := range rec.Rules {
		if others = append(others, "in force: "+label(r)); t.names(r) {
			found, named = r, append(named, label(r))
		}
	}
	switch len(named) {
	case 0:
		return found, operator.Refuse("no rule "+keyspace.Text(t.Template)+" is in force",
			"see `hashfold migrate status`, or begin with `hashfold migrate plan`", others...)
	case 1:
		return found, nil
	}
	return found, operator.Refuse("that rule is in force in several databases", "choose one with --db", named...)
}

// edit changes a rule within a change. A move may be turned around, so the old
// layout's copy of the rule must keep up.
func edit(rec *control.Record, r dualwrite.Rule) {
	for _, layout := range []*control.Layout{&rec.Layout, rec.From} {
		if layout != nil {
			if at := slices.IndexFunc(layout.Rules, TargetOf(r).names); at >= 0 {
				layout.Rules[at] = r
			}
		}
	}
}

// label is a rule's name in a message.
func label(r dualwrite.Rule) string {
	r.Template = keyspace.Text(r.Template)
	return r.ID()
}

// Command returns the command line that takes a step on a rule.
func Command(verb string, r dualwrite.Rule) string {
	line := "hashfold migrate " + verb + " " + shellWord(r.Template)
	if r.DB != 0 {
		line += " --db " + strconv.Itoa(r.DB)
	}
	if verb != "start" && verb != "plan" {
		return line
	}
	for _, flag := range [][2]string{{"hash", r.Hash}, {"fields", strings.Join(r.Fields, ",")}, {"except", strings.Join(r.Except, ",")}} {
		if flag[1] != "" {
			line += " --" + flag[0] + " " + shellWord(flag[1])
		}
	}
	if r.Buckets > 0 {
		line += " --buckets " + strconv.Itoa(r.Buckets)
	}
	if r.NoDualWrite {
		line += " --no-dual-write"
	}
	if r.Adopt {
		line += " --adopt"
	}
	return line
}

func shellWord(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		quoted := strconv.Quote(text)
		return "$'" + strings.ReplaceAll(quoted[1:len(quoted)-1], "'", `\'`) + "'"
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

func run(verb string, r dualwrite.Rule) string { return fmt.Sprintf("run `%s`", Command(verb, r)) }
