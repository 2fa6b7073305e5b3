package plan

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/internal/rig"
	"github.com/hashfold/hashfold/internal/redistest"
)

func survey(t *testing.T, r *rig.Rig, rule dualwrite.Rule) Report {
	t.Helper()
	mapping, err := dualwrite.NewMapping(rule)
	if err != nil {
		t.Fatal(err)
	}
	reports, err := Survey(t.Context(), r.Pool, mapping)
	if err != nil {
		t.Fatal(err)
	}
	return reports[0]
}

func advises(t *testing.T, r Report, words ...string) {
	t.Helper()
	for _, word := range words {
		if advice := strings.Join(r.Advice, "\n"); !strings.Contains(advice, word) {
			t.Errorf("the advice lacks %q:\n%s", word, advice)
		}
	}
}

func TestSurvey(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		r := rig.Open(t, redistest.StartN(t, 2, redistest.WithVersion(v))...)
		r.LoadUsers(400)
		r.Do("rpush", "user:1:posts", "p")
		r.Do("set", "user:1:token", "t", "ex", 1000)
		r.Do("set", "user:2", "in the way")
		r.Do("set", "user:3:bio", strings.Repeat("x", 200))
		r.Load(3000, func(i int) []any { return []any{"set", fmt.Sprint("session:", i), "s"} })
		r.Load(500, func(i int) []any { return []any{"set", fmt.Sprintf("doc:%d:body", i), strings.Repeat("x", 100)} })
		before := r.Contents()

		users := survey(t, r, dualwrite.Rule{Template: "user:<id>:<field>", Adopt: true})
		stay := Stay{Type: 1, Expiry: 1, Hash: 5}
		if users.Servers[0].FoldsExpiry {
			stay.Expiry = 0
		}
		if users.Keys != 2003 || users.Stay != stay || users.Fold != 1997-stay.Expiry || users.Hashes != 399 || !users.Pays ||
			users.Move < 800 || users.Move > 1200 || users.Types["list"] != 1 || users.Fields[0].Keys != 399 ||
			!cmp.Equal(users.Collisions, Examples{1, []string{"user:2"}}) || users.Encoding.LongValue != 1 {
			t.Errorf("%+v", users)
		}
		setting := "hash-max-listpack-value to 256"
		if v == redistest.Redis62 {
			setting = "hash-max-ziplist-value to 256"
		}
		advises(t, users, setting)

		flat := survey(t, r, dualwrite.Rule{Template: "session:<field>"})
		advises(t, flat, "--buckets 32", "over 1,000 fields (session about 3,000)")
		if spread := survey(t, r, dualwrite.Rule{Template: "session:<field>", Buckets: flat.Encoding.Buckets}); len(spread.Advice) > 0 || !spread.Pays {
			t.Errorf("with the advised buckets: %q", spread.Advice)
		}
		advises(t, survey(t, r, dualwrite.Rule{Template: "doc:<id>:<field>"}), "would not pay")
		advises(t, survey(t, r, dualwrite.Rule{Template: "usr:<id>:<field>"}), "No key matches")
		if diff := cmp.Diff(before, r.Contents()); diff != "" {
			t.Errorf("a survey changed the pool:\n%s", diff)
		}
	})
}

func TestHashesAreEstimatedInBoundedMemory(t *testing.T) {
	const small, giant = 200_000, 50_000
	hs, m := newHashes(), &model{quantum: 8}
	meet := func(name string) {
		if s := hs.meet([]byte(name), 0); s != nil {
			m.add(s, text{size: 4}, text{size: 10}, false)
		}
	}
	for round := range 3 {
		for id := range small {
			if meet(fmt.Sprint("user:", id)); round == 1 && id < giant {
				meet("giant")
			}
		}
	}
	var count, largest float64
	hs.each(func(_ string, h *followed, weight float64) {
		count, largest = count+weight, max(largest, float64(h.fields))
	})
	if math.Abs(count/small-1) > 0.02 || math.Abs(largest/giant-1) > 0.02 || len(hs.sample) > mostSampled {
		t.Errorf("%.0f hashes from a sample of %d, the largest with %.0f fields", count, len(hs.sample), largest)
	}
}

func TestWatch(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		servers := redistest.StartN(t, 2, redistest.WithVersion(v))
		r := rig.Open(t, servers...)
		ep, apart := r.Pool.Current(), ""
		for id := 2; apart == ""; id++ {
			if hash := fmt.Sprint("user:", id); ep.Place([]byte(hash)) != ep.Place([]byte("user:1")) {
				apart = hash + ":name"
			}
		}
		commands := [][]string{
			{"GET", "user:1:name"}, {"MGET", "user:1:name", apart}, {"RENAME", "user:1:a", "user:1:b"}, {"GET", "other"},
			{"DEL", "user:\xff \"1"}, {"RENAME", "user:1:name", apart}, {"SORT", "ids", "BY", "user:*:age"},
			{"MULTI"}, {"INCR", "user:1:n"}, {"GET", apart}, {"EXEC"},
			{"EVAL", "redis.call('GET', KEYS[1]) return redis.call('STRLEN', 'user:1:hidden')", "1", "user:1:name"},
		}
		want := map[string]string{
			"DEL": usesHashName + `: "user:\xff \"1"`, "RENAME": spansShards + ": user:1:name", "SORT": sortPattern + ": user:*:age",
			"MULTI": spansShards + ": user:1:n", "STRLEN": undeclared + ": user:1:hidden",
		}
		conn, got := redistest.Dial(t, servers[0].Addr), map[string]string{}
		redistest.Eventually(t, "a watch that sees a whole round", func() bool {
			done := make(chan Traffic)
			go func() {
				traffic, err := Watch(t.Context(), r.Pool, dualwrite.Rule{Template: "user:<id>:<field>", Phase: dualwrite.Copying}, 300*time.Millisecond)
				if err != nil {
					t.Error(err)
				}
				done <- traffic
			}()
			time.Sleep(100 * time.Millisecond)
			for _, command := range commands {
				conn.Do(command...)
			}
			traffic := <-done
			clear(got)
			for _, refused := range traffic.Refused {
				got[refused.Command] = refused.Reason + ": " + refused.Example
			}
			return traffic.Commands == 10 && traffic.Legacy == 7 && len(got) >= len(want)
		})
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	})
}
