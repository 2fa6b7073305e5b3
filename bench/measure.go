package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// A contender is one target and its load, within a row.
type contender struct {
	name  string
	start starter
	load  load
}

// A result is one turn, or the medians of a contender's turns.
type result struct {
	name string
	outcome
	proxyCPU, backendCPU float64 // microseconds an operation
}

// compete gives the contenders turns of about the given length, interleaved so
// that a change in the machine's speed falls on all alike.
func (l *lab) compete(turn time.Duration, contenders ...contender) ([]result, error) {
	targets, counts := make([]*target, len(contenders)), make([]int, len(contenders))
	for i, c := range contenders {
		var err error
		if targets[i], err = c.start(l); err == nil {
			counts[i], err = l.warmUp(targets[i], c, turn)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
	}
	turns := make([][]result, len(contenders))
	for round := range l.rounds {
		for k := range contenders {
			i := (k + round) % len(contenders)
			r, err := l.timeTurn(targets[i], contenders[i].load, counts[i])
			if err != nil {
				return nil, fmt.Errorf("%s: %w", contenders[i].name, err)
			}
			turns[i], counts[i] = append(turns[i], r), r.opsIn(turn)
		}
	}
	results := make([]result, len(contenders))
	for i, c := range contenders {
		results[i] = result{
			name: c.name,
			outcome: outcome{
				rate: medianOf(turns[i], func(r result) float64 { return r.rate }),
				p50:  medianOf(turns[i], func(r result) float64 { return r.p50 }),
				p99:  medianOf(turns[i], func(r result) float64 { return r.p99 }),
			},
			proxyCPU:   medianOf(turns[i], func(r result) float64 { return r.proxyCPU }),
			backendCPU: medianOf(turns[i], func(r result) float64 { return r.backendCPU }),
		}
	}
	return results, nil
}

// warmUp writes the data, and finds how many operations fill a turn.
func (l *lab) warmUp(t *target, c contender, turn time.Duration) (int, error) {
	err := c.load.prepare(t)
	switch {
	case err == nil && c.name == dualWrite:
		err = t.expectFolded(true)
	case err == nil && c.name == folded:
		err = t.expectFolded(false)
	}
	if err != nil {
		return 0, err
	}
	// The first run is not judged: it pays for connections to the shards.
	for n, first := 1, true; ; first = false {
		o, err := c.load.drive(l, t, n)
		if err != nil {
			return 0, err
		}
		if !first && float64(o.ops)/o.rate >= turn.Seconds()/6 {
			return o.opsIn(turn), nil
		}
		n = int(min(16*float64(o.ops), o.rate*turn.Seconds()/4)) + 1
	}
}

func (o outcome) opsIn(d time.Duration) int { return max(1, int(o.rate*d.Seconds())) }

func (l *lab) timeTurn(t *target, work load, n int) (r result, err error) {
	var spent [2]time.Duration
	add := func(sign time.Duration) error {
		for i, pids := range [][]int{t.proxy, t.shardPIDs()} {
			cpu, err := cpuTime(pids)
			if err != nil {
				return err
			}
			spent[i] += sign * cpu
		}
		return nil
	}
	if err := add(-1); err != nil {
		return r, err
	}
	if r.outcome, err = work.drive(l, t, n); err != nil {
		return r, err
	}
	if math.IsInf(r.rate, 0) {
		return r, errors.New("the turn was too short for redis-benchmark to time: raise -seconds")
	}
	err = add(+1)
	r.proxyCPU = spent[0].Seconds() * 1e6 / float64(r.ops)
	r.backendCPU = spent[1].Seconds() * 1e6 / float64(r.ops)
	return r, err
}

func medianOf[T any](samples []T, value func(T) float64) float64 {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = value(s)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
