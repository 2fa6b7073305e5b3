package job

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/keyspace"
)

// InDatabase returns a [Work.Lanes] function for one database of every shard.
func InDatabase(db int) func(context.Context, *control.Epoch) ([]Lane, error) {
	return func(ctx context.Context, ep *control.Epoch) ([]Lane, error) {
		lanes := make([]Lane, ep.NumShards())
		for shard := range lanes {
			var err error
			if lanes[shard], err = laneOf(ctx, ep, shard, db); err != nil {
				return nil, err
			}
		}
		return lanes, nil
	}
}

func laneOf(ctx context.Context, ep *control.Epoch, shard, db int) (Lane, error) {
	name := ep.Shard(shard).Name
	total, err := ep.Client(shard, db).DBSize(ctx).Result()
	if err != nil {
		return Lane{}, fmt.Errorf("shard %s: %w", name, err)
	}
	return Lane{Shard: name, DB: db, Total: total}, nil
}

// Everywhere returns a lane for each database that has keys, on every shard.
func Everywhere(ctx context.Context, ep *control.Epoch) ([]Lane, error) {
	var all []Lane
	for shard := range ep.NumShards() {
		lanes, err := OnShard(ctx, ep, shard)
		if err != nil {
			return nil, err
		}
		all = append(all, lanes...)
	}
	return all, nil
}

// OnShard returns a lane for each of a shard's databases that has keys.
func OnShard(ctx context.Context, ep *control.Epoch, shard int) ([]Lane, error) {
	if ep.Databases() == 1 { // the server may know it by another number
		lane, err := laneOf(ctx, ep, shard, 0)
		return []Lane{lane}, err
	}
	name := ep.Shard(shard).Name
	info, err := ReadInfo(ctx, ep.Client(shard, 0), "keyspace")
	if err != nil {
		return nil, fmt.Errorf("shard %s: %w", name, err)
	}
	var lanes []Lane
	for db := range ep.Databases() {
		if line := "db" + strconv.Itoa(db); info[line] != "" {
			total, _ := strconv.ParseInt(info.Part(line, "keys"), 10, 64)
			lanes = append(lanes, Lane{Shard: name, DB: db, Total: total})
		}
	}
	return lanes, nil
}

// Inside calls f within an epoch, and again in the next if that one ended under it.
func Inside(ctx context.Context, pool *control.Pool, f func(*control.Epoch) error) error {
	for {
		ep, err := pool.Enter(ctx, 0)
		if err != nil {
			return err
		}
		err = f(ep)
		ep.Leave(0)
		if err == nil || ctx.Err() != nil || !control.Stale(err) {
			return err
		}
		clock.Sleep(ctx, time.Millisecond) // a shard can know of a change before this proxy does
	}
}

// ReadInfo asks a server for one section of INFO.
func ReadInfo(ctx context.Context, c *redis.Client, section string) (endpoint.Info, error) {
	text, err := c.Info(ctx, section).Result()
	if err != nil {
		return nil, err
	}
	return endpoint.ParseInfo(text), nil
}

func withoutReserved(keys []string) []string {
	return slices.DeleteFunc(keys, keyspace.Reserved[string])
}
