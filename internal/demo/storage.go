package demo

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/job"
)

// showStorage looks behind the proxy at how the first user is stored, and
// returns the memory that the shards use.
func (d *demo) showStorage(ctx context.Context) (memory int64, err error) {
	keys := []string{"user:1"}
	for field := range fields {
		keys = append(keys, legacyKey(0, field))
	}
	for i, shard := range d.shards {
		// Left open, this would count as a client that bypasses hashfold.
		direct := connect(shard.Addr)
		defer direct.Close()
		for _, key := range keys {
			switch text, err := describeKey(ctx, direct, key); {
			case err != nil:
				return 0, err
			case text != "":
				d.say("   shard %s  %-14s %s", shardNames[i], key, text)
			}
		}
		info, err := job.ReadInfo(ctx, direct, "memory")
		if err != nil {
			return 0, err
		}
		memory += info.Int("used_memory")
	}
	return memory, nil
}

// describeKey returns a key's type and value, or "" if it is not there.
func describeKey(ctx context.Context, c *redis.Client, key string) (string, error) {
	switch kind, err := c.Type(ctx, key).Result(); kind {
	case "string":
		value, err := c.Get(ctx, key).Result()
		return fmt.Sprintf("string  %s", value), err
	case "hash":
		values, err := c.HGetAll(ctx, key).Result()
		var pairs []string
		for _, field := range fields {
			if value, ok := values[field]; ok {
				pairs = append(pairs, field+"="+value)
			}
		}
		return "hash    " + strings.Join(pairs, " "), err
	default:
		return "", err
	}
}
