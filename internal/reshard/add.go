package reshard

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/move"
	"github.com/hashfold/hashfold/internal/operator"
	"github.com/hashfold/hashfold/router"
)

// addKind is a move to a new shard. Its argument is the shard's name.
const addKind = "add"

func (s service) add(ctx context.Context, q Request) (Response, error) {
	addr, err := s.parse(q.Addr)
	if err != nil {
		return Response{}, err
	}
	shard := control.Shard{Name: q.Name, Addr: addr.String()}
	title := fmt.Sprintf("add shard %s at %s", keyspace.Text(q.Name), shard.Addr)
	rec, underWay, err := s.begin(ctx, q, title)
	if err != nil || underWay.Notes != nil {
		return underWay, err
	}
	if err := move.Idle(rec); err != nil {
		return Response{}, err
	}
	if slices.Contains(rec.Shards, shard) {
		return note("Shard %s is in the pool already.", keyspace.Text(q.Name)), nil
	}
	if err := s.checkAlone(ctx); err != nil {
		return Response{}, err
	}
	next := rec.Layout
	if next.Routing, err = rec.Routing.Add(router.Shard{Name: q.Name, Weight: q.Weight}, q.Bound...); err != nil {
		return Response{}, operator.Refuse(err.Error(), "see `hashfold shard list` and `hashfold shard add --help`")
	}
	if err := pin(&next.Routing, q.Pins); err != nil {
		return Response{}, err
	}

	candidate, err := s.inspect(ctx, addr)
	if err != nil {
		return Response{}, err
	}
	if candidate.Hello.Role != "master" {
		return Response{}, operator.Refuse(shard.Addr+" is a replica, and a shard must take writes", "run REPLICAOF NO ONE there, and empty it")
	}
	newcomer := s.Pool.FreeClient(addr, 0)
	defer newcomer.Close()
	if err := s.checkEmpty(ctx, addr, newcomer, false); err != nil {
		return Response{}, err
	}
	survey, err := s.check(ctx, q, next, map[string]*redis.Client{q.Name: newcomer})
	if err != nil {
		return Response{}, err
	}
	terms, err := move.Outsiders(ctx, s.Pool)
	if err != nil {
		return Response{}, err
	}
	if terms = append(terms, s.loginTerms(addr)...); q.DryRun {
		return Response{Survey: &survey, Notes: terms}, nil
	}
	if err := operator.Ask(ctx, terms...); err != nil {
		return Response{}, err
	}
	err = job.Inside(ctx, s.Pool, func(ep *control.Epoch) error { return copyCode(ctx, ep.Client(0, 0), newcomer, true) })
	if err != nil {
		return Response{}, err
	}
	return s.startMove(ctx, rec, next, title, q.Rate, job.NewStage(addKind, q.Name), shard)
}

// addWork also copies any code that was loaded just before the shard joined.
func (s service) addWork(name string) job.Work {
	work := s.Mover.Work()
	lanes := work.Lanes
	work.Lanes = func(ctx context.Context, ep *control.Epoch) ([]job.Lane, error) {
		if err := copyCode(ctx, ep.Client(0, 0), ep.Client(ep.Record().Index(name), 0), false); err != nil {
			return nil, err
		}
		return lanes(ctx, ep)
	}
	return work
}

func (s service) remove(ctx context.Context, q Request) (Response, error) {
	name := keyspace.Text(q.Name)
	title := "remove shard " + name
	rec, underWay, err := s.begin(ctx, q, title)
	if err != nil || underWay.Notes != nil {
		return underWay, err
	}
	if rec.Index(q.Name) < 0 {
		jobs, err := s.Jobs.List(ctx)
		if err == nil && slices.ContainsFunc(jobs, func(j job.Status) bool { return j.Title == title && j.State == job.Done }) {
			return note("Shard %s has been removed already.", name), nil
		}
		return Response{}, noSuchShard(q.Name)
	}
	if err := move.Idle(rec); err != nil {
		return Response{}, err
	}
	next := rec.Layout
	if next.Routing, err = rec.Routing.Remove(q.Name); err != nil {
		return Response{}, operator.Refuse(err.Error(), "add another first, or use `hashfold shard replace`")
	}
	if err := pin(&next.Routing, q.Pins); err != nil {
		return Response{}, err
	}
	if ep := s.Pool.Current(); ep.Record() == rec && !ep.Healthy(rec.Index(q.Name)) {
		return Response{}, operator.Refuse("shard "+name+" is down, so its keys cannot be moved",
			"bring it back; if it is gone for good, give it an empty server with `hashfold shard replace`, then remove that")
	}
	if err := s.checkAlone(ctx); err != nil {
		return Response{}, err
	}
	terms, err := move.Outsiders(ctx, s.Pool)
	if err != nil {
		return Response{}, err
	}
	// Consent comes before the scan, which would otherwise be made twice.
	if !q.DryRun {
		if err := operator.Ask(ctx, append(terms, "The keys of shard "+name+" will move to the other shards, and it will leave the pool.")...); err != nil {
			return Response{}, err
		}
	}
	survey, err := s.check(ctx, q, next, nil)
	if err != nil || q.DryRun {
		return Response{Survey: &survey, Notes: terms}, err
	}
	return s.startMove(ctx, rec, next, title, q.Rate, move.Stage())
}

// pin adds prefixes whose keys are on one shard already, so that they move as one.
func pin(spec *router.Spec, prefixes []string) error {
	braces := spec.HashTag == "{}" || spec.Scheme != router.Ketama && spec.Scheme != router.Modula
	for _, prefix := range prefixes {
		if slices.ContainsFunc(spec.Pins, func(pinned string) bool { return strings.HasPrefix(prefix, pinned) }) {
			continue
		}
		if !braces || len(router.Tag([]byte(prefix))) == len(prefix) {
			return operator.Refuse("the keys under "+keyspace.Text(prefix)+" are not on one shard now",
				"give a prefix that holds a whole hash tag, such as {jobs}:")
		}
		spec.Pins = append(spec.Pins, prefix)
	}
	return nil
}
