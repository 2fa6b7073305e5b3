package main

import (
	"fmt"
	"slices"

	"github.com/hashfold/hashfold/internal/redisserver"
)

type peerRow struct {
	name                       string
	load                       command
	twemproxyGoal, predixyGoal float64
	mbuf, bufSize              int // each peer's cheapest buffer size, found with -peer-buffer
}

func peerRows() (rows []peerRow) {
	for _, row := range []peerRow{
		{"no pipelining", command{}, 1, 1, 4 << 10, 16 << 10},
		{"1 client", command{clients: 1}, 1, 1, 4 << 10, 16 << 10},
		{"500 clients", command{clients: 500}, 1, 1, 4 << 10, 16 << 10},
		{"-P 16", command{pipeline: 16}, 3, 1.5, 4 << 10, 16 << 10},
		{"-P 100", command{pipeline: 100}, 8, 2, 512, 16 << 10},
		{"4 KiB -P 8", command{pipeline: 8, size: 4 << 10, keys: 2000}, 1.3, 1.1, 16 << 10, 64 << 10},
		{"1 MiB", command{size: 1 << 20, keys: 64}, 1.3, 1.1, 256 << 10, 64 << 10},
	} {
		get, set := row, row
		get.name, get.load = "GET "+row.name, row.load.get()
		set.name, set.load = "SET "+row.name, row.load.set()
		rows = append(rows, get, set)
	}
	mget := append([]string{"MGET"}, slices.Repeat([]string{randomKey}, 100)...)
	mset := append([]string{"MSET"}, slices.Repeat([]string{randomKey, valueOf(valueSize)}, 100)...)
	return append(rows,
		peerRow{"MGET 100 keys", command{args: mget}, 2, 2, 16 << 10, 16 << 10},
		peerRow{"MSET 100 keys", command{args: mset}, 2, 2, 16 << 10, 16 << 10})
}

func peersSuite(r *run) section {
	ratios := sheet{
		title:  "hashfold's commands per proxy CPU-second as a multiple of each peer's, then its throughput and p99 as a multiple of the better peer's.",
		header: []string{"Load", "Against twemproxy", "Against Predixy", "Throughput", "p99"},
	}
	details := sheet{title: "The figures behind those ratios." + r.peerVersions(), header: resultHeader}
	var bars []barGroup
	for _, row := range peerRows() {
		r.row(row.name, func(l *lab) error {
			starters := map[string]starter{direct: startDirect, twemproxy: twemproxyWith(row.mbuf), predixy: predixyWith(row.bufSize)}
			var contenders []contender
			for _, name := range r.peers {
				contenders = append(contenders, contender{name, starters[name], row.load})
			}
			turn := r.turn
			if row.load.clients > clientCount {
				turn *= 2 // so that connecting stays a small part
			}
			results, err := l.compete(turn, append(contenders, contender{hashfold, startPlain, row.load})...)
			if err != nil {
				return err
			}
			for _, res := range results {
				details.add(res.cells(row.name)...)
			}
			proxies := slices.DeleteFunc(results, func(res result) bool { return res.name == direct })
			bars = append(bars, barGroup{row.name, proxies})
			if len(proxies) > 1 {
				ratios.add(row.ratios(proxies[len(proxies)-1], proxies[:len(proxies)-1])...)
			}
			return nil
		})
	}
	return section{sheets: []sheet{ratios, details}, chart: chart(bars)}
}

func (row peerRow) ratios(ours result, peers []result) []string {
	against := map[string]string{twemproxy: none, predixy: none}
	goals := map[string]float64{twemproxy: row.twemproxyGoal, predixy: row.predixyGoal}
	best := peers[0].outcome
	for _, peer := range peers {
		against[peer.name] = atLeast(peer.proxyCPU/ours.proxyCPU, goals[peer.name])
		best.rate, best.p99 = max(best.rate, peer.rate), min(best.p99, peer.p99)
	}
	return []string{row.name, against[twemproxy], against[predixy], atLeast(ours.rate/best.rate, 1), atMost(ours.p99/best.p99, 1)}
}

func (r *run) peerVersions() (text string) {
	if slices.Contains(r.peers, twemproxy) {
		if program, err := redisserver.Tool(r.ctx, "nutcracker"); err == nil {
			text += fmt.Sprintf(" twemproxy is %s.", versionOf(program))
		}
	}
	if slices.Contains(r.peers, predixy) {
		text += fmt.Sprintf(" Predixy is %s.", versionOf(r.predixy))
	}
	return text
}
