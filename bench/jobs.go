package main

import (
	"fmt"
	"slices"
	"strconv"
	"time"
)

// figures holds one round's measurements, by name.
type figures map[string]float64

// repeat runs a job's round on fresh servers each time, and returns the medians.
func (l *lab) repeat(round func(*lab, figures) error) (figures, error) {
	rounds := make([]figures, l.rounds)
	for i := range rounds {
		rounds[i] = figures{}
		if err := l.inLab(func(fresh *lab) error { return round(fresh, rounds[i]) }); err != nil {
			return nil, err
		}
	}
	medians := figures{}
	for name := range rounds[0] {
		medians[name] = medianOf(rounds, func(f figures) float64 { return f[name] })
	}
	return medians, nil
}

func jobsSuite(r *run) section {
	speed := sheet{title: "Jobs on an otherwise idle pool.", header: []string{"Job", "Keys/s", "Bare loop, keys/s", "Against the loop"}}
	stalls := sheet{title: "Stalls.", header: []string{"Stall", "Longest, ms"}}
	busy := sheet{
		title:  "Clients at half load, before a job and while it runs.",
		header: []string{"Job", "Ops/s before", "Ops/s during", "p99 before, ms", "p99 during, ms", "Job, s", "p99"},
	}
	small, large := r.keys/10, r.keys
	growth := sheet{
		title:  "Each step at two sizes.",
		header: []string{"Step", number(float64(small)) + " keys, s", number(float64(large)) + " keys, s", "Growth"},
	}
	row := func(name string, round func(*lab, figures) error, report func(figures)) {
		r.row(name, func(l *lab) error {
			f, err := l.repeat(round)
			if err == nil {
				report(f)
			}
			return err
		})
	}
	rate := func(name string, ours, bare, goal float64) {
		speed.add(name, number(ours), number(bare), atLeast(ours/bare, goal))
	}

	row("move", moveRound, func(f figures) {
		rate("Move: `shard add`", f["add"], f["bare"], 0.5)
		rate("Move: `shard remove`", f["remove"], f["bare"], 0.5)
	})
	row("backfill", backfillRound, func(f figures) {
		rate("Backfill", f["backfill"], f["bare"], 0.7)
		rate("`migrate start`: two checks of names, and the backfill", f["start"], f["bare"], 0.7)
		stalls.add("Redis, in 99 of 100 batches of a backfill", number(f["batch p99"]))
		stalls.add("Redis, in a backfill's batch", judged(number(f["batch"]), "≤ 2", f["batch"] <= 2))
	})
	row("pause", pauseRound, func(f figures) {
		stalls.add("A client, while a shard is added and removed", judged(number(f["change"]), "≤ 20", f["change"] <= 20))
		stalls.add("A client, for as long with no change", number(f["quiet"]))
	})
	for _, job := range []busyJob{busyBackfill, busyMove} {
		row("p99 during "+job.name, job.round, func(f figures) {
			busy.add(job.name, number(f["rate before"]), number(f["rate"]), number(f["p99 before"]), number(f["p99"]),
				number(f["seconds"]), atMost(f["p99"]/f["p99 before"], 2))
		})
	}
	sizes := func(name string, steps []string, round func(*lab, int) (map[string]time.Duration, error)) {
		row(name, func(l *lab, f figures) error {
			for _, size := range []int{small, large} {
				took, err := round(l, size)
				if err != nil {
					return err
				}
				for step, d := range took {
					f[step+strconv.Itoa(size)] = d.Seconds()
				}
			}
			return nil
		}, func(f figures) {
			for _, step := range steps {
				a, b := f[step+strconv.Itoa(small)], f[step+strconv.Itoa(large)]
				growth.add("`"+step+"`", number(a), number(b), times(b/a))
			}
		})
	}
	sizes("discover, verify, finish, rollback", []string{"discover", "start", "verify", "finish", "rollback"}, migrationRound)
	sizes("sweep", []string{"sweep"}, sweepRound)
	return section{sheets: []sheet{speed, stalls, busy, growth}}
}

// filled starts a target that holds users' keys.
func (l *lab) filled(start starter, keys int) (*target, error) {
	t, err := start(l)
	if err != nil {
		return nil, err
	}
	return t, t.fill(keys, valueSize, userKey)
}

var removeShard = []string{"shard", "remove", "new", "--yes"}

// spareShard starts a server, and returns the command that adds it to a pool.
func (l *lab) spareShard() (addr string, add []string, err error) {
	spare, err := startDirect(l)
	if err != nil {
		return "", nil, err
	}
	return spare.addr, []string{"shard", "add", "new=" + spare.addr}, nil
}

// moveRound fills the pool so that about l.keys move to a fifth shard, and back.
func moveRound(l *lab, f figures) error {
	t, err := l.filled(startPlain, (shardCount+1)*l.keys)
	if err != nil {
		return err
	}
	spare, add, err := l.spareShard()
	if err != nil {
		return err
	}
	adding, err := l.operate(t, add...)
	if err != nil {
		return err
	}
	moved, err := stored(spare, "user:*")
	if err != nil {
		return err
	}
	removing, err := l.operate(t, removeShard...)
	if err != nil {
		return err
	}
	left, err := stored(spare, "user:*")
	if err != nil {
		return err
	}
	if moved == 0 || left != 0 {
		return fmt.Errorf("the new shard got %d keys, and kept %d when it was removed", moved, left)
	}
	f["add"], f["remove"] = float64(moved)/adding.Seconds(), float64(moved)/removing.Seconds()
	f["bare"], err = l.bareMove(moved)
	return err
}

// backfillRound has one shard, so that no key moves first.
func backfillRound(l *lab, f figures) error {
	keys := len(fields) * l.keys
	t, err := l.filled(hashfoldWith(1), keys)
	if err != nil {
		return err
	}
	shard := t.shards[0].Addr
	for _, setting := range [][]string{{"slowlog-max-len", "1000000"}, {"slowlog-log-slower-than", "100"}} {
		if _, err := ask(shard, "CONFIG", "SET", setting[0], setting[1]); err != nil {
			return err
		}
	}
	if _, err := ask(shard, "SLOWLOG", "RESET"); err != nil {
		return err
	}
	took, folding, err := l.timeStart(t, keys)
	if err != nil {
		return err
	}
	log, err := ask(shard, "SLOWLOG", "GET", "1000000")
	if err != nil {
		return err
	}
	var batches []float64
	for _, entry := range log.items {
		micros, err := strconv.ParseFloat(entry.items[2].text, 64)
		if err != nil {
			return err
		}
		batches = append(batches, micros/1e3)
	}
	if slices.Sort(batches); len(batches) > 0 {
		f["batch"], f["batch p99"] = batches[len(batches)-1], batches[len(batches)*99/100]
	}
	if err := t.expectFolded(true); err != nil {
		return err
	}
	f["start"], f["backfill"] = float64(keys)/took.Seconds(), float64(keys)/folding.Seconds()
	f["bare"], err = l.bareBackfill(keys)
	return err
}

// timeStart times a migration's start on one shard of so many keys, and the part from its first hashes on.
func (l *lab) timeStart(t *target, keys int) (took, folding time.Duration, err error) {
	const others = 10 // hashfold's own keys are fewer
	start := time.Now()
	if _, err := l.operate(t, "migrate", "start", rule, "--detach"); err != nil {
		return 0, 0, err
	}
	first := time.Now()
	for ; l.ctx.Err() == nil && time.Since(start) < 10*time.Minute; time.Sleep(5 * time.Millisecond) {
		size, err := ask(t.shards[0].Addr, "DBSIZE")
		if err != nil {
			return 0, 0, err
		}
		if n, _ := strconv.Atoi(size.text); n > keys+others {
			break
		}
		first = time.Now()
	}
	_, err = l.operate(t, "job", "wait")
	return time.Since(start), time.Since(first), err
}

// pauseRound has few keys, so that it times the changes and not the moves.
func pauseRound(l *lab, f figures) error {
	probe := traffic{clients: 4, keys: 100, rate: 2000}
	t, err := l.filled(startPlain, probe.keys)
	if err != nil {
		return err
	}
	_, add, err := l.spareShard()
	if err != nil {
		return err
	}
	start := time.Now()
	_, change, err := probe.during(t, func() error {
		if _, err := l.operate(t, add...); err != nil {
			return err
		}
		_, err := l.operate(t, removeShard...)
		return err
	})
	if err != nil {
		return err
	}
	_, quiet, err := probe.during(t, sleep(time.Since(start)))
	f["change"], f["quiet"] = millis(change), millis(quiet)
	return err
}

func sleep(d time.Duration) func() error {
	return func() error {
		time.Sleep(d)
		return nil
	}
}

type busyJob struct {
	name    string
	shards  int
	command func(*lab) ([]string, error)
}

var (
	busyBackfill = busyJob{"backfill", 1, func(*lab) ([]string, error) { return []string{"migrate", "start", rule}, nil }}
	busyMove     = busyJob{"move", shardCount, func(l *lab) ([]string, error) {
		_, add, err := l.spareShard()
		return add, err
	}}
)

func (job busyJob) round(l *lab, f figures) error {
	t, err := l.filled(hashfoldWith(job.shards), l.keys)
	if err != nil {
		return err
	}
	command, err := job.command(l)
	if err != nil {
		return err
	}
	clients := traffic{clients: clientCount, keys: l.keys}
	full, _, err := clients.during(t, sleep(l.turn))
	if err != nil {
		return err
	}
	clients.rate = full.rate / 2
	before, _, err := clients.during(t, sleep(4*l.turn))
	if err != nil {
		return err
	}
	during, _, err := clients.during(t, func() error {
		took, err := l.operate(t, command...)
		f["seconds"] = took.Seconds()
		return err
	})
	f["rate before"], f["p99 before"], f["rate"], f["p99"] = before.rate, before.p99, during.rate, during.p99
	return err
}

func migrationRound(l *lab, keys int) (map[string]time.Duration, error) {
	t, err := l.filled(startPlain, keys)
	if err != nil {
		return nil, err
	}
	took := map[string]time.Duration{}
	for _, step := range [][]string{
		{"discover"}, {"start", rule}, {"verify", rule}, {"cutover", rule}, {"finish", rule, "--yes"}, {"rollback", rule},
	} {
		if took[step[0]], err = l.operate(t, append([]string{"migrate"}, step...)...); err != nil {
			return nil, err
		}
		if step[0] == "finish" {
			if err := t.expectFolded(false); err != nil {
				return nil, err
			}
		}
	}
	return took, nil
}

// sweepRound sweeps a hash in which every other field has expired.
func sweepRound(l *lab, size int) (map[string]time.Duration, error) {
	t, err := startPlain(l)
	if err != nil {
		return nil, err
	}
	now := time.Now().Unix()
	err = t.pipe(size, func(i int) []string {
		return []string{"HSET", "sessions", strconv.Itoa(i), fmt.Sprintf(`{"expires":%d}`, now+3600-int64(i%2)*7200)}
	})
	if err != nil {
		return nil, err
	}
	took, err := l.operate(t, "sweep", "sessions", "--expired-by", "expires", "--execute")
	if err != nil {
		return nil, err
	}
	left, err := ask(t.addr, "HLEN", "sessions")
	if want := strconv.Itoa((size + 1) / 2); err == nil && left.text != want {
		err = fmt.Errorf("the sweep left %s fields, not %s", left.text, want)
	}
	return map[string]time.Duration{"sweep": took}, err
}
