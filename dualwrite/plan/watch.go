package plan

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/keyspace"
)

// Traffic is what the backends were asked to do during a watch.
type Traffic struct {
	Commands int64 `json:"commands"`
	// Legacy counts the commands on the rule's keys.
	Legacy int64 `json:"legacy"`
	// Refused are those that the rule would refuse or answer differently, the commonest first.
	Refused []Refused `json:"refused"`
}

// Refused counts one command that was in trouble for one reason.
type Refused struct {
	Command string `json:"command"`
	Reason  string `json:"reason"`
	Count   int64  `json:"count"`
	// Example is one of the keys.
	Example string `json:"example"`
}

// The reasons.
const (
	usesHashName = "it uses a hash's name"
	spansShards  = "its keys would span shards"
	undeclared   = "a script uses a legacy key that is not in its KEYS"
	sortPattern  = "its BY or GET pattern reaches the rule's keys"
)

// Watch follows every shard with MONITOR for a while, and so sees the whole
// fleet's commands. MONITOR slows a busy server down.
func Watch(ctx context.Context, pool *control.Pool, rule dualwrite.Rule, d time.Duration) (Traffic, error) {
	ep := pool.Current()
	rules, err := dualwrite.Compile(append(slices.Clone(ep.Record().Rules), rule))
	if err != nil {
		return Traffic{}, err
	}
	w := &watch{ep: ep, rules: rules, rule: rules.All()[len(rules.All())-1], offset: pool.DB()}
	group, ctx := errgroup.WithContext(ctx)
	until := time.Now().Add(d)
	for _, shard := range ep.Record().Shards {
		group.Go(func() error {
			if err := w.follow(ctx, pool, shard, until); err != nil {
				return fmt.Errorf("watching shard %s with MONITOR: %w", shard.Name, err)
			}
			return nil
		})
	}
	err = group.Wait()
	slices.SortFunc(w.traffic.Refused, func(a, b Refused) int { return cmp.Compare(b.Count, a.Count) })
	return w.traffic, err
}

type watch struct {
	ep     *control.Epoch   // used only to place keys
	rules  *dualwrite.Rules // with the planned one
	rule   *dualwrite.Mapping
	offset int // the backend database that clients know as 0

	mu      sync.Mutex
	traffic Traffic
}

// A stream is one shard's commands. Those of a transaction or a script come together.
type stream struct {
	*watch
	inMulti  bool
	queued   [][]byte // the transaction's keys
	declared [][]byte // the last script's keys
}

func (w *watch) follow(ctx context.Context, pool *control.Pool, shard control.Shard, until time.Time) error {
	conn, err := pool.DialFree(ctx, shard, control.DialOptions{})
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Abort)()
	if err := cmp.Or(conn.Send("MONITOR"), conn.SetReadDeadline(until)); err != nil {
		return err
	}
	s, lines := stream{watch: w}, bufio.NewReader(conn)
	for {
		line, err := lines.ReadString('\n')
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil
		case err != nil:
			return cmp.Or(ctx.Err(), err)
		case line[0] == '-':
			return errors.New(strings.TrimSpace(line[1:]))
		}
		if db, inScript, args := parseMonitor(line); len(args) > 0 {
			w.mu.Lock()
			s.see(db-w.offset, inScript, args)
			w.mu.Unlock()
		}
	}
}

// parseMonitor reads a line such as: +1339518083.107412 [0 127.0.0.1:60866] "get" "a"
func parseMonitor(line string) (db int, inScript bool, args [][]byte) {
	head, rest, ok := strings.Cut(line, `] "`)
	_, head, _ = strings.Cut(head, "[")
	number, client, _ := strings.Cut(head, " ")
	db, err := strconv.Atoi(number)
	if !ok || err != nil {
		return 0, false, nil
	}
	for rest = `"` + rest; ; rest = strings.TrimPrefix(rest, " ") {
		// Redis escapes as Go does.
		quoted, err := strconv.QuotedPrefix(rest)
		if err != nil {
			return db, client == "lua", args
		}
		arg, _ := strconv.Unquote(quoted)
		args, rest = append(args, []byte(arg)), rest[len(quoted):]
	}
}

func (s *stream) see(db int, inScript bool, args [][]byte) {
	spec := command.Lookup(args[0])
	if spec != nil {
		spec = spec.Resolve(args)
	}
	if spec == nil || db != s.rule.DB {
		return
	}
	var keys [][]byte
	for _, at := range spec.Keys(args, nil) {
		keys = append(keys, args[at])
	}
	switch {
	case spec.Name == "multi":
		s.inMulti, s.queued = true, nil
	case spec.Name == "exec":
		s.checkSpan("MULTI", s.queued)
		s.inMulti = false
	case spec.Kind == command.Script:
		s.declared = keys
	}
	if len(keys) == 0 || slices.ContainsFunc(keys, keyspace.Reserved[[]byte]) {
		return
	}
	if !inScript {
		s.traffic.Commands++
		if slices.ContainsFunc(keys, s.legacy) {
			s.traffic.Legacy++
		}
		if s.inMulti {
			s.queued = append(s.queued, keys...)
		}
		if spec.Kind == command.Keyed || spec.Kind == command.Script {
			s.checkSpan(spec.Title(), keys)
		}
	}
	s.checkNames(spec, inScript, args, keys)
}

func (s *stream) checkNames(spec *command.Spec, inScript bool, args, keys [][]byte) {
	for _, key := range keys {
		switch {
		case s.rule.IsHash(key) && !s.rule.Adopt:
			s.refuse(spec.Title(), usesHashName, key)
			return
		case inScript && s.legacy(key) && !slices.ContainsFunc(s.declared, func(k []byte) bool { return string(k) == string(key) }):
			s.refuse(spec.Title(), undeclared, key)
			return
		}
	}
	if spec.Name == "sort" || spec.Name == "sort_ro" {
		for _, arg := range args[2:] {
			if s.rules.Reached(s.rule.DB, arg) == s.rule {
				s.refuse(spec.Title(), sortPattern, arg)
				return
			}
		}
	}
}

func (s *stream) legacy(key []byte) bool {
	var arena []byte
	_, _, ok := s.rule.Split(key, &arena)
	return ok
}

// checkSpan takes keys that one shard served together.
func (s *stream) checkSpan(name string, keys [][]byte) {
	place := func(key []byte) int { return s.ep.Place(s.rules.Home(s.rule.DB, key, nil)) }
	at := slices.IndexFunc(keys, s.legacy)
	if at >= 0 && slices.ContainsFunc(keys, func(key []byte) bool { return place(key) != place(keys[at]) }) {
		s.refuse(name, spansShards, keys[at])
	}
}

func (s *stream) refuse(name, reason string, key []byte) {
	all := &s.traffic.Refused
	at := slices.IndexFunc(*all, func(r Refused) bool { return r.Command == name && r.Reason == reason })
	if at < 0 {
		at, *all = len(*all), append(*all, Refused{Command: name, Reason: reason, Example: keyspace.Text(key)})
	}
	(*all)[at].Count++
}
