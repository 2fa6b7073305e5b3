package fault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/migration"
	"github.com/hashfold/hashfold/dualwrite/verify"
	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/operator"
	"github.com/hashfold/hashfold/internal/reshard"
)

const (
	usersRule    = "user:<id>:<field>"
	sessionsRule = "session:<field>"
)

// admin is one of two operators, who contend for the pool's one move. Each
// repeats a step, through any proxy, until it is taken.
type admin struct {
	*world
	ctx context.Context
	// plan makes the choices that should not depend on how often a step is repeated.
	plan, luck dice
}

func (w *world) newAdmin(id int) *admin {
	return &admin{world: w, ctx: operator.WithConsent(w.work), plan: w.dice('p', id), luck: w.dice('l', id)}
}

// stage is how far a migration goes.
type stage int

const (
	begun stage = iota // its first job is still running
	synced
	cutOver
	finishing // the job that drops the strings is still running
	finished
)

// migrateUsers rolls one migration back, and leaves a second wherever it gets to.
func (a *admin) migrateUsers() {
	rule := dualwrite.Rule{Template: usersRule, NoDualWrite: a.plan.oneIn(2)}
	a.migrate(rule, pick(a.plan, begun, synced, cutOver, finishing, finished, finished))
	a.rollBack(rule)
	rule.NoDualWrite = !rule.NoDualWrite
	a.migrate(rule, pick(a.plan, synced, cutOver, finished, finished))
	a.verify(rule)
}

func (a *admin) reshardAndMigrateSessions() {
	pool, spare := slices.Clone(a.shards[:serverCount-1]), a.shards[serverCount-1]
	rule := dualwrite.Rule{Template: sessionsRule, Buckets: 8, NoDualWrite: a.plan.oneIn(2)}
	for _, task := range a.plan.Perm(3) {
		clock.Sleep(a.ctx, a.plan.millis(0, 500))
		switch task {
		case 0:
			if a.reshard("add", spare) {
				pool = append(pool, spare)
			}
		case 1:
			a.reshard("remove", pick(a.plan, pool...))
		default:
			if a.migrate(rule, pick(a.plan, synced, cutOver, finished)); a.plan.oneIn(2) {
				a.rollBack(rule)
			}
		}
	}
}

// rate spreads a job over a few hundred milliseconds, most of the time.
func (a *admin) rate() int { return pick(a.plan, 0, 500, 1000, 2000) }

func (a *admin) request(rule dualwrite.Rule) migration.Request {
	return migration.Request{Target: migration.TargetOf(rule), Rate: a.rate()}
}

// tempt lets faults loose on the step that follows.
func (a *admin) tempt() {
	for range faultsPerStep {
		select {
		case a.licences <- struct{}{}:
		default:
		}
	}
}

func (a *admin) migrate(rule dualwrite.Rule, goal stage) {
	started := insist[migration.Started](a, migration.VerbStart, migration.StartRequest{Rule: rule, Rate: a.rate()})
	if goal == begun {
		clock.Sleep(a.ctx, a.plan.millis(0, 300))
		return
	}
	a.await(started.Job)
	if a.done("start", rule.Template); goal == synced {
		return
	}
	cutover := migration.CutoverRequest{Request: a.request(rule)}
	a.verify(rule)
	a.until("cutover", func() error {
		_, err := call[migration.Step](a, migration.VerbCutover, cutover)
		if a.evicts && refused(err, "has not been verified") {
			a.verify(rule) // its verdict was evicted
		}
		return err
	})
	if a.done("cutover", rule.Template); rule.Template == usersRule && !a.t.Failed() {
		a.names.open.Store(true)
		clock.Sleep(a.ctx, a.plan.millis(100, 400))
	}
	if goal == cutOver {
		return
	}
	step := insist[migration.Step](a, migration.VerbFinish, a.request(rule))
	if goal == finished {
		a.await(step.Job)
		a.done("finish", rule.Template)
	}
	clock.Sleep(a.ctx, a.plan.millis(0, 300))
}

// verify must find nothing, unless eviction has taken one copy of a key.
func (a *admin) verify(rule dualwrite.Rule) {
	request := migration.VerifyRequest{Request: migration.Request{Target: migration.TargetOf(rule)}, Repair: a.evicts}
	result := a.await(insist[migration.Step](a, migration.VerbVerify, request).Job)
	if n := result.Counts[verify.Differences]; n > 0 {
		a.t.Errorf("verify found %d differences: %q", n, result.Notes)
	}
	for _, status := range insist[migration.Status](a, migration.VerbStatus, migration.StatusRequest{Target: request.Target}).Rules {
		if status.Differences > 0 {
			a.t.Errorf("%d commands found that the two copies of a key differ", status.Differences)
		}
	}
	a.done("verify", rule.Template)
}

func (a *admin) rollBack(rule dualwrite.Rule) {
	if rule.Template == usersRule {
		a.names.close()
	}
	a.await(insist[migration.Step](a, migration.VerbRollback, a.request(rule)).Job)
	a.done("rollback", rule.Template)
}

// reshard adds or removes a shard, and reports false if it cancelled that on the way.
func (a *admin) reshard(verb string, s *shard) bool {
	request := reshard.Request{Name: s.name, Rate: a.rate()}
	if verb == "add" {
		request.Addr = s.relay.Addr
	}
	var id int
	a.tempt()
	a.until(verb, func() error {
		response, err := call[reshard.Response](a, "shard."+verb, request)
		if id = response.Job; refused(err, "there is no shard named") {
			return nil // an earlier try removed it
		}
		return err
	})
	if a.plan.oneIn(4) && id != 0 {
		clock.Sleep(a.ctx, a.plan.millis(0, 200))
		_, _ = call[job.Status](a, "job.cancel", job.Request{ID: id}) // it may be too late, or be lost
	}
	a.tempt()
	a.await(id)
	var member bool
	a.until("shard list", func() error {
		list, err := call[reshard.Listing](a, "shard.list", struct{}{})
		i := slices.IndexFunc(list.Shards, func(listed reshard.Shard) bool { return listed.Name == s.name })
		if member = i >= 0; member && list.Shards[i].Change != "" {
			return errors.New("the shard is still " + list.Shards[i].Change)
		}
		return err
	})
	if member != (verb == "add") {
		a.done("cancel", s.name)
		return false
	}
	a.done(verb, s.name)
	return true
}

// await waits for a job's end.
func (a *admin) await(id int) (status job.Status) {
	if id == 0 {
		return status
	}
	a.until(fmt.Sprint("job ", id), func() (err error) {
		status, err = operator.Call[job.Status](a.ctx, a.proxy().operator, "job.status", job.Request{ID: id})
		switch {
		case a.evicts && refused(err, "there is no job"):
			return nil // its result was evicted
		case err == nil && !status.State.Ended():
			return fmt.Errorf("%s, %s: %s %s", status.Title, status.Kind, status.State, status.Reason)
		}
		return err
	})
	if status.State == job.Failed {
		a.t.Errorf("job %d (%s) failed: %s", id, status.Title, status.Reason)
	}
	return status
}

// until repeats try until it succeeds, or the seed has failed.
func (a *admin) until(what string, try func() error) {
	a.watchdog.Reset(stepLimit)
	for last := ""; !a.t.Failed(); {
		err := try()
		switch {
		case err == nil || a.t.Failed():
			return
		case !clock.Sleep(a.ctx, 30*time.Millisecond):
			a.t.Errorf("%s did not succeed, though all had healed: %s", what, last)
		case err.Error() != last:
			last = err.Error()
			a.event("%s: %s", what, strings.ReplaceAll(last, "\n", " "))
		}
	}
}

func (a *admin) done(step, subject string) {
	if !a.t.Failed() {
		a.steps.add(step, 1)
		a.event("done: %s %s", step, subject)
	}
}

// proxy mostly avoids a frozen one, so that changes happen behind its back.
func (a *admin) proxy() *proxy {
	for {
		if p := pick(a.luck, a.proxies...); !p.broken.Load() || a.luck.oneIn(50) {
			return p
		}
	}
}

// call sends a request, and now and then sends it through a second proxy at the same moment.
func call[Response, Request any](a *admin, verb string, request Request) (Response, error) {
	var twin sync.WaitGroup
	defer twin.Wait()
	if a.luck.oneIn(4) {
		p := a.proxy()
		twin.Go(func() { _, _ = operator.Call[Response](a.ctx, p.operator, verb, request) })
	}
	return operator.Call[Response](a.ctx, a.proxy().operator, verb, request)
}

func insist[Response, Request any](a *admin, verb string, request Request) (response Response) {
	a.tempt()
	a.until(verb, func() (err error) {
		if response, err = call[Response](a, verb, request); err == nil {
			text, _ := json.Marshal(request) // it has just been sent as JSON
			a.event("taken: %s %s", verb, text)
		}
		return err
	})
	return response
}

func refused(err error, cause string) bool {
	refusal, ok := errors.AsType[*operator.Refusal](err)
	return ok && strings.Contains(refusal.Cause, cause)
}
