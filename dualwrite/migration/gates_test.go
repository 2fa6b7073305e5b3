package migration_test

import (
	"cmp"
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/migration"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/operator"
	"github.com/hashfold/hashfold/internal/redistest"
)

// asks expects a step to need consent to a term with these words.
func (p *proxy) asks(r dualwrite.Rule, step, words string) {
	p.t.Helper()
	without := *p
	without.ctx = p.t.Context()
	_, err := without.try(r, step)
	if consent, ok := errors.AsType[*operator.Consent](err); !ok || !strings.Contains(strings.Join(consent.Terms, "\n"), words) {
		p.t.Fatalf("%s: got %v, want to be asked about %q", step, err, words)
	}
}

func TestStepsComeInOrder(t *testing.T) {
	t.Parallel()
	p := open(t, redistest.Start(t))
	p.LoadUsers(10)
	p.Do("sadd", "user:1:tags", "a")
	for _, step := range []string{"verify", "cutover", "finish", "retire", "rollback"} {
		p.refuses(users, step, "no rule")
	}
	p.take(users, "start")
	p.refuses(dualwrite.Rule{Template: users.Template, Buckets: 2}, "start", "other options")
	p.refuses(users, "cutover", "hashfold migrate verify 'user:<id>:<field>'")
	p.refuses(users, "finish", "hashfold migrate verify")
	p.take(users, "verify")
	p.refuses(users, "retire", "hashfold migrate cutover")
	p.asks(users, "cutover", "HGETALL")
	p.take(users, "cutover")
	p.refuses(users, "retire", "hashfold migrate finish")
	p.asks(users, "finish", "deleted")
	p.take(users, "finish")
	p.asks(users, "retire", "final")

	// An old verify says nothing about a new run.
	p.take(users, "rollback", "start")
	p.refuses(users, "cutover", "not been verified")
}

func TestDryRunsChangeNothing(t *testing.T) {
	t.Parallel()
	p := open(t, redistest.StartN(t, 2)...)
	p.LoadUsers(20)
	dry := migration.Request{Target: migration.TargetOf(users), DryRun: true}
	unchanged := func(step func() (migration.Step, error)) {
		t.Helper()
		contents, version := p.Contents(), p.Pool.Current().Record().Version
		if done, err := step(); err != nil || !done.DryRun || done.Job != 0 || p.Pool.Current().Record().Version != version {
			t.Fatalf("%v, %+v", err, done)
		}
		p.holds(contents)
	}
	unchanged(func() (migration.Step, error) {
		started, err := p.Start(t.Context(), migration.StartRequest{Rule: users, DryRun: true})
		return started.Step, err
	})
	p.take(users, "start", "verify")
	unchanged(func() (migration.Step, error) { return p.Cutover(t.Context(), migration.CutoverRequest{Request: dry}) })
	p.take(users, "cutover")
	unchanged(func() (migration.Step, error) { return p.Finish(t.Context(), dry) })
	p.take(users, "finish")
	unchanged(func() (migration.Step, error) { return p.Retire(t.Context(), dry) })
	unchanged(func() (migration.Step, error) { return p.Rollback(t.Context(), dry) })
}

func TestStartGates(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	p := open(t, s)
	p.Do("set", "user:7", "a live string")
	p.refuses(users, "start", "user:7", "--hash", "--adopt")
	p.asks(dualwrite.Rule{Template: users.Template, Adopt: true}, "start", "are not hashes (user:7)")
	p.refuses(dualwrite.Rule{Template: "user:<id>"}, "start", "<field>")
	p.Do("del", "user:7")

	outsider := redistest.Dial(t, s.Addr)
	outsider.Do("SET", "user:1:name", "Ann")
	p.asks(users, "start", outsider.Socket.LocalAddr().String())
	p.take(users, "start", "verify")
	outsider.Do("GET", "user:1:name")
	p.asks(users, "cutover", outsider.Socket.LocalAddr().String())
}

func TestAKeyThatStartMissedIsLeftWhole(t *testing.T) {
	for _, shards := range []int{1, 2} {
		t.Run(strconv.Itoa(shards), func(t *testing.T) {
			t.Parallel()
			p := openIdle(t, redistest.StartN(t, shards)...)
			p.LoadUsers(20)
			want := p.Contents()
			step, err := p.try(users, "start")
			if err != nil {
				t.Fatal(err)
			}
			p.Do("hset", "user:7", "name", "not the string's")
			want["user:7 name"] = "not the string's"
			p.Go(p.Jobs.Run)
			if status, err := p.Jobs.Wait(p.ctx, step.Job); err != nil || status.State != job.Failed || !strings.Contains(status.Reason, "(user:7)") {
				t.Errorf("%v, %+v", err, status)
			}
			if s := p.status(users); s.Ending != migration.RolledBack {
				t.Errorf("status: %+v", s)
			}
			p.holds(want)
		})
	}
}

func TestRollbackBeforeTheRecheckUnfoldsNothing(t *testing.T) {
	for _, shards := range []int{1, 2} {
		t.Run(strconv.Itoa(shards), func(t *testing.T) {
			t.Parallel()
			p := openIdle(t, redistest.StartN(t, shards)...)
			tagged := dualwrite.Rule{Template: "user:{<id>}:<field>"}
			step, err := p.try(tagged, "start")
			if err := cmp.Or(err, p.Jobs.Cancel(p.ctx, step.Job)); err != nil {
				t.Fatal(err)
			}
			p.Do("hset", "user:{7}", "name", "Ann")
			p.Go(p.Jobs.Run)
			p.take(tagged, "rollback")
			p.holds(map[string]string{"user:{7} name": "Ann"})
			p.refuses(tagged, "start", "user:{7}")
		})
	}
}

func TestCancelledVerifyLeavesNoVerdict(t *testing.T) {
	t.Parallel()
	p := open(t, redistest.Start(t))
	p.Do("eval", "for i = 1, 200 do redis.call('SET', 'user:' .. i .. ':name', i) end return 1", 0)
	p.take(users, "start", "verify")
	slow := migration.VerifyRequest{Request: request(users)}
	slow.Rate = 5
	step, err := p.Verify(p.ctx, slow)
	redistest.Eventually(t, "the verify to begin", func() bool { return p.status(users).Verified == nil })
	if err := cmp.Or(err, p.Jobs.Cancel(p.ctx, step.Job)); err != nil {
		t.Fatal(err)
	}
	p.refuses(users, "cutover", "has not been verified")
}

func TestCutoverSeesTheFleetsCounts(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	p, other := open(t, s), open(t, s)
	p.take(users, "start", "verify")

	p.tally.For(users.ID()).Differences.Add(2) // not flushed yet
	p.refuses(users, "cutover", "2 commands have met a difference")
	p.take(users, "verify")

	counters := other.tally.For(users.ID())
	counters.Commands.Add(5)
	counters.HashNameUses.Add(3)
	redistest.Eventually(t, "the other proxy's counts", func() bool { return p.status(users).HashNameUses > 0 })
	if s := other.status(users); s.Counts != (migration.Counts{Commands: 5, Differences: 2, HashNameUses: 3}) || s.LastUse.IsZero() || s.MemoryBefore == 0 {
		t.Errorf("status: %+v", s)
	}
	p.take(users, "verify")
	p.refuses(users, "cutover", "3 commands have used the hashes' names", "--ignore-name-uses")
	p.done(p.Cutover(p.ctx, migration.CutoverRequest{Request: request(users), IgnoreNameUses: true}))

	p.take(users, "rollback", "start")
	if s := p.status(users); s.Counts != (migration.Counts{}) {
		t.Errorf("a new run has old counts: %+v", s.Counts)
	}
}

func TestCommandQuotesForAShell(t *testing.T) {
	rule := dualwrite.Rule{Template: "it's:<id>:<field>", Fields: []string{"a*", "b"}, Hash: "h\x1b:<id>", DB: 3, Buckets: 8}
	want := `hashfold migrate start 'it'\''s:<id>:<field>' --db 3 --hash $'h\x1b:<id>' --fields 'a*,b' --buckets 8`
	if got := migration.Command("start", rule); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
