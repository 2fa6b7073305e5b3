package main

import "slices"

func foldingSuite(r *run) section {
	const backendGoal = 2.5
	table := sheet{
		title:  "Each write mode beside hashfold with no rule.",
		header: slices.Concat(resultHeader, []string{"Throughput", "Backend CPU"}),
	}
	for _, row := range []struct {
		name           string
		load           command
		throughputGoal float64
	}{
		{"GET no pipelining", command{}.get(), 0.9},
		{"SET no pipelining", command{}.set(), 0.9},
		{"GET -P 16", command{pipeline: 16}.get(), 0.5},
		{"SET -P 16", command{pipeline: 16}.set(), 0.5},
	} {
		r.row(row.name, func(l *lab) error {
			results, err := l.compete(r.turn,
				contender{hashfold, startPlain, row.load},
				contender{dualWrite, startDualWrite, row.load},
				contender{folded, startFolded, row.load})
			if err != nil {
				return err
			}
			plain := results[0]
			table.add(append(plain.cells(row.name), none, none)...)
			for _, res := range results[1:] {
				table.add(append(res.cells(row.name),
					atLeast(res.rate/plain.rate, row.throughputGoal), atMost(res.backendCPU/plain.backendCPU, backendGoal))...)
			}
			return nil
		})
	}
	return section{sheets: []sheet{table}}
}
