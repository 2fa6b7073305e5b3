package walk_test

import (
	"errors"
	"testing"

	"github.com/hashfold/hashfold/dualwrite/internal/rig"
	"github.com/hashfold/hashfold/dualwrite/internal/walk"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/redistest"
)

func TestATourEndsIfItsServerChanges(t *testing.T) {
	r := rig.Open(t, redistest.Start(t))
	r.LoadUsers(1000)
	var tour walk.Tour
	step := func() error {
		stepped := false
		return tour.Run(t.Context(), r.Pool, 0, walk.Walk{}, func() bool { return stepped }, func(*control.Epoch, int, walk.Page) error {
			stepped = true
			return nil
		})
	}
	if err := errors.Join(step(), step()); err != nil || tour.Done {
		t.Fatalf("%v, %+v", err, tour)
	}
	heir, err := endpoint.Parse(redistest.Start(t).Addr)
	if err == nil {
		_, err = r.Pool.Replace(t.Context(), r.Pool.Current().Shard(0).Name, heir, false)
	}
	if err != nil {
		t.Fatal(err)
	}
	if err := step(); !errors.Is(err, walk.ErrChanged) {
		t.Errorf("got %v, with a cursor from another server", err)
	}
}
