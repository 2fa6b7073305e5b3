package job

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestLanesTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lanes, worked = 64, time.Millisecond
		var shared turns
		var all sync.WaitGroup
		start := time.Now()
		for range lanes {
			all.Go(func() { shared.rest(t.Context(), worked) })
		}
		all.Wait()
		turn := busyRest * worked / time.Duration(runtime.GOMAXPROCS(0))
		if got, want := time.Since(start), busyRest*worked+(lanes-1)*turn; got != want {
			t.Errorf("the last lane rested for %v, not %v", got, want)
		}
	})
}

func TestSizeFindsItsAim(t *testing.T) {
	for _, c := range []struct {
		perKey time.Duration
		busy   bool
		want   int
	}{{5 * time.Microsecond, false, 240}, {5 * time.Microsecond, true, 60}, {time.Millisecond, false, leastSize}, {0, false, mostSize}} {
		var s sizer
		size := 64
		for i := range 30 {
			noise := time.Duration(i%3) * time.Millisecond
			size = s.next(size, time.Duration(size)*c.perKey+noise, c.busy)
		}
		if size < c.want-2 || size > c.want {
			t.Errorf("%+v: the size is %d", c, size)
		}
	}
}
