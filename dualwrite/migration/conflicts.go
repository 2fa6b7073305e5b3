package migration

import (
	"context"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/plan"
	"github.com/hashfold/hashfold/dualwrite/verify"
	"github.com/hashfold/hashfold/internal/operator"
)

// Overruling a value takes two requests, so that the operator's side can save
// it in between. They serve `start --prefer` and `verify --repair` alike.

// ConflictsRequest asks for the next part of a rule's conflicts.
type ConflictsRequest struct {
	// Rule need not be in force. If it is, only its template and database count.
	Rule dualwrite.Rule `json:"rule"`
	From verify.Tour    `json:"from"`
	// Limit, if set, ends the part after about that many keys.
	Limit int `json:"limit,omitempty"`
}

// Conflicts lists keys whose string and field disagree, with both values.
func (m *Migrator) Conflicts(ctx context.Context, r ConflictsRequest) (verify.Found, error) {
	rule, _, err := m.mapping(ctx, r.Rule)
	if err != nil {
		return verify.Found{}, err
	}
	return verify.FindConflicts(ctx, m.pool, rule, r.From, r.Limit)
}

// OverruleRequest asks for conflicts to be mended. The caller has saved them.
type OverruleRequest struct {
	Rule dualwrite.Rule `json:"rule"`
	// Winner must be the copy that clients see, if the rule is in force.
	Winner    verify.Side       `json:"winner"`
	Conflicts []verify.Conflict `json:"conflicts"`
}

// Overruled counts the conflicts that were mended. The others had changed since they were listed.
type Overruled struct {
	Count int `json:"count"`
}

// Overrule makes the losing copies agree with the winners.
func (m *Migrator) Overrule(ctx context.Context, r OverruleRequest) (Overruled, error) {
	rule, inForce, err := m.mapping(ctx, r.Rule)
	if err != nil {
		return Overruled{}, err
	}
	if r.Winner != verify.String && r.Winner != verify.Hash || inForce && r.Winner != Winner(rule.Rule) {
		return Overruled{}, operator.Refuse("that is not the copy that clients see", "run the command again")
	}
	count, err := verify.Overrule(ctx, m.pool, rule, r.Winner, r.Conflicts)
	return Overruled{count}, err
}

// Winner is the copy that clients see, of a rule in force.
func Winner(r dualwrite.Rule) verify.Side {
	if r.Opened {
		return verify.Hash
	}
	return verify.String
}

// mapping compiles a rule: the one in force, if there is one.
func (m *Migrator) mapping(ctx context.Context, r dualwrite.Rule) (rule *dualwrite.Mapping, inForce bool, err error) {
	rec, err := m.record(ctx)
	if err != nil {
		return nil, false, err
	}
	if found, err := find(rec, TargetOf(r)); err == nil {
		rule, err = dualwrite.NewMapping(found)
		return rule, true, err
	}
	rule, err = admit(rec, fresh(r))
	return rule, false, err
}

func (m *Migrator) countConflicts(ctx context.Context, rule *dualwrite.Mapping) (all plan.Examples, err error) {
	for found := (verify.Found{}); !found.Next.Done; {
		if found, err = verify.FindConflicts(ctx, m.pool, rule, found.Next, 0); err != nil {
			return all, err
		}
		for _, c := range found.Conflicts {
			all.Add(c.Describe)
		}
	}
	return all, nil
}
