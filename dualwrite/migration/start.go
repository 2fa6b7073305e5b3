package migration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/plan"
	"github.com/hashfold/hashfold/dualwrite/verify"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/move"
	"github.com/hashfold/hashfold/internal/operator"
	"github.com/hashfold/hashfold/router"
)

// StartRequest asks for a rule to be put in force.
type StartRequest struct {
	job.Scan
	// Rule's phase is ignored.
	Rule dualwrite.Rule `json:"rule"`
	// Prefer says which copy wins where an adopted field and its string differ.
	Prefer verify.Side `json:"prefer,omitempty"`
	// Settled says that the caller has dealt with those. Any that have arisen
	// since keep both values, until verify finds them.
	Settled bool `json:"settled,omitempty"`
	DryRun  bool `json:"dry_run,omitempty"`
	Rate    int  `json:"rate,omitempty"`
}

// Started is what became of a [StartRequest].
type Started struct {
	Step
	// Names is what the check found. It is empty if the rule was in force already.
	Names plan.Names `json:"names"`
	// Conflicts are the keys that Prefer would decide.
	Conflicts plan.Examples `json:"conflicts"`
	// Unsettled says that nothing was changed yet. The caller is to save and
	// overrule the conflicts, then ask again with Settled.
	Unsettled bool `json:"unsettled,omitempty"`
}

// Start checks a rule, puts it in force, and starts the job that moves and backfills its keys.
func (m *Migrator) Start(ctx context.Context, r StartRequest) (Started, error) {
	return m.start(ctx, r, false)
}

// start can pass over outsiders if the rule has no keys that they could be using.
func (m *Migrator) start(ctx context.Context, r StartRequest, boot bool) (Started, error) {
	rule := fresh(r.Rule)
	if r.Prefer != "" && (!rule.Adopt || r.Prefer != verify.String && r.Prefer != verify.Hash) {
		return Started{}, operator.Refuse("--prefer takes string or hash, and goes with --adopt", "correct the flags")
	}
	rec, err := m.record(ctx)
	if err != nil {
		return Started{}, err
	}
	var (
		started Started
		terms   []string
		moves   bool
	)
	_, err = find(rec, TargetOf(rule))
	checked := err != nil
	if boot && slices.Contains(rec.Started, rule.ID()) {
		return started, nil
	}
	if checked {
		if moves, err = m.checkStart(ctx, rec, r, &started); err != nil {
			return started, err
		}
		if !boot || started.Names.Keys > 0 {
			if terms, err = move.Outsiders(ctx, m.pool); err != nil {
				return started, err
			}
		}
		terms = append(terms, adoptionTerms(started.Names)...)
	}
	if checked && !r.DryRun {
		if err := operator.Ask(ctx, terms...); err != nil {
			return started, err
		}
		if started.Conflicts.Count > 0 {
			started.Rule, started.Unsettled = rule, true
			return started, nil
		}
		if err := m.openLedger(ctx, rule); err != nil {
			return started, err
		}
	}
	started.Step, err = m.change(ctx, r.DryRun, terms, func(now *control.Record) (Step, error) {
		if found, err := find(now, TargetOf(rule)); err == nil {
			return resume(now, found, rule, r.Rate)
		}
		if !checked || boot && slices.Contains(now.Started, rule.ID()) || !slices.Equal(now.Shards, rec.Shards) {
			return Step{}, operator.Refuse("the pool changed while the rule was being checked", "run the command again")
		}
		return begin(now, rule, moves, r.Rate)
	})
	return started, err
}

// fresh returns a rule with only what an operator chooses.
func fresh(r dualwrite.Rule) dualwrite.Rule {
	r.Phase, r.Opened = "", false
	return r
}

// admit compiles a rule that is not in force, or says why the pool cannot take it.
func admit(rec *control.Record, rule dualwrite.Rule) (*dualwrite.Mapping, error) {
	rule.Phase = dualwrite.Copying
	all, err := dualwrite.Compile(append(slices.Clone(rec.Rules), rule))
	if err != nil {
		return nil, operator.Refuse(err.Error(), "correct the rule; `hashfold migrate discover` proposes some")
	}
	return all.All()[len(rec.Rules)], nil
}

// checkCluster refuses a rule whose keys a cluster would keep apart from their hashes.
func (m *Migrator) checkCluster(rule *dualwrite.Mapping) error {
	if m.pool.Current().Cluster() && !rule.SharesTag() {
		return operator.Refuse("Redis Cluster puts each key in the slot of its own name, so a key of "+label(rule.Rule)+
			" and its hash could not be changed in one step",
			"use keys that share their hash's tag, as user:{<id>}:<field> does, or a pool of plain Redis shards")
	}
	return nil
}

// checkStart applies the gates, and reports whether keys must move.
func (m *Migrator) checkStart(ctx context.Context, rec *control.Record, r StartRequest, found *Started) (moves bool, err error) {
	ctx, done := m.meter(ctx, r.Scan, r.Rule.DB, 0)
	defer done()
	rule, err := admit(rec, fresh(r.Rule))
	if err != nil {
		return false, err
	}
	if err := m.checkCluster(rule); err != nil {
		return false, err
	}
	if err := m.pool.CheckRights(ctx); err != nil {
		return false, err
	}
	if found.Names, err = plan.CheckNames(ctx, m.pool, rule); err != nil {
		return false, err
	}
	if err := checkCollisions(rule.Rule, found.Names); err != nil {
		return false, err
	}
	if found.Names.Collisions.Count > 0 && !r.Settled {
		if found.Conflicts, err = m.countConflicts(ctx, rule); err != nil {
			return false, err
		}
		if found.Conflicts.Count > 0 && r.Prefer == "" {
			return false, conflictRefusal(found.Conflicts)
		}
	}
	if moves = m.sharded(rec) && (found.Names.Move > 0 || !staysInPlace(rule, rec.Routing)); moves {
		_, err = m.mover.Check(ctx, with(rec.Layout, rule.Rule, dualwrite.Moving))
	}
	return moves, err
}

func rightsRefusal(missing []string) error {
	if len(missing) == 0 {
		return nil
	}
	return &control.RightsError{Missing: missing}
}

func checkCollisions(rule dualwrite.Rule, names plan.Names) error {
	if names.Collisions.Count == 0 || rule.Adopt {
		return nil
	}
	return operator.Refuse(humanize.Comma(names.Collisions.Count)+" keys already have the names that the rule's hashes would take",
		"name the hashes otherwise with --hash, or take existing hashes over with --adopt", names.Collisions.First...)
}

// adoptionTerms warns of keys that the application could no longer write.
func adoptionTerms(names plan.Names) []string {
	others := names.Unadoptable
	if others.Count == 0 {
		return nil
	}
	return []string{fmt.Sprintf("%s keys have the hashes' names but are not hashes (%s). Under the rule they can be read and deleted, "+
		"but every other write to them is refused. A narrower rule, as with <id:int>, may leave them out.",
		humanize.Comma(others.Count), strings.Join(others.First[:min(len(others.First), 5)], ", "))}
}

func conflictRefusal(conflicts plan.Examples) error {
	return operator.Refuse(humanize.Comma(conflicts.Count)+" keys differ from the field that their hash has already",
		"choose with --prefer string or --prefer hash; the other values are saved to a file first", conflicts.First...)
}

// staysInPlace reports whether every key that a rule could ever have is on its hash's shard anyway.
func staysInPlace(rule *dualwrite.Mapping, routing router.Spec) bool {
	return rule.SharesTag() && len(routing.Pins) == 0 && routing.Scheme != router.Ketama && routing.Scheme != router.Modula
}

func with(layout control.Layout, r dualwrite.Rule, phase dualwrite.Phase) control.Layout {
	r.Phase = phase
	layout.Rules = append(slices.Clone(layout.Rules), r)
	return layout
}

// openLedger forgets an earlier run of the rule.
func (m *Migrator) openLedger(ctx context.Context, rule dualwrite.Rule) error {
	memory, err := m.memory(ctx)
	if err != nil {
		return err
	}
	if err := m.flush(ctx); err != nil {
		return err
	}
	if slices.ContainsFunc(m.pool.Current().Record().Rules, TargetOf(rule).names) {
		return nil // another start came first
	}
	return m.note(ctx, rule, func(l *Ledger) { *l = Ledger{Started: time.Now(), MemoryBefore: memory} })
}

// begin puts a rule in force within a change.
func begin(rec *control.Record, rule dualwrite.Rule, moves bool, rate int) (Step, error) {
	if err := move.Idle(rec); err != nil {
		return Step{}, err
	}
	if moves {
		rule.Phase = dualwrite.Moving
		if err := move.Begin(rec, with(rec.Layout, rule, rule.Phase)); err != nil {
			return Step{}, err
		}
	} else {
		rule.Phase = phaseInPlace(rule)
		rec.Layout = with(rec.Layout, rule, rule.Phase)
	}
	if _, err := dualwrite.Compile(rec.Rules); err != nil {
		return Step{}, operator.Refuse(err.Error(), "see `hashfold migrate status`")
	}
	if !slices.Contains(rec.Started, rule.ID()) {
		rec.Started = append(rec.Started, rule.ID())
	}
	rec.Started = slices.DeleteFunc(rec.Started, func(id string) bool { return id == retiredMark(rule) })
	return addStartJob(rec, rule, rate), nil
}

func addStartJob(rec *control.Record, rule dualwrite.Rule, rate int) Step {
	return Step{Rule: rule, Job: job.Add(rec, "start "+label(rule), rate, startStage(rec, rule))}
}

// resume serves a start that is run again.
func resume(rec *control.Record, found, wanted dualwrite.Rule, rate int) (Step, error) {
	if found.Phase == dualwrite.Undoing {
		return Step{}, operator.Refuse(fmt.Sprintf("rule %s is being rolled back", label(found)), run("rollback", found)+" to its end first")
	}
	if Command("start", found) != Command("start", wanted) {
		return Step{}, operator.Refuse(fmt.Sprintf("rule %s is in force with other options", label(found)),
			"give the same options, or "+run("rollback", found)+" first", "in force: "+Command("start", found))
	}
	if found.Phase != dualwrite.Moving && found.Phase != dualwrite.Copying {
		return Step{Rule: found, Already: true}, nil
	}
	if j, ok := jobOf(rec, TargetOf(found)); ok {
		return Step{Rule: found, Job: j.ID, Already: true}, nil
	}
	return addStartJob(rec, found, rate), nil
}
