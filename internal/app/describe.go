package app

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashfold/hashfold/dualwrite/migration"
	"github.com/hashfold/hashfold/internal/admin"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/router"
)

// describe reads the pool's state for the HTTP port. It does not enter the
// epoch, so that a shard which is slow to tell cannot hold up a change.
func (a *App) describe(ctx context.Context) admin.Pool {
	ep := a.pool.Current()
	rec := ep.Record()
	pool := admin.Pool{
		Version: rec.Version, Routing: string(rec.Routing.Scheme), Moving: ep.Moving(),
		Shards: make([]admin.Shard, ep.NumShards()),
	}
	var (
		reads             sync.WaitGroup
		status            migration.Status
		jobsErr, rulesErr error
	)
	share := a.sharesOf(rec)
	for i, shard := range rec.Shards {
		pool.Shards[i] = admin.Shard{Name: shard.Name, Addr: shard.Addr, Healthy: ep.Healthy(i), Share: share[shard.Name]}
		if ep.Healthy(i) {
			reads.Go(func() { pool.Shards[i].Usage = usage(ctx, ep, i) })
		}
	}
	reads.Go(func() { pool.Jobs, jobsErr = a.Jobs.List(ctx) })
	if len(rec.Rules) > 0 || rec.From != nil {
		reads.Go(func() { status, rulesErr = a.Migrator.Status(ctx, migration.StatusRequest{}) })
	}
	reads.Wait()

	if rulesErr != nil { // the phases are known without the shards
		for _, rule := range rec.Rules {
			status.Rules = append(status.Rules, migration.RuleStatus{Rule: rule})
		}
	}
	for _, rule := range status.Rules {
		pool.Rules = append(pool.Rules, a.describeRule(rule, status))
	}
	if err := errors.Join(jobsErr, rulesErr); err != nil {
		pool.Problem = "Progress cannot be read: " + err.Error()
	}
	return pool
}

func usage(ctx context.Context, ep *control.Epoch, shard int) *admin.Usage {
	info, err := job.ReadInfo(ctx, ep.Client(shard, 0), "memory")
	if err != nil {
		return nil
	}
	databases, err := job.OnShard(ctx, ep, shard)
	if err != nil {
		return nil
	}
	u := &admin.Usage{Memory: info.Int("used_memory"), MaxMemory: info.Int("maxmemory")}
	for _, db := range databases {
		u.Keys += db.Total
	}
	return u
}

func (a *App) describeRule(s migration.RuleStatus, all migration.Status) admin.Rule {
	seen := a.tally.For(s.ID())
	rule := admin.Rule{
		Template: s.Template, DB: s.DB, Phase: string(s.Phase), DualWrite: !s.NoDualWrite,
		Next: s.Next, Differences: s.Differences, MemoryBefore: s.MemoryBefore,
		Counts: map[string]int64{
			"commands": seen.Commands.Load(), "differences": seen.Differences.Load(),
			"hash_name_uses": seen.HashNameUses.Load(), "refused": seen.Refused.Load(),
		},
	}
	if s.Ending != "" {
		rule.Phase = string(s.Ending)
	}
	if s.Job != nil {
		rule.Job = s.Job.ID
	}
	// A history that began later would be joined to the start by a line that nobody measured.
	if len(all.History) > 0 && s.MemoryBefore > 0 && all.History[0].At.Sub(s.Started) < 10*time.Second {
		rule.Memory = append(rule.Memory, admin.Memory{Time: s.Started, Bytes: s.MemoryBefore})
	}
	for _, sample := range all.History {
		if sample.At.After(s.Started) {
			rule.Memory = append(rule.Memory, admin.Memory{Time: sample.At, Bytes: sample.Bytes})
		}
	}
	if all.Memory > 0 {
		rule.Memory = append(rule.Memory, admin.Memory{Time: time.Now(), Bytes: all.Memory})
	}
	return rule
}

// shares are each shard's part of the key space under one record. Building a
// router can be slow, so they are kept.
type shares struct {
	record *control.Record
	byName map[string]float64
}

func (a *App) sharesOf(rec *control.Record) map[string]float64 {
	if known := a.shares.Load(); known != nil && known.record == rec {
		return known.byName
	}
	byName := map[string]float64{}
	if r, err := router.New(rec.Routing); err == nil {
		for i, share := range r.Shares() {
			byName[rec.Routing.Shards[i].Name] = share
		}
	}
	a.shares.Store(&shares{rec, byName})
	return byName
}
