// Command bench measures hashfold against direct Redis, twemproxy and Predixy,
// and writes the tables of docs/performance.md. That page gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hashfold/hashfold/internal/redisserver"
)

type options struct {
	suites     []string
	rows       *regexp.Regexp
	peers      []string
	rounds     int
	turn       time.Duration
	keys       int
	hashfold   string
	predixy    string
	peerBuffer int
	server     redisserver.Version
	write      bool
	page       string
}

var (
	suiteNames = []string{"peers", "folding", "jobs", "wide"}
	suites     = map[string]func(*run) section{"peers": peersSuite, "folding": foldingSuite, "jobs": jobsSuite, "wide": wideSuite}
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	opts, err := parseFlags(os.Args[1:])
	if err == nil {
		err = runSuites(ctx, opts)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string) (o options, err error) {
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	chosen := flags.String("suites", strings.Join(suiteNames, ","), "the suites to run")
	rows := flags.String("rows", "", "run only the rows whose name matches this `regexp`")
	peers := flags.String("peers", "", "the peers suite's rivals, of direct,twemproxy,predixy; or none (default: all that are available)")
	seconds := flags.Float64("seconds", 0.7, "length of one turn")
	server := flags.String("server", string(redisserver.Default), "the backends' version: default, 6.2, 8.8 or valkey")
	flags.IntVar(&o.rounds, "rounds", 3, "turns for each target; the median is reported")
	flags.IntVar(&o.keys, "keys", 200_000, "size of the jobs suite's data")
	flags.StringVar(&o.hashfold, "hashfold", "bin/hashfold", "`path` of hashfold")
	flags.StringVar(&o.predixy, "predixy", "", "`path` of Predixy")
	flags.IntVar(&o.peerBuffer, "peer-buffer", 0, "twemproxy's mbuf size and Predixy's BufSize, in `bytes` (default: chosen for each row)")
	flags.BoolVar(&o.write, "write", false, "replace the chosen suites' tables in the page")
	flags.StringVar(&o.page, "page", "docs/performance.md", "the `file` that -write changes; the chart goes beside it")
	_ = flags.Parse(args) // exits on error

	o.suites, o.server = strings.Split(*chosen, ","), redisserver.Version(*server)
	o.turn = time.Duration(*seconds * float64(time.Second))
	o.peers = []string{direct, twemproxy}
	if o.predixy != "" {
		o.peers = append(o.peers, predixy)
	}
	if *peers != "" {
		var kept []string
		for name := range strings.SplitSeq(*peers, ",") {
			i := slices.IndexFunc(o.peers, func(p string) bool { return strings.EqualFold(p, name) })
			if i >= 0 {
				kept = append(kept, o.peers[i])
			} else if name != "none" {
				return o, fmt.Errorf("-peers: %q is not one of %v (Predixy needs -predixy PATH)", name, o.peers)
			}
		}
		o.peers = kept
	}
	for _, name := range o.suites {
		if suites[name] == nil {
			return o, fmt.Errorf("-suites: %q is not one of %v", name, suiteNames)
		}
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: -help lists the flags", flags.Arg(0))
	case o.rounds < 1 || o.turn <= 0 || o.keys < 1000:
		return o, errors.New("-rounds and -seconds must be positive, and -keys at least 1000")
	case o.write && *rows != "":
		return o, errors.New("-write replaces whole tables: leave out -rows")
	}
	if o.rows, err = regexp.Compile(*rows); err != nil {
		return o, fmt.Errorf("-rows: %w", err)
	}
	return o, nil
}

// A run is one invocation of the driver. Only the main goroutine uses it.
type run struct {
	options
	ctx     context.Context
	machine machine
	ran     int
	failed  []string // the current suite's rows that gave no figure
}

func runSuites(ctx context.Context, opts options) error {
	m, err := inspect(ctx, opts)
	if err != nil {
		return err
	}
	if err := pinSelf(m.loadCPU); err != nil {
		return err
	}
	r := &run{options: opts, ctx: ctx, machine: m}
	var failed []string
	for _, name := range opts.suites {
		r.failed = nil
		s := suites[name](r)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		s.name, s.failed = name, r.failed
		s.caption = fmt.Sprintf("Measured on %s: %s. Median of %d rounds.", time.Now().Format(time.DateOnly), m.description, r.rounds)
		failed = append(failed, r.failed...)
		fmt.Print(s.text())
		if opts.write {
			if err := s.writeTo(opts.page); err != nil {
				return err
			}
		}
	}
	if r.ran == 0 {
		return fmt.Errorf("no row of %v matches -rows %q", opts.suites, opts.rows)
	}
	if len(failed) > 0 {
		return fmt.Errorf("these rows failed: %s", strings.Join(failed, "; "))
	}
	return nil
}

// row runs measure in a lab of its own, if the row is chosen. A failure is
// reported, and costs only that row.
func (r *run) row(name string, measure func(*lab) error) {
	if !r.rows.MatchString(name) || r.ctx.Err() != nil {
		return
	}
	r.ran++
	start := time.Now()
	if err := r.inLab(measure); err != nil {
		r.failed = append(r.failed, name)
		fmt.Fprintf(os.Stderr, "%s: FAILED: %v\n", name, err)
		return
	}
	fmt.Fprintf(os.Stderr, "%s: %.1f s\n", name, time.Since(start).Seconds())
}
