package migration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/internal/rig"
	"github.com/hashfold/hashfold/dualwrite/migration"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/move"
	"github.com/hashfold/hashfold/internal/operator"
	"github.com/hashfold/hashfold/internal/redistest"
)

var users = dualwrite.Rule{Template: "user:<id>:<field>"}

// A proxy is a Migrator with all that it needs. Its ctx gives consent.
type proxy struct {
	*rig.Rig
	*migration.Migrator
	t     *testing.T
	ctx   context.Context
	tally *dualwrite.Tally
}

func open(t *testing.T, servers ...*redistest.Server) *proxy {
	p := openIdle(t, servers...)
	p.Go(p.Jobs.Run)
	return p
}

// openIdle returns a proxy that runs no jobs yet.
func openIdle(t *testing.T, servers ...*redistest.Server) *proxy {
	r := rig.Open(t, servers...)
	p := &proxy{Rig: r, t: t, ctx: operator.WithConsent(t.Context()), tally: new(dualwrite.Tally)}
	p.Migrator = migration.New(migration.Options{Pool: r.Pool, Jobs: r.Jobs, Mover: move.New(r.Pool, r.Jobs), Tally: p.tally})
	r.Go(p.Run)
	return p
}

func request(r dualwrite.Rule) migration.Request {
	return migration.Request{Target: migration.TargetOf(r)}
}

// done waits for the job of a step that must have been taken.
func (p *proxy) done(step migration.Step, err error) job.Result {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
	if step.Job == 0 {
		return job.Result{}
	}
	return p.Wait(step.Job)
}

// take takes steps by their names, and returns the last one's result.
func (p *proxy) take(r dualwrite.Rule, steps ...string) (result job.Result) {
	p.t.Helper()
	for _, step := range steps {
		result = p.done(p.try(r, step))
	}
	return result
}

func (p *proxy) try(r dualwrite.Rule, step string) (migration.Step, error) {
	switch step {
	case "start":
		started, err := p.Start(p.ctx, migration.StartRequest{Rule: r})
		return started.Step, err
	case "verify", "repair":
		return p.Verify(p.ctx, migration.VerifyRequest{Request: request(r), Repair: step == "repair"})
	case "cutover":
		return p.Cutover(p.ctx, migration.CutoverRequest{Request: request(r)})
	case "finish":
		return p.Finish(p.ctx, request(r))
	case "retire":
		return p.Retire(p.ctx, request(r))
	case "rollback":
		return p.Rollback(p.ctx, request(r))
	}
	return migration.Step{}, fmt.Errorf("no step %s", step)
}

// refuses expects a step to be refused, with a next step and all the words.
func (p *proxy) refuses(r dualwrite.Rule, step string, words ...string) {
	p.t.Helper()
	_, err := p.try(r, step)
	if refusal, ok := errors.AsType[*operator.Refusal](err); !ok || refusal.Next == "" {
		p.t.Fatalf("%s: got %v, want a refusal that names the next step", step, err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			p.t.Errorf("%s: the refusal lacks %q: %v", step, word, err)
		}
	}
}

func (p *proxy) status(r dualwrite.Rule) migration.RuleStatus {
	p.t.Helper()
	status, err := p.Status(p.ctx, migration.StatusRequest{Target: migration.TargetOf(r)})
	if err != nil {
		p.t.Fatal(err)
	}
	return status.Rules[0]
}

func (p *proxy) holds(want map[string]string) {
	p.t.Helper()
	got := p.Contents()
	if len(got) != len(want) && len(got) > 100 {
		p.t.Fatalf("the pool holds %d values, want %d", len(got), len(want))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		p.t.Fatalf("the pool's contents (-want +got):\n%.2000s", diff)
	}
}

// folded returns contents as they should be once a rule has been through them.
// Keys that expire are left to the caller.
func folded(t *testing.T, r dualwrite.Rule, contents map[string]string, keepStrings bool) map[string]string {
	rule, err := dualwrite.NewMapping(r)
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]string{}
	for key, value := range contents {
		var arena []byte
		hash, field, ok := rule.Split([]byte(key), &arena)
		if ok = ok && !strings.HasSuffix(key, "+") && !strings.HasPrefix(value, "("); ok {
			want[string(hash)+" "+string(field)] = value
		}
		if !ok || keepStrings {
			want[key] = value
		}
	}
	return want
}
