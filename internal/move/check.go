package move

import (
	"context"
	"crypto/rand"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/operator"
	"github.com/hashfold/hashfold/router"
)

// mostListed is how many keys or clients a refusal names.
const mostListed = 10

// Survey says what a move would do, as of a scan under traffic.
type Survey struct {
	Keys   int64 `json:"keys"`
	Moving int64 `json:"moving"`
}

// Plan is a move that has not begun.
type Plan struct {
	Next control.Layout
	// Joining holds a client for each shard of Next that is not in the pool yet.
	// The caller must make sure that those hold no keys.
	Joining map[string]*redis.Client
	// Count asks for the Survey. Without it, only shards that may hold strays are scanned.
	Count bool
}

// Check refuses a move to next that could lose keys, and counts those that would move.
func (m *Mover) Check(ctx context.Context, next control.Layout) (Survey, error) {
	return m.CheckPlan(ctx, Plan{Next: next, Count: true})
}

// CheckPlan refuses if keys are moving already, if the backends deny a command
// that a move needs, if one cannot load another's values, or if a target holds
// strays. It leaves no trace.
func (m *Mover) CheckPlan(ctx context.Context, p Plan) (Survey, error) {
	rec := m.pool.Current().Record()
	if err := Idle(rec); err != nil {
		return Survey{}, err
	}
	if err := m.pool.CheckRights(ctx); err != nil {
		return Survey{}, err
	}
	sources, targets := ends(rec.Layout, p.Next)
	if m.pool.Current().Cluster() || len(sources) == 0 {
		targets = nil
	} else if err := job.Inside(ctx, m.pool, func(ep *control.Epoch) error { return checkPayloads(ctx, ep, p.Joining) }); err != nil {
		return Survey{}, err
	}
	return m.survey(ctx, rec, p, targets)
}

// ends returns the shards that may lose keys in a move, and those that may gain some.
func ends(from, to control.Layout) (sources, targets []string) {
	names := func(spec router.Spec, except router.Spec) (list []string) {
		for _, s := range spec.Shards {
			if except.Index(s.Name) < 0 {
				list = append(list, s.Name)
			}
		}
		return list
	}
	sources, targets = names(from.Routing, router.Spec{}), names(to.Routing, router.Spec{})
	if len(sources) == 1 && slices.Equal(sources, targets) {
		return nil, nil
	}
	if !reflect.DeepEqual(from.Rules, to.Rules) {
		return sources, targets
	}
	switch from.Routing.Scheme {
	case router.Slots, router.Consistent, router.Range:
		// When a shard is added, only it gains. Sources are never narrowed: the job
		// finds out for itself, so that no key's safety rests on this reasoning.
		if added := names(to.Routing, from.Routing); len(added) > 0 {
			targets = added
		}
	default:
	}
	return sources, targets
}

// sampleScript returns a payload without leaving a key, and trialScript loads
// one. They use the commands that a move does, and work with memory full.
const (
	sampleScript = `redis.call('UNLINK', KEYS[1])
redis.call('HSET', KEYS[1], 'a', 'b')
local payload = redis.pcall('DUMP', KEYS[1])
redis.call('UNLINK', KEYS[1])
return payload`
	trialScript = `redis.call('UNLINK', KEYS[1])
local reply = redis.pcall('RESTORE', KEYS[1], 0, ARGV[1], 'ABSTTL')
redis.call('UNLINK', KEYS[1])
return reply`
)

// checkPayloads tries every format on every shard, since a move may be turned around.
func checkPayloads(ctx context.Context, ep *control.Epoch, joining map[string]*redis.Client) error {
	clients := map[string]*redis.Client{}
	for i := range ep.NumShards() {
		clients[ep.Shard(i).Name] = ep.Client(i, 0)
	}
	for name, c := range joining {
		clients[name] = c
	}
	key := []string{keyspace.Prefix + ":sample:" + rand.Text()}
	makers := map[string]string{} // a payload to a shard that makes it
	for name, c := range clients {
		payload, err := c.Eval(ctx, sampleScript, key).Text()
		if err != nil {
			return fmt.Errorf("shard %s cannot DUMP from a script, which a move needs: %w", name, err)
		}
		makers[payload] = name
	}
	for name, c := range clients {
		for payload, maker := range makers {
			switch err := c.Eval(ctx, trialScript, key, payload).Err(); {
			case err == nil:
			case strings.Contains(err.Error(), "payload") || strings.Contains(err.Error(), "Bad data format"):
				return operator.Refuse(
					fmt.Sprintf("shard %s cannot load values from shard %s, whose server is of another version", name, maker),
					"use one version on all shards; `hashfold shard replace` can upgrade them one at a time")
			default:
				return fmt.Errorf("shard %s cannot RESTORE from a script, which a move needs: %w", name, err)
			}
		}
	}
	return nil
}

// surveyor scans shards against a plan.
type surveyor struct {
	pool   *control.Pool
	next   router.Spec
	router *router.Router
	rules  *dualwrite.Rules

	mu     sync.Mutex
	survey Survey
	strays []string
	found  int
}

func (m *Mover) survey(ctx context.Context, rec *control.Record, p Plan, targets []string) (Survey, error) {
	s := &surveyor{pool: m.pool, next: p.Next.Routing}
	var err error
	if s.router, err = router.New(p.Next.Routing); err != nil {
		return Survey{}, err
	}
	if s.rules, err = dualwrite.Compile(p.Next.Rules); err != nil {
		return Survey{}, err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, shard := range rec.Shards {
		if p.Count || slices.Contains(targets, shard.Name) {
			group.Go(func() error { return s.scanShard(ctx, shard.Name) })
		}
	}
	if err := group.Wait(); err != nil {
		return Survey{}, err
	}
	if s.found > 0 {
		return s.survey, operator.Refuse(
			fmt.Sprintf("found %d stray keys: no client can reach them where they are, but after the move they would replace the real ones", s.found),
			"delete them on the backends themselves, then run this again", s.strays...)
	}
	return s.survey, nil
}

func (s *surveyor) scanShard(ctx context.Context, name string) error {
	inside := func(f func(ep *control.Epoch, shard, size int) error) error {
		return job.Paced(ctx, s.pool, func(ep *control.Epoch, size int) error {
			shard := ep.Record().Index(name)
			if err := Idle(ep.Record()); err != nil || shard < 0 {
				return err
			}
			return f(ep, shard, size)
		})
	}
	var lanes []job.Lane
	err := inside(func(ep *control.Epoch, shard, _ int) (err error) {
		lanes, err = job.OnShard(ctx, ep, shard)
		return err
	})
	job.WillScan(ctx, lanes)
	for _, lane := range lanes {
		for cursor, more := uint64(0), true; more && err == nil; {
			began, seen := time.Now(), 0
			more = false
			err = inside(func(ep *control.Epoch, shard, size int) error {
				keys, next, err := ep.Client(shard, lane.DB).Scan(ctx, cursor, "", int64(size)).Result()
				if err != nil {
					return fmt.Errorf("shard %s: %w", name, err)
				}
				s.judge(ep, shard, lane.DB, keys)
				cursor, more, seen = next, next != 0, len(keys)
				return nil
			})
			job.Scanned(ctx, seen, time.Since(began))
		}
	}
	return err
}

func (s *surveyor) judge(ep *control.Epoch, shard, db int, keys []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	here := ep.Shard(shard).Name
	var name []byte
	scratch := make([]byte, 0, 128)
	for _, key := range keys {
		if keyspace.Reserved(key) {
			continue
		}
		name = append(name[:0], key...)
		belongs := ep.Locate(db, name, scratch) == shard
		stays := s.next.Shards[s.router.Locate(s.rules.Home(db, name, scratch))].Name == here
		switch {
		case belongs:
			if s.survey.Keys++; !stays {
				s.survey.Moving++
			}
		case stays:
			if s.found++; s.found <= mostListed {
				s.strays = append(s.strays, fmt.Sprintf("%s on shard %s, database %d", keyspace.Text(key), here, db))
			}
		}
	}
}

// Outsiders returns the terms to which an operator must agree if other clients
// are using the backends' data, and otherwise none.
func Outsiders(ctx context.Context, pool *control.Pool) ([]string, error) {
	outsiders, err := pool.Outsiders(ctx)
	if err != nil || len(outsiders) == 0 {
		return nil, err
	}
	terms := []string{"These clients use the backends without going through hashfold, and would read and write the wrong place:"}
	for _, o := range outsiders[:min(len(outsiders), mostListed)] {
		terms = append(terms, "  "+o.String())
	}
	if more := len(outsiders) - mostListed; more > 0 {
		terms = append(terms, fmt.Sprintf("  and %d more", more))
	}
	return terms, nil
}
