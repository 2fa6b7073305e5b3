package admin

import (
	"context"
	"sync"
	"time"

	"github.com/hashfold/hashfold/internal/job"
)

// Pool is the state that all of a pool's proxies share.
type Pool struct {
	Version uint64       `json:"version"`
	Routing string       `json:"routing"`
	Moving  bool         `json:"moving"`
	Shards  []Shard      `json:"shards"`
	Rules   []Rule       `json:"rules"`
	Jobs    []job.Status `json:"jobs"`
	// Problem says why some of this could not be read.
	Problem string `json:"problem,omitempty"`
}

// Shard is one shard's state.
type Shard struct {
	Name    string `json:"name"`
	Addr    string `json:"addr"`
	Healthy bool   `json:"healthy"`
	// Share is the part of the key space that it is to hold.
	Share float64 `json:"share"`
	// Usage is nil if the shard did not tell.
	Usage *Usage `json:"usage,omitempty"`
}

// Usage is what a shard holds.
type Usage struct {
	Keys      int64 `json:"keys"`
	Memory    int64 `json:"memory"`
	MaxMemory int64 `json:"max_memory"`
}

// Rule is one migration's state.
type Rule struct {
	Template  string `json:"template"`
	DB        int    `json:"db"`
	Phase     string `json:"phase"`
	DualWrite bool   `json:"dual_write"`
	// Job is the ID of the job that works on it, or 0.
	Job  int    `json:"job,omitempty"`
	Next string `json:"next"`
	// Differences counts the reads, by any proxy, that found the two copies unequal.
	Differences int64 `json:"differences"`
	// Counts are this proxy's own, by kind.
	Counts map[string]int64 `json:"counts"`
	// MemoryBefore and Memory are the whole pool's. Memory is oldest first.
	MemoryBefore int64    `json:"memory_before"`
	Memory       []Memory `json:"memory"`
}

// Memory is the memory that a pool used at some time.
type Memory struct {
	Time  time.Time `json:"time"`
	Bytes int64     `json:"bytes"`
}

// poolCache keeps visitors, however many, from loading the shards.
type poolCache struct {
	describe func(context.Context) Pool

	mu   sync.Mutex // held while reading, so that visitors share one read
	pool Pool
	read time.Time
}

// get returns a Pool that is shared, and must not be changed.
func (c *poolCache) get() Pool {
	const fresh, patience = 500 * time.Millisecond, 2 * time.Second
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.read) > fresh {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		c.pool = c.describe(ctx)
		c.read = time.Now()
	}
	return c.pool
}
