package main

import (
	"crypto/sha1"
	"fmt"
	"slices"
	"strconv"
)

const bigItems = 100_000

func wideSuite(r *run) section {
	table := sheet{
		title:  "The last column compares each line with the first of its load.",
		header: slices.Concat(resultHeader, []string{"Throughput"}),
	}
	row := func(name string, contenders ...contender) {
		r.row(name, func(l *lab) error {
			results, err := l.compete(r.turn, contenders...)
			for _, res := range results {
				table.add(append(res.cells(name), times(res.rate/results[0].rate))...)
			}
			return err
		})
	}
	viaProxy := func(work load) []contender {
		return []contender{{direct, startDirect, work}, {hashfold, startPlain, work}}
	}
	withRule := func(work load) []contender { return append(viaProxy(work), contender{folded, startFolded, work}) }

	get := command{pipeline: 16}.get()
	plain := contender{hashfold, startPlain, get}
	row("RESP3: GET -P 16", plain, contender{"hashfold, RESP3", startPlain, command{pipeline: 16, resp3: true}.get()})
	row("TLS: GET -P 16", plain, contender{"hashfold, TLS", startTLS, get})
	row("64 shards: GET -P 16", plain, contender{"hashfold, 64 shards", hashfoldWith(64), get})
	row("Cluster: GET -P 16", plain, contender{"hashfold, Cluster", startCluster, get})
	row("20 rules: GET -P 16", contender{folded, startFolded, get}, contender{"hashfold, 20 rules", foldedAmong(20), get})

	expiring := command{args: []string{"SET", randomKey, valueOf(valueSize), "EX", "3600"}, pipeline: 16}
	row("SET with an expiry -P 16", append(withRule(expiring), contender{dualWrite, startDualWrite, expiring})...)
	row("Transaction: GET and SET", withRule(transaction)...)
	row("Script: EVALSHA -P 16", withRule(script("return redis.call('GET', KEYS[1])"))...)
	row("Pub/sub: 50 subscribers, per delivery", viaProxy(fanOut{subscribers: 50, burst: 16})...)
	row("SCAN of 100,000 keys, per key", withRule(fullScan(bigItems))...)
	row("LRANGE of 100,000 items", viaProxy(bigReply([]string{"LRANGE", "big", "0", "-1"}, func(int) []string {
		return []string{"RPUSH", "big", valueOf(valueSize)}
	}))...)
	row("HGETALL of 100,000 fields", viaProxy(bigReply([]string{"HGETALL", "big"}, func(i int) []string {
		return []string{"HSET", "big", strconv.Itoa(i), valueOf(valueSize)}
	}))...)
	return section{sheets: []sheet{table}}
}

func script(source string) command {
	return command{
		args:     []string{"EVALSHA", fmt.Sprintf("%x", sha1.Sum([]byte(source))), "1", randomKey},
		pipeline: 16,
		setup: func(t *target) error {
			_, err := ask(t.addr, "SCRIPT", "LOAD", source)
			return err
		},
	}
}

func bigReply(read []string, addItem func(int) []string) command {
	return command{args: read, clients: 1, keys: 1, setup: func(t *target) error { return t.pipe(bigItems, addItem) }}
}
