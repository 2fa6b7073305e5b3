package discover

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/internal/rig"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/redistest"
)

func TestPropose(t *testing.T) {
	r := rig.Open(t, redistest.StartN(t, 2, redistest.WithArgs("--rename-command", "KEYS", ""))...)
	r.LoadUsers(1000)
	r.Load(1000, func(i int) []any { return []any{"set", fmt.Sprintf("session:%08x", i*7919), "s"} })
	r.Load(100, func(i int) []any { return []any{"set", fmt.Sprintf("doc:id:%d:body", i), strings.Repeat("x", 100)} })
	r.Load(100, func(i int) []any { return []any{"rpush", fmt.Sprintf("queue:%d:jobs", i), "j"} })
	propose := func() (got []string) {
		reports, err := Propose(t.Context(), r.Pool, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, r := range reports {
			got = append(got, fmt.Sprintf("%s, %d buckets, %d keys, pays %v", r.Rule.Template, r.Rule.Buckets, r.Keys, r.Pays))
		}
		return got
	}
	want := []string{
		"user:<id:int>:<field>, 0 buckets, 5000 keys, pays true",
		"session:<field>, 8 buckets, 1000 keys, pays true",
		"doc:id:<id:int>:<field>, 0 buckets, 100 keys, pays false",
	}
	if diff := cmp.Diff(want, propose()); diff != "" {
		t.Error(diff)
	}

	_, err := r.Pool.Change(t.Context(), func(rec *control.Record) error {
		rec.Rules = []dualwrite.Rule{{Template: "user:<id>:<field>", Phase: dualwrite.Copying}}
		return nil
	})
	if diff := cmp.Diff(want[1:], propose()); err != nil || diff != "" {
		t.Errorf("beside a rule in force: %v\n%s", err, diff)
	}
}
