package main

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashfold/hashfold/internal/redisserver"
)

const clientCount = 50

// A load is work that can be given to a target.
type load interface {
	prepare(*target) error
	// drive does about n operations, and fails if any reply is an error.
	drive(l *lab, t *target, n int) (outcome, error)
}

type outcome struct {
	ops      int
	rate     float64 // operations a second
	p50, p99 float64 // milliseconds
}

// A command is a load that redis-benchmark generates. Zero fields mean 50
// clients, no pipelining, and the usual keys and values.
type command struct {
	args      []string
	clients   int
	pipeline  int
	keys      int
	size      int
	withValue bool // the value is the last argument
	resp3     bool
	setup     func(*target) error // more data, beside the keys
}

func (c command) get() command {
	c.args = []string{"GET", randomKey}
	return c
}

func (c command) set() command {
	c.args, c.withValue = []string{"SET", randomKey}, true
	return c
}

func (c command) prepare(t *target) error {
	err := t.fill(cmp.Or(c.keys, keyspace), cmp.Or(c.size, valueSize), nameKey)
	if err == nil && c.setup != nil {
		return c.setup(t)
	}
	return err
}

func (c command) drive(l *lab, t *target, n int) (outcome, error) {
	program, err := redisserver.Tool(l.ctx, "redis-benchmark")
	if err != nil {
		return outcome{}, err
	}
	// In whole batches, since the last pipelines would go beyond n uncounted.
	clients, pipeline := cmp.Or(c.clients, clientCount), cmp.Or(c.pipeline, 1)
	batches := max(1, n/(clients*pipeline))
	if t.tls != nil {
		batches = max(batches, 2000) // redis-benchmark's clock includes the handshakes
	}
	n = batches * clients * pipeline
	host, port, _ := net.SplitHostPort(t.addr)
	args := []string{"--csv", "--precision", "3", "-h", host, "-p", port, "-n", strconv.Itoa(n), "-c", strconv.Itoa(clients),
		"-P", strconv.Itoa(pipeline), "-r", strconv.Itoa(cmp.Or(c.keys, keyspace))}
	if c.resp3 {
		args = append(args, "-3")
	}
	if t.tls != nil {
		args = append(args, "--tls", "--insecure")
	}
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(l.ctx, program)
	if c.withValue {
		args = append(args, "-x")
		cmd.Stdin = strings.NewReader(valueOf(cmp.Or(c.size, valueSize)))
	}
	cmd.Args = slices.Concat(cmd.Args, args, c.args)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	// redis-benchmark exits with status 1 at the first error reply.
	if err := cmd.Run(); err != nil {
		return outcome{}, fmt.Errorf("redis-benchmark: %w: %s", err, strings.TrimSpace(stderr.String()))
	}
	o, err := parseCSV(stdout.String())
	o.ops = n
	return o, err
}

func parseCSV(text string) (o outcome, err error) {
	reader := csv.NewReader(strings.NewReader(text))
	reader.LazyQuotes = true
	records, err := reader.ReadAll()
	if err != nil || len(records) != 2 {
		return o, fmt.Errorf("unexpected output from redis-benchmark (it must be 7.0 or later): %.200q", text)
	}
	for name, value := range map[string]*float64{"rps": &o.rate, "p50_latency_ms": &o.p50, "p99_latency_ms": &o.p99} {
		column := slices.Index(records[0], name)
		if column < 0 {
			return o, fmt.Errorf("redis-benchmark's output has no column %s", name)
		}
		if *value, err = strconv.ParseFloat(records[1][column], 64); err != nil {
			return o, err
		}
	}
	return o, nil
}

// summarize sorts latencies.
func summarize(ops int, elapsed time.Duration, latencies []time.Duration) outcome {
	slices.Sort(latencies)
	at := func(percent int) float64 { return millis(latencies[len(latencies)*percent/100]) }
	return outcome{ops: ops, rate: float64(ops) / elapsed.Seconds(), p50: at(50), p99: at(99)}
}

func millis(d time.Duration) float64 { return d.Seconds() * 1e3 }
