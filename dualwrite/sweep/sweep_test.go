package sweep

import (
	"errors"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/internal/rig"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/operator"
	"github.com/hashfold/hashfold/internal/redistest"
)

const (
	past   = `{"exp":1000000000}`
	future = `{"exp":"2999-01-01T00:00:00Z"}`
)

func open(t *testing.T, servers ...*redistest.Server) (*rig.Rig, func(Request) map[string]int64) {
	r := rig.Open(t, servers...)
	s := New(r.Pool, r.Jobs)
	r.Go(r.Jobs.Run)
	return r, func(request Request) map[string]int64 {
		t.Helper()
		started, err := s.Start(t.Context(), request)
		if err != nil {
			t.Fatal(err)
		}
		return r.Wait(started.Job).Counts
	}
}

func TestSweep(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		r, sweep := open(t, redistest.StartN(t, 2, redistest.WithVersion(v))...)
		key := "sessions\xff"
		r.Load(6000, func(i int) []any {
			return []any{"hset", key, fmt.Sprint([]string{"web:", "app:"}[i%2], i), []string{past, future, "\x00junk"}[i%3]}
		})
		request := Request{Key: []byte(key), ExpiredBy: "exp"}
		if got := sweep(request); got[Found] != 2000 || got[Deleted] != 0 || got[Unjudged] != 2000 || got[Left] != 6000 || got[Rounds] < 2 {
			t.Errorf("dry run: %v", got)
		}
		request.Execute, request.Match = true, []byte("web:*")
		if got := sweep(request); got[Deleted] != 1000 || got[Left] != 5000 {
			t.Errorf("with a pattern: %v", got)
		}
		request.Match = nil
		if got := sweep(request); got[Deleted] != 1000 || got[Left] != 4000 {
			t.Errorf("the rest: %v", got)
		}
		for field, value := range r.Contents() {
			if value == past {
				t.Fatalf("%q is left", field)
			}
		}
	})
}

func TestARenewedFieldIsKept(t *testing.T) {
	c := redistest.Start(t).Client()
	c.HSet(t.Context(), "h", "renewed", future, "old", past)
	deleted, err := remove.Run(t.Context(), c, []string{"h"}, "renewed", past, "", "old", past, "", "gone", past, "").Int()
	if left := c.HKeys(t.Context(), "h").Val(); err != nil || deleted != 1 || !cmp.Equal(left, []string{"renewed"}) {
		t.Errorf("%v, %d deleted, %q left", err, deleted, left)
	}
}

func TestSweepOfARulesHashDeletesBothCopies(t *testing.T) {
	r, sweep := open(t, redistest.Start(t))
	if _, err := r.Pool.Change(t.Context(), func(rec *control.Record) error {
		rec.Rules = []dualwrite.Rule{{Template: "s:<field>", Phase: dualwrite.Synced}}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	r.Do("hset", "s", "both", past, "newer", past)
	r.Do("mset", "s:both", past, "s:newer", future)
	sweep(Request{Key: []byte("s"), ExpiredBy: "exp", Execute: true})
	if diff := cmp.Diff(map[string]string{"s newer": past, "s:newer": future}, r.Contents()); diff != "" {
		t.Error(diff)
	}
}

func TestRefusals(t *testing.T) {
	r := rig.Open(t, redistest.Start(t))
	s := New(r.Pool, r.Jobs)
	r.Do("set", "string", "x")
	r.Do("hset", "hash", "f", "x")
	for _, request := range []Request{
		{Key: []byte("missing"), ExpiredBy: "exp"},
		{Key: []byte("string"), ExpiredBy: "exp"},
		{Key: []byte("__hashfold__:state"), ExpiredBy: "exp"},
		{Key: []byte("hash")},
		{Key: []byte("hash"), ExpiredBy: "exp", DB: -1},
	} {
		_, err := s.Start(t.Context(), request)
		if _, ok := errors.AsType[*operator.Refusal](err); !ok {
			t.Errorf("%s: %v", request.Key, err)
		}
	}
}
