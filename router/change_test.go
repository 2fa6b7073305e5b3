package router

import (
	"math"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"testing"
)

// add is Spec.Add, with bound used only under Range.
func add(t *testing.T, spec Spec, shard Shard, bound int64) Spec {
	t.Helper()
	var splitAt []int64
	if spec.Scheme == Range {
		splitAt = append(splitAt, bound)
	}
	next, err := spec.Add(shard, splitAt...)
	if err != nil {
		t.Fatal(err)
	}
	return next
}

func remove(t *testing.T, spec Spec, name string) Spec {
	t.Helper()
	next, err := spec.Remove(name)
	if err != nil {
		t.Fatal(err)
	}
	return next
}

func TestChangesMoveOnlyWhatTheyMust(t *testing.T) {
	for scheme, tolerance := range map[Scheme]float64{Slots: 0.002, Range: 0.002, Consistent: 0.15} {
		t.Run(string(scheme), func(t *testing.T) {
			random := rand.New(rand.NewPCG(3, 4))
			spec := Spec{Scheme: scheme, Shards: shards(1), Pins: []string{"user:1"}}
			before := place(t, spec)
			for step := range 25 {
				changed := "s" + strconv.Itoa(step)
				if n := len(spec.Shards); random.IntN(8) < n-1 {
					changed = spec.Shards[random.IntN(n)].Name
					spec = remove(t, spec, changed)
				} else {
					spec = add(t, spec, Shard{Name: changed, Weight: 1 + random.IntN(3)}, int64(1+step*997%4000))
				}
				after := place(t, spec)
				for i, key := range sampleKeys {
					if before[i] != after[i] && before[i] != changed && after[i] != changed {
						t.Fatalf("step %d: changing %s moved %q from %s to %s", step, changed, key, before[i], after[i])
					}
				}
				for i, share := range compile(t, spec).Shares() {
					if fair := float64(spec.Shards[i].Weight) / float64(spec.totalWeight()); math.Abs(share/fair-1) > tolerance {
						t.Fatalf("step %d: %v has share %.4f, want %.4f", step, spec.Shards[i], share, fair)
					}
				}
				before = after
			}
		})
	}
}

func TestChangesLeaveTheOldSpecAlone(t *testing.T) {
	for _, scheme := range schemes {
		spec := add(t, sampleSpec(scheme), Shard{Name: "e"}, 2000)
		want := add(t, sampleSpec(scheme), Shard{Name: "e"}, 2000)
		add(t, spec, Shard{Name: "f"}, 50)
		remove(t, spec, "a")
		if !reflect.DeepEqual(spec, want) {
			t.Errorf("%s: the old spec changed", scheme)
		}
	}
}

func TestRangesSplitAndMerge(t *testing.T) {
	grown := add(t, sampleSpec(Range), Shard{Name: "e"}, 500)
	for want, spec := range map[string]Spec{
		"abecd": grown,
		"bbecd": remove(t, grown, "a"),
		"abbcd": remove(t, grown, "e"),
		"abecc": remove(t, grown, "d"),
	} {
		r, got := compile(t, spec), ""
		for _, key := range []string{"99", "499", "500", "1000", "3000"} {
			got += spec.Shards[r.Locate([]byte(key))].Name
		}
		if got != want {
			t.Errorf("the ranges belong to %s, want %s", got, want)
		}
	}
}

func TestBadChanges(t *testing.T) {
	fails := func(_ Spec, err error) error { return err }
	slots, ranges := sampleSpec(Slots), sampleSpec(Range)
	for want, err := range map[string]error{
		"already a shard":   fails(slots.Add(Shard{Name: "a"})),
		"has no name":       fails(slots.Add(Shard{})),
		"takes no bound":    fails(slots.Add(Shard{Name: "e"}, 5)),
		"needs one bound":   fails(ranges.Add(Shard{Name: "e"})),
		"not yet a bound":   fails(ranges.Add(Shard{Name: "e"}, 100)),
		"weights add up":    fails(sampleSpec(Modulo).Add(Shard{Name: "e", Weight: MaxWeight})),
		"no shard named":    fails(slots.Remove("z")),
		"is the only shard": fails(Spec{Scheme: Slots, Shards: shards(1)}.Remove("a")),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}
