// Package fault checks hashfold's promises on real processes, while things break.
//
// A seed chooses a pool, the operators' plans, the faults and the clients'
// commands. It does not fix how they interleave, so a failure may need several
// runs to show again.
package fault

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hashfold/hashfold/internal/redistest"
)

const (
	defaultSeeds = 6
	// leastChecked is the fewest operations that make a seed count.
	leastChecked = 1000
)

func TestFaults(t *testing.T) {
	first, count := setting(t, "HASHFOLD_FAULT_FIRST", 1), setting(t, "HASHFOLD_FAULT_SEEDS", defaultSeeds)
	versions := []redistest.Version{redistest.Default}
	for _, name := range strings.Fields(strings.ReplaceAll(os.Getenv("HASHFOLD_TEST_SERVERS"), ",", " ")) {
		versions = append(versions, redistest.Version(name))
	}
	redistest.Binary(t)

	// Seeds mostly wait, so more run at once than t.Parallel would allow.
	var seeds errgroup.Group
	seeds.SetLimit(setting(t, "HASHFOLD_FAULT_PARALLEL", min(3*runtime.GOMAXPROCS(0), 12)))
	var total tally
	for seed := first; seed < first+count; seed++ {
		seeds.Go(func() error {
			t.Run(strconv.Itoa(seed), func(t *testing.T) { runSeed(t, seed, versions[seed%len(versions)], &total) })
			return nil
		})
	}
	_ = seeds.Wait() // seeds fail through t
	fmt.Printf("in all: %s\n", &total)
}

func setting(t *testing.T, name string, otherwise int) int {
	text := os.Getenv(name)
	if text == "" {
		return otherwise
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		t.Fatalf("%s is %q: give a number from 1 up", name, text)
	}
	return n
}

func runSeed(t *testing.T, seed int, version redistest.Version, total *tally) {
	w := newWorld(t, seed, version)
	defer w.report(total)
	w.load()

	var clients, operators, faults sync.WaitGroup
	traffic, stopTraffic := context.WithCancel(t.Context())
	storm, stopStorm := context.WithCancel(traffic)
	for id := range clientCount {
		clients.Go(func() { w.newClient(id).run(traffic) })
	}
	for id := range pauses {
		faults.Go(func() { w.injectFaults(storm, id) })
	}
	operators.Go(func() { w.newAdmin(0).migrateUsers() })
	operators.Go(func() { w.newAdmin(1).reshardAndMigrateSessions() })

	operators.Wait()
	stopStorm()
	faults.Wait()
	stopTraffic()
	clients.Wait()

	w.readEverything()
	w.checkProxies()
	w.checkHistories()
	if w.faults.sum() == 0 || w.steps.sum() == 0 || w.outcomes.get("checked") < leastChecked {
		t.Error("the seed did too little to prove anything")
	}
}

// report prints a seed's line, and adds it to the total.
func (w *world) report(total *tally) {
	verdict := "ok"
	if w.t.Failed() {
		verdict = "FAILED"
		w.t.Logf("events:\n%s", strings.Join(w.events, "\n"))
	}
	fmt.Printf("seed %d %s in %.1fs (%s, %s): %s; faults: %s; steps: %s\n",
		w.seed, verdict, w.now().Seconds(), w.version, w.routing, &w.outcomes, &w.faults, &w.steps)
	total.add("seeds "+verdict, 1)
	for _, part := range []*tally{&w.outcomes, &w.faults, &w.steps} {
		for name, n := range part.counts {
			total.add(name, n)
		}
	}
}

// tally counts by name. It is safe for concurrent use.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(name string, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[name] += n
}

func (t *tally) get(name string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts[name]
}

func (t *tally) sum() (sum int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, n := range t.counts {
		sum += n
	}
	return sum
}

func (t *tally) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(t.counts)) {
		parts = append(parts, fmt.Sprint(t.counts[name], " ", name))
	}
	return strings.Join(parts, ", ")
}

// dice is one goroutine's share of a seed.
type dice struct{ *rand.Rand }

func (w *world) dice(role byte, id int) dice {
	return dice{rand.New(rand.NewPCG(uint64(w.seed), uint64(role)<<32|uint64(id)))}
}

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// millis returns a duration from low to high milliseconds.
func (d dice) millis(low, high int) time.Duration {
	return time.Duration(low)*time.Millisecond + time.Duration(d.IntN((high-low)*1000))*time.Microsecond
}

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }
