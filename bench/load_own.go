package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// The loads here are those that redis-benchmark cannot generate.

// A dialogue is an operation of several commands, which clients repeat.
type dialogue struct {
	clients int
	keys    int
	step    func(*conn) (ops int, err error)
}

func (d dialogue) prepare(t *target) error { return t.fill(d.keys, valueSize, nameKey) }

func (d dialogue) drive(_ *lab, t *target, n int) (outcome, error) {
	conns, err := t.dialMany(d.clients)
	defer closeAll(conns)
	if err != nil {
		return outcome{}, err
	}
	var done atomic.Int64
	var group errgroup.Group
	latencies := make([][]time.Duration, len(conns))
	start := time.Now()
	for i, c := range conns {
		group.Go(func() error {
			for {
				sent := time.Now()
				ops, err := d.step(c)
				latencies[i] = append(latencies[i], time.Since(sent))
				if err != nil || done.Add(int64(ops)) >= int64(n) {
					return err
				}
			}
		})
	}
	if err := group.Wait(); err != nil {
		return outcome{}, err
	}
	return summarize(int(done.Load()), time.Since(start), slices.Concat(latencies...)), nil
}

var transaction = dialogue{clients: clientCount, keys: keyspace, step: func(c *conn) (int, error) {
	key := nameKey(rand.IntN(keyspace))
	c.queue("MULTI")
	c.queue("GET", key)
	c.queue("SET", key, valueOf(valueSize))
	results, err := c.do("EXEC")
	if err == nil && len(results.items) != 2 {
		err = fmt.Errorf("EXEC gave %d replies, not 2", len(results.items))
	}
	return 1, err
}}

func fullScan(keys int) dialogue {
	return dialogue{clients: 1, keys: keys, step: func(c *conn) (int, error) {
		seen := 0
		err := c.scan("user:*", func(page []reply) error {
			seen += len(page)
			return nil
		})
		if err == nil && seen < keys {
			err = fmt.Errorf("SCAN listed %d keys of %d", seen, keys)
		}
		return keys, err
	}}
}

// fanOut publishes bursts of messages, each to all the subscribers. An operation
// is one delivery, and a latency runs until the last of its burst.
type fanOut struct{ subscribers, burst int }

func (fanOut) prepare(*target) error { return nil }

func (f fanOut) drive(_ *lab, t *target, n int) (outcome, error) {
	conns, err := t.dialMany(1 + f.subscribers)
	defer closeAll(conns)
	if err != nil {
		return outcome{}, err
	}
	publisher, subscribers := conns[0], conns[1:]
	for _, c := range subscribers {
		if _, err := c.do("SUBSCRIBE", "news"); err != nil {
			return outcome{}, err
		}
	}
	var latencies []time.Duration
	delivered, start := 0, time.Now()
	for ; delivered < n; delivered += f.burst * f.subscribers {
		sent := time.Now()
		for range f.burst {
			publisher.queue("PUBLISH", "news", valueOf(valueSize))
		}
		if _, err := publisher.exchange(); err != nil {
			return outcome{}, err
		}
		for _, c := range subscribers {
			if _, err := c.readN(f.burst); err != nil {
				return outcome{}, fmt.Errorf("waiting for messages: %w", err)
			}
		}
		latencies = append(latencies, time.Since(sent))
	}
	return summarize(delivered, time.Since(start), latencies), nil
}

// traffic is GETs and SETs, half and half, on the first keys of userKey.
type traffic struct {
	clients, keys int
	rate          float64 // commands a second; 0 is as fast as replies come
}

// during keeps the traffic up while work runs. It also returns the longest wait.
func (tr traffic) during(t *target, work func() error) (o outcome, longest time.Duration, err error) {
	conns, err := t.dialMany(tr.clients)
	defer closeAll(conns)
	if err != nil {
		return o, 0, err
	}
	var stop atomic.Bool
	var group errgroup.Group
	latencies := make([][]time.Duration, len(conns))
	start := time.Now()
	for i, c := range conns {
		group.Go(func() (err error) {
			latencies[i], err = tr.client(c, &stop)
			return err
		})
	}
	group.Go(func() error {
		defer stop.Store(true)
		return work()
	})
	if err := group.Wait(); err != nil {
		return o, 0, err
	}
	elapsed, all := time.Since(start), slices.Concat(latencies...)
	return summarize(len(all), elapsed, all), slices.Max(all), nil
}

// client charges a command for the time it would have queued behind a slow one,
// since a stall would otherwise count once. It does not charge a late timer.
func (tr traffic) client(c *conn, stop *atomic.Bool) (latencies []time.Duration, err error) {
	var interval, backlog time.Duration
	due := time.Now()
	if tr.rate > 0 {
		interval = time.Duration(float64(tr.clients) / tr.rate * float64(time.Second))
		due = due.Add(rand.N(interval))
	}
	value := valueOf(valueSize)
	for ; len(latencies) == 0 || !stop.Load(); due = due.Add(interval) {
		time.Sleep(time.Until(due))
		key, sent := userKey(rand.IntN(tr.keys)), time.Now()
		if len(latencies)%2 == 0 {
			err = c.expect(value, "GET", key)
		} else {
			err = c.expect("OK", "SET", key, value)
		}
		if err != nil {
			return nil, err
		}
		latency := backlog + time.Since(sent)
		latencies = append(latencies, latency)
		if interval > 0 {
			backlog = max(0, latency-interval)
		}
	}
	return latencies, nil
}
