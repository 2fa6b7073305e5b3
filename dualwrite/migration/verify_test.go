package migration_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/migration"
	"github.com/hashfold/hashfold/dualwrite/verify"
	"github.com/hashfold/hashfold/internal/redistest"
)

func (p *proxy) conflicts(r dualwrite.Rule) (all []verify.Conflict) {
	p.t.Helper()
	for request := (migration.ConflictsRequest{Rule: r}); !request.From.Done; {
		found, err := p.Conflicts(p.ctx, request)
		if err != nil {
			p.t.Fatal(err)
		}
		all, request.From = append(all, found.Conflicts...), found.Next
	}
	return all
}

func (p *proxy) overrule(r dualwrite.Rule, winner verify.Side, conflicts []verify.Conflict) int {
	p.t.Helper()
	done, err := p.Overrule(p.ctx, migration.OverruleRequest{Rule: r, Winner: winner, Conflicts: conflicts})
	if err != nil {
		p.t.Fatal(err)
	}
	return done.Count
}

func TestVerifyFindsAndRepairsEachKindOfDifference(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		p := open(t, redistest.StartN(t, 2, redistest.WithVersion(v))...)
		p.LoadUsers(200)
		p.Do("set", "user:9:token", "t", "ex", 1000)
		if result := p.take(users, "start", "verify"); result.Counts[verify.Differences] != 0 || result.Counts[verify.Compared] < 1001 {
			t.Fatalf("a clean pool: %+v", result)
		}
		p.Do("set", "user:1:name", "changed")
		p.Do("expire", "user:2:name", 1000)
		p.Do("hdel", "user:3", "name")
		p.Do("del", "user:4:name")
		p.Do("del", "user:5:name")
		p.Do("rpush", "user:5:name", "x")

		result := p.take(users, "verify")
		slices.Sort(result.Notes)
		for i, words := range []string{"different values", "different times", "no field", "no string", "not a string"} {
			if len(result.Notes) != 5 || !strings.HasPrefix(result.Notes[i], fmt.Sprintf("user:%d:name", i+1)) || !strings.Contains(result.Notes[i], words) {
				t.Fatalf("notes: %q", result.Notes)
			}
		}
		p.refuses(users, "cutover", "--repair")

		// A repair job overrules nothing.
		if counts := p.take(users, "repair").Counts; counts[verify.Repaired] != 2 || counts[verify.Differences] != 3 {
			t.Fatalf("repair: %v", counts)
		}
		conflicts := p.conflicts(users)
		if _, err := p.Overrule(p.ctx, migration.OverruleRequest{Rule: users, Winner: verify.Hash, Conflicts: conflicts}); err == nil {
			t.Error("the field won before cutover")
		}
		p.Do("hset", "user:1", "name", "newer, and not saved")
		if n := p.overrule(users, verify.String, conflicts); n != 2 {
			t.Errorf("overruled %d of %d", n, len(conflicts))
		}
		p.overrule(users, verify.String, p.conflicts(users))
		if result := p.take(users, "verify"); result.Counts[verify.Differences] != 0 {
			t.Fatalf("after the repair: %+v", result)
		}
		if got := p.Contents(); got["user:1 name"] != "changed" || got["user:2:name+"] != "name2" || got["user:4:name"] != "name4" {
			t.Errorf("%q, %q, %q", got["user:1 name"], got["user:2:name+"], got["user:4:name"])
		}

		p.take(users, "cutover")
		p.Do("set", "user:6:name", "stale")
		p.overrule(users, verify.Hash, p.conflicts(users))
		if got := p.Do("get", "user:6:name").Val(); got != "name6" {
			t.Errorf("after cutover the field must win, but the string is %q", got)
		}
	})
}

func TestAdopt(t *testing.T) {
	rule := dualwrite.Rule{Template: users.Template, Adopt: true}
	for _, winner := range []verify.Side{verify.String, verify.Hash} {
		t.Run(string(winner), func(t *testing.T) {
			t.Parallel()
			p := open(t, redistest.StartN(t, 3)...)
			want := map[string]string{"user:99": "a string", "user:99:name": "stays"}
			for id := range 20 { // enough for pairs on one shard and on two
				hash := fmt.Sprint("user:", id)
				p.Do("hset", hash, "name", "hash", "own", "o", "same", "s")
				p.Do("set", hash+":name", "string")
				p.Do("set", hash+":same", "s")
				for field, value := range map[string]string{"name": string(winner), "own": "o", "same": "s"} {
					want[hash+" "+field], want[hash+":"+field] = value, value
				}
			}
			p.Do("set", "user:99", "a string")
			p.Do("set", "user:99:name", "stays")
			p.refuses(rule, "start", "20 keys", "--prefer", "the string is string, the field is hash")

			started, err := p.Start(p.ctx, migration.StartRequest{Rule: rule, Prefer: winner})
			if err != nil || !started.Unsettled || len(p.Pool.Current().Record().Rules) > 0 {
				t.Fatalf("%v, %+v", err, started)
			}
			if n := p.overrule(rule, winner, p.conflicts(rule)); n != 20 {
				t.Errorf("overruled %d", n)
			}
			p.take(rule, "start", "verify", "cutover", "finish", "rollback")
			p.holds(want)
		})
	}
}

func TestBackfillNeverOverrulesAnAdoptedField(t *testing.T) {
	t.Parallel()
	p := open(t, redistest.Start(t))
	p.Do("hset", "user:1", "name", "hash")
	p.Do("set", "user:1:name", "string")
	rule := dualwrite.Rule{Template: users.Template, Adopt: true, NoDualWrite: true}
	started, err := p.Start(p.ctx, migration.StartRequest{Rule: rule, Prefer: verify.String, Settled: true})
	p.done(started.Step, err)
	p.holds(map[string]string{"user:1 name": "hash", "user:1:name": "string"})
	if result := p.take(rule, "verify"); result.Counts[verify.Differences] != 1 {
		t.Errorf("verify: %+v", result)
	}
}

func TestExportRestoresEveryField(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		p := open(t, redistest.StartN(t, 2, redistest.WithVersion(v))...)
		rule := dualwrite.Rule{Template: "s:<field>", NoDualWrite: true}
		// One hash, which takes several parts.
		p.Load(2500, func(i int) []any { return []any{"set", fmt.Sprintf("s:\xff\r\n%d", i), strings.Repeat("\x00\n", 500)} })
		if p.Pool.Current().Server(0).FoldExpiry {
			p.Do("set", "s:token", "t", "ex", 1000)
		}
		before := p.Contents()
		p.take(rule, "start")

		target := open(t, redistest.Start(t))
		conn, parts := redistest.Dial(t, target.Servers[0].Addr), 0
		for request := (migration.ExportRequest{Target: migration.TargetOf(rule)}); !request.From.Done; parts++ {
			part, err := p.Export(p.ctx, request)
			if err != nil {
				t.Fatal(err)
			}
			conn.Write(string(part.Commands))
			for range part.Keys {
				conn.Read()
			}
			request.From = part.Next
		}
		if target.holds(before); parts < 2 {
			t.Errorf("%d parts", parts)
		}
	})
}
