// Package discover proposes rules for a pool. It infers templates from a sample
// of names, then surveys the whole pool once for all of them.
package discover

import (
	"cmp"
	"context"
	"slices"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/internal/walk"
	"github.com/hashfold/hashfold/dualwrite/plan"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
)

const (
	sampleSize    = 100_000
	mostProposals = 20
	// longestName keeps the sample small. No rule is worth having for longer names.
	longestName = 256
)

// Propose returns a survey of each likely rule for a database, the greatest saving first.
func Propose(ctx context.Context, pool *control.Pool, db int) ([]plan.Report, error) {
	names, share, err := sample(ctx, pool, db)
	if err != nil {
		return nil, err
	}
	inForce := pool.Current().Record().Rules
	var rules []*dualwrite.Mapping
	for _, s := range infer(names) {
		rule := dualwrite.Rule{Template: s.template, DB: db}
		if keys := int64(float64(s.keys) / share); s.flat && plan.BucketsFor(keys) > 1 {
			rule.Buckets = plan.BucketsFor(keys)
		}
		// What overlaps a rule in force is folded already, or is its hashes.
		if all, err := dualwrite.Compile(append(slices.Clone(inForce), rule)); err == nil && len(rules) < mostProposals {
			rules = append(rules, all.All()[len(inForce)])
		}
	}
	reports, err := plan.Survey(ctx, pool, rules...)
	reports = slices.DeleteFunc(reports, func(r plan.Report) bool { return r.Types["string"] == 0 })
	slices.SortStableFunc(reports, func(a, b plan.Report) int { return cmp.Compare(a.Memory.End, b.Memory.End) })
	return reports, err
}

// sample returns the first names of each shard, and their share of all keys.
// SCAN's order is as good as random.
func sample(ctx context.Context, pool *control.Pool, db int) (names []string, share float64, err error) {
	var (
		tour        walk.Tour
		seen, total int64
	)
	shards := pool.Current().NumShards()
	for shard := 0; shard < shards && err == nil; shard++ {
		tour.Shard, tour.At = shard, walk.Position{}
		quota := seen + int64(sampleSize/shards)
		enough := func() bool { return tour.Shard != shard || seen >= quota }
		err = tour.Run(ctx, pool, db, walk.Walk{}, enough, func(_ *control.Epoch, _ int, page walk.Page) error {
			seen += int64(page.Seen)
			names = append(names, slices.DeleteFunc(page.Names, func(name string) bool { return len(name) > longestName })...)
			return nil
		})
	}
	if err != nil {
		return nil, 0, err
	}
	err = job.Inside(ctx, pool, func(ep *control.Epoch) error {
		lanes, err := job.InDatabase(db)(ctx, ep)
		total = 0
		for _, lane := range lanes {
			total += lane.Total
		}
		return err
	})
	return names, float64(seen) / float64(max(total, seen, 1)), err
}
