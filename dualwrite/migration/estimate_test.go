package migration_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/migration"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/redistest"
)

// The estimate is held against what the data takes, without the megabyte or
// two of an empty server, which would hide any error at this size.
func TestPlanPredictsMemory(t *testing.T) {
	long := strings.Repeat("x", 100)
	user := func(i, width int) string { return fmt.Sprintf("user:%d:field%d", i/width, i%width) }
	shapes := []struct {
		name    string
		rule    dualwrite.Rule
		command func(i int) []any
	}{
		{"short", users, func(i int) []any { return []any{"set", user(i, 5), []any{"name-" + fmt.Sprint(i), i, i % 90}[i%3]} }},
		{"one long value in five", users, func(i int) []any { return []any{"set", user(i, 5), long[:[]int{100, 10, 10, 10, 10}[i%5]]} }},
		{"one long field", users, func(i int) []any { return []any{"set", user(i, 1), long} }},
		{"buckets", dualwrite.Rule{Template: "s:<field>", Buckets: 128}, func(i int) []any { return []any{"set", fmt.Sprintf("s:%x-id", i), long[:30]} }},
		{"some expire", users, func(i int) []any {
			return []any{"set", user(i, 8), long[:12], "ex", 10000}[:[]int{5, 3, 3, 3}[i%4]]
		}},
	}
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		p := open(t, redistest.Start(t, redistest.WithVersion(v), redistest.WithArgs("--hz", "500")))
		for _, shape := range shapes {
			t.Run(shape.name, func(t *testing.T) {
				// A first, small run makes the server allocate what it keeps for scripts and statistics.
				for _, keys := range []int{100, 20_000} {
					if err := p.Pool.Flush(p.ctx, 0, false); err != nil {
						t.Fatal(err)
					}
					empty := p.settledMemory()
					p.Load(keys, shape.command)
					now := p.settledMemory() - empty
					plan, err := p.Plan(p.ctx, migration.PlanRequest{Rule: shape.rule})
					if err != nil {
						t.Fatal(err)
					}
					p.take(shape.rule, "start")
					peak := p.settledMemory() - empty
					p.take(shape.rule, "verify", "cutover", "finish")
					end := p.settledMemory() - empty
					p.take(shape.rule, "retire")
					if keys == 100 {
						continue
					}
					peakError := float64(now+plan.Memory.Peak-plan.Memory.Now)/float64(peak) - 1
					endError := float64(now+plan.Memory.End-plan.Memory.Now)/float64(end) - 1
					t.Logf("now %d, peak %d (%+.1f%%), end %d (%+.1f%%)", now, peak, 100*peakError, end, 100*endError)
					if math.Abs(peakError) > 0.15 || math.Abs(endError) > 0.15 {
						t.Error("the estimate is out by more than 15%")
					}
					if saving := 1 - float64(end)/float64(now); plan.Pays != (saving > 0.1) && math.Abs(saving-0.1) > 0.08 {
						t.Errorf("Pays is %v, and the saving is %.2f", plan.Pays, saving)
					}
				}
			})
		}
	})
}

// settledMemory is what the one server uses for data, once its tables have been resized.
func (p *proxy) settledMemory() (used int64) {
	p.t.Helper()
	c := p.Servers[0].Client()
	// Since Redis 7.4, used_memory includes the garbage of scripts.
	if err := c.Do(p.ctx, "script", "flush", "sync").Err(); err != nil {
		p.t.Fatal(err)
	}
	steady := 0
	redistest.Eventually(p.t, "memory to settle", func() bool {
		time.Sleep(20 * time.Millisecond)
		// Connections come and go with each change, and their buffers with them.
		info, err := job.ReadInfo(p.ctx, c, "memory")
		if err != nil {
			p.t.Fatal(err)
		}
		last := used
		if used = info.Int("used_memory") - info.Int("mem_clients_normal"); max(used-last, last-used) > 4096 {
			steady = 0
		}
		steady++
		return steady > 3
	})
	return used
}
