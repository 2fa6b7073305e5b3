package migration_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/backfill"
	"github.com/hashfold/hashfold/dualwrite/migration"
	"github.com/hashfold/hashfold/dualwrite/rollback"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/move"
	"github.com/hashfold/hashfold/internal/redistest"
)

func TestLifecycle(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		p := open(t, redistest.StartN(t, 3, redistest.WithVersion(v))...)
		p.LoadUsers(300)
		p.Do("set", "user:\xff\r\n:\x00", "\x00\xfe\r\n")
		p.Do("set", "user:2:empty", "")
		p.Do("rpush", "user:1:posts", "a")
		p.Do("set", "user:1:a:b", "not the rule's")
		before := p.Contents()

		if result := p.take(users, "start"); result.Counts[backfill.Stayed] == 0 {
			t.Errorf("the list was not counted: %v", result.Counts)
		}
		p.holds(folded(t, users, before, true))
		p.take(users, "rollback")
		p.holds(before)

		p.take(users, "start", "verify", "cutover", "finish")
		p.holds(folded(t, users, before, false))
		p.take(users, "rollback", "rollback")
		p.holds(before)
		p.refuses(users, "retire", "rolled back")

		p.take(users, "start", "start", "verify", "cutover", "cutover", "finish", "finish", "retire", "retire")
		p.holds(folded(t, users, before, false))
		p.refuses(users, "rollback", "retired")
		if s := p.status(users); s.Ending != migration.Retired || s.Next != "" {
			t.Errorf("status: %+v", s)
		}
	})
}

func TestExpiriesSurvive(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		p := open(t, redistest.StartN(t, 2, redistest.WithVersion(v))...)
		p.Do("set", "user:1:token", "t", "px", 1_000_000)
		p.Do("set", "user:1:far", "f", "pxat", int64(1)<<50)
		p.take(users, "start", "verify", "cutover", "finish")
		if p.Pool.Current().Server(0).FoldExpiry {
			p.holds(map[string]string{"user:1 token": "t", "user:1:far+": "f"})
		} else {
			p.holds(map[string]string{"user:1:token+": "t", "user:1:far+": "f"})
		}
		p.take(users, "rollback")
		p.holds(map[string]string{"user:1:token+": "t", "user:1:far+": "f"})
		if left, _ := p.Do("pttl", "user:1:token").Int64(); left < 500_000 || left > 1_000_000 {
			t.Errorf("PTTL is %d", left)
		}
	})
}

func TestRuleOptions(t *testing.T) {
	for name, rule := range map[string]dualwrite.Rule{
		"no dual write": {Template: "user:<id>:<field>", NoDualWrite: true},
		"fields":        {Template: "user:<id:int>:<field>", Fields: []string{"name", "e*", "age"}, Except: []string{"age"}},
		"hash":          {Template: "user:<id>:<field>", Hash: "profile:<id>"},
		"buckets":       {Template: "session:<field>", Buckets: 16},
		"one big hash":  {Template: "session:<field>"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := open(t, redistest.StartN(t, 2)...)
			p.LoadUsers(50)
			p.Load(3000, func(i int) []any { return []any{"set", fmt.Sprintf("session:%x", i), i} })
			before := p.Contents()
			p.take(rule, "start")
			p.holds(folded(t, rule, before, !rule.NoDualWrite))
			p.take(rule, "verify", "cutover", "finish")
			p.holds(folded(t, rule, before, false))
			p.take(rule, "rollback")
			p.holds(before)
		})
	}
}

func TestSeveralRulesAndDatabases(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	p := open(t, s)
	direct := redistest.Dial(t, s.Addr)
	direct.Do("MSET", "user:1:name", "zero", "post:1:title", "t")
	direct.Do("SELECT", "2")
	direct.Do("SET", "user:1:name", "two")
	posts, other := dualwrite.Rule{Template: "post:<id>:<field>"}, dualwrite.Rule{Template: users.Template, DB: 2}
	for _, rule := range []dualwrite.Rule{users, posts, other} {
		p.take(rule, "start")
	}
	direct.Expect(redistest.Bulk("two"), "HGET", "user:1", "name")
	p.refuses(dualwrite.Rule{Template: "user:<id:int>:<field>"}, "start", "overlaps")
	p.refuses(dualwrite.Rule{Template: "a:<id>:<field>", DB: 99}, "start", "no database 99")
	if _, err := p.Rollback(p.ctx, migration.Request{Target: migration.Target{Template: users.Template}}); err == nil || !strings.Contains(err.Error(), "--db") {
		t.Errorf("an ambiguous rule: %v", err)
	}
	p.take(users, "rollback")
	p.holds(map[string]string{"user:1:name": "zero", "post:1:title": "t", "post:1 title": "t"})
	direct.Expect(redistest.Bulk("two"), "HGET", "user:1", "name")
}

func TestRollbackInMidJob(t *testing.T) {
	for name, c := range map[string]struct {
		shards int
		before []string
		phase  dualwrite.Phase
	}{
		"move":     {3, nil, dualwrite.Moving},
		"backfill": {1, nil, dualwrite.Copying},
		"finish":   {2, []string{"start", "verify", "cutover"}, dualwrite.Finished},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := open(t, redistest.StartN(t, c.shards)...)
			p.LoadUsers(2000)
			before := p.Contents()
			p.take(users, c.before...)
			var err error
			if c.before == nil {
				_, err = p.Start(p.ctx, migration.StartRequest{Rule: users, Rate: 100})
			} else {
				_, err = p.Finish(p.ctx, migration.Request{Target: migration.TargetOf(users), Rate: 100})
			}
			if err != nil {
				t.Fatal(err)
			}
			redistest.Eventually(t, "the job to begin", func() bool {
				s := p.status(users)
				return s.Job.Seen > 0 && s.Phase == c.phase
			})
			slow := p.status(users)
			p.refuses(users, "verify", "hashfold job wait")
			p.take(users, "rollback")
			p.holds(before)
			if status, err := p.Jobs.Status(p.ctx, slow.Job.ID); err != nil || status.State != job.Cancelled {
				t.Errorf("the slow job: %v, %+v", err, status)
			}
		})
	}
}

func TestProgressIgnoresTheKeysThatAJobAdds(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		p := open(t, redistest.Start(t, redistest.WithVersion(v)))
		p.LoadUsers(2000)
		p.take(users, "start", "verify", "cutover", "finish")
		step, err := p.try(users, "rollback")
		p.done(step, err)
		if status, err := p.Jobs.Status(p.ctx, step.Job); err != nil || status.Seen < 1900 || status.Seen > 2100 {
			t.Errorf("a walk of 2,000 hashes: %v, %+v", err, status)
		}
	})
}

func TestRollbackLeavesFieldsThatHaveNoKey(t *testing.T) {
	t.Parallel()
	p := open(t, redistest.Start(t))
	p.Do("set", "user:1:name", "Ann")
	p.take(users, "start", "verify", "cutover", "finish")
	p.Do("hset", "user:1", "a:b", "new code's", "posts", "hidden")
	p.Do("rpush", "user:1:posts", "p")
	if result := p.take(users, "rollback"); result.Counts[rollback.Left] != 2 || len(result.Notes) != 1 {
		t.Errorf("result: %+v", result)
	}
	p.holds(map[string]string{"user:1:name": "Ann", "user:1:posts": "(list)", "user:1 a:b": "new code's", "user:1 posts": "hidden"})
}

func TestFinishBelievesTheField(t *testing.T) {
	t.Parallel()
	p := open(t, redistest.Start(t))
	p.Do("set", "user:1:name", "Ann")
	p.take(users, "start", "verify", "cutover")
	p.Do("set", "user:1:name", "stale")
	p.take(users, "finish")
	p.holds(map[string]string{"user:1 name": "Ann"})
}

func TestCluster(t *testing.T) {
	t.Parallel()
	p := open(t, redistest.StartCluster(t, 3, 0).Masters[0])
	p.Load(600, func(i int) []any { return []any{"set", fmt.Sprintf("user:{%d}:f%d", i/3, i%3), i} })
	before := p.Contents()
	p.refuses(users, "start", "Redis Cluster", "tag")
	if plan, err := p.Plan(p.ctx, migration.PlanRequest{Rule: users}); err != nil || len(plan.Obstacles) != 1 {
		t.Errorf("plan: %v, %v", err, plan.Obstacles)
	}
	tagged := dualwrite.Rule{Template: "user:{<id>}:<field>"}
	p.take(tagged, "start", "verify", "cutover", "finish")
	p.holds(folded(t, tagged, before, false))
	p.take(tagged, "rollback")
	p.holds(before)
}

func TestTaggedKeysNeedNoMove(t *testing.T) {
	t.Parallel()
	p := open(t, redistest.StartN(t, 2)...)
	p.Do("set", "user:{1}:name", "Ann")
	step, err := p.try(dualwrite.Rule{Template: "user:{<id>}:<field>"}, "start")
	if _, moved := p.done(step, err).Counts[move.Moved]; moved {
		t.Error("it began with a move")
	}
}

func TestBoot(t *testing.T) {
	t.Parallel()
	servers := redistest.StartN(t, 2)
	fleet := []*proxy{open(t, servers...), open(t, servers...), open(t, servers...)}
	bootAll := func() {
		var booting sync.WaitGroup
		for _, p := range fleet {
			booting.Go(func() {
				if err := p.Boot(t.Context(), users); err != nil {
					t.Error(err)
				}
			})
		}
		booting.Wait()
	}
	p := fleet[0]
	bootAll()
	if s := p.status(users); s.Phase != dualwrite.Synced {
		t.Fatalf("after boot: %+v", s)
	}
	p.take(users, "rollback")
	bootAll()
	if s := p.status(users); s.Ending != migration.RolledBack {
		t.Fatalf("after a rollback and a boot: %+v", s)
	}
	p.Do("set", "post:1", "in the way")
	if err := p.Boot(t.Context(), dualwrite.Rule{Template: "post:<id>:<field>"}); err == nil {
		t.Error("a collision did not stop the boot")
	}
}

func TestBootWaitsForOutsiders(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	p := open(t, s)
	outsider := redistest.Dial(t, s.Addr)
	outsider.Do("SET", "user:1:name", "Ann")
	if err := p.Boot(t.Context(), users); err != nil || len(p.Pool.Current().Record().Rules) > 0 {
		t.Fatalf("%v, %v", err, p.Pool.Current().Record().Rules)
	}
	outsider.Close()
	redistest.Eventually(t, "the rule to start", func() bool { return p.Do("hget", "user:1", "name").Val() == "Ann" })
}

func TestFullMemory(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		s := redistest.Start(t, redistest.WithVersion(v))
		p := open(t, s)
		p.LoadUsers(4000)
		before := p.Contents()
		limit := func(bytes int64) {
			if err := s.Client().ConfigSet(t.Context(), "maxmemory", fmt.Sprint(bytes)).Err(); err != nil {
				t.Fatal(err)
			}
		}
		limit(p.memory())
		step, err := p.try(users, "start")
		if err != nil {
			t.Fatal(err)
		}
		redistest.Eventually(t, "the backfill to pause", func() bool { return strings.Contains(p.status(users).Job.Reason, "memory") })
		limit(0)
		p.Wait(step.Job)
		p.take(users, "verify", "cutover")

		limit(1)
		p.take(users, "finish") // it is what frees memory
		p.holds(folded(t, users, before, false))
	})
}

func (p *proxy) memory() int64 {
	p.t.Helper()
	status, err := p.Status(p.ctx, migration.StatusRequest{})
	if err != nil || status.Memory == 0 {
		p.t.Fatalf("memory: %v", err)
	}
	return status.Memory
}
