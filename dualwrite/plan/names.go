package plan

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/internal/walk"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/keyspace"
)

const mostExamples = 20

// Examples counts things, and shows the first few as text.
type Examples struct {
	Count int64    `json:"count"`
	First []string `json:"first,omitempty"`
}

// Add counts one more. text is called only if it is to be shown.
func (e *Examples) Add(text func() string) {
	if e.Count++; len(e.First) < mostExamples {
		e.First = append(e.First, text())
	}
}

// Names is what the names of a pool's keys alone say about a rule.
type Names struct {
	// Keys counts legacy keys, and Move those that are not on their hash's shard.
	Keys int64 `json:"keys"`
	Move int64 `json:"move"`
	// Collisions are keys that have the name of one of the rule's hashes.
	Collisions Examples `json:"collisions"`
	// Unadoptable are those of them that are not hashes, if the rule adopts.
	Unadoptable Examples `json:"unadoptable,omitzero"`
}

// CheckNames scans the pool for a rule that is not in force. It is much quicker than [Survey].
func CheckNames(ctx context.Context, pool *control.Pool, rule *dualwrite.Mapping) (Names, error) {
	var (
		names Names
		tour  walk.Tour
	)
	err := tour.Run(ctx, pool, rule.DB, walk.Walk{Match: commonGlob(rule)}, nil, func(ep *control.Epoch, shard int, page walk.Page) error {
		names.count(ep, rule, shard, page.Names)
		return names.countUnadoptable(ctx, ep.Client(shard, rule.DB), rule, page.Names)
	})
	return names, err
}

// commonGlob matches the keys and hashes of all the rules.
func commonGlob(rules ...*dualwrite.Mapping) string {
	prefix := rules[0].KeyGlob()
	for _, rule := range rules {
		for _, glob := range []string{rule.KeyGlob(), rule.HashGlob()} {
			for !strings.HasPrefix(glob, prefix) {
				prefix = prefix[:len(prefix)-1]
			}
		}
	}
	if special := strings.IndexAny(prefix, `*\`); special >= 0 {
		prefix = prefix[:special]
	}
	return prefix + "*"
}

// count takes in a page of a shard's keys, and returns the legacy ones.
func (n *Names) count(ep *control.Epoch, rule *dualwrite.Mapping, shard int, page []string) []walk.Entry {
	entries := walk.Entries(rule, page)
	n.Keys += int64(len(entries))
	for _, e := range entries {
		if ep.Place(e.Hash) != shard {
			n.Move++
		}
	}
	if len(entries) < len(page) {
		for _, name := range page {
			if rule.IsHash([]byte(name)) {
				n.Collisions.Add(func() string { return keyspace.Text(name) })
			}
		}
	}
	return entries
}

func (n *Names) countUnadoptable(ctx context.Context, c *redis.Client, rule *dualwrite.Mapping, page []string) error {
	if !rule.Adopt {
		return nil
	}
	pipe := c.Pipeline()
	for _, name := range page {
		if rule.IsHash([]byte(name)) {
			pipe.Type(ctx, name)
		}
	}
	replies, err := pipe.Exec(ctx)
	if err != nil {
		return err
	}
	for _, reply := range replies {
		if typ := reply.(*redis.StatusCmd).Val(); typ != "hash" && typ != "none" {
			n.Unadoptable.Add(func() string { return keyspace.Text(reply.Args()[1].(string)) })
		}
	}
	return nil
}
