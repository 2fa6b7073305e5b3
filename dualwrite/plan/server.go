package plan

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
)

// Server describes one shard's backend.
type Server struct {
	Shard   string `json:"shard"`
	Version string `json:"version"`
	// FoldsExpiry says that a key with an expiry can become a field there.
	FoldsExpiry bool   `json:"folds_expiry"`
	Memory      Memory `json:"memory"`
	// MaxMemory is the server's limit, or 0.
	MaxMemory int64 `json:"max_memory,omitempty"`

	model model
	// encoding is the server's word for a compact hash, as its settings use it.
	encoding      string
	keys, expires int64 // in the rule's database
}

// describe reads what the estimate needs from every shard.
func describe(ctx context.Context, pool *control.Pool, db int) ([]Server, error) {
	var servers []Server
	err := job.Inside(ctx, pool, func(ep *control.Epoch) error {
		servers = make([]Server, ep.NumShards())
		for i := range servers {
			servers[i] = Server{Shard: ep.Shard(i).Name, FoldsExpiry: ep.Server(i).FoldExpiry}
			if err := servers[i].read(ctx, ep.Client(i, 0), pool.DB()+db); err != nil {
				return fmt.Errorf("shard %s: %w", servers[i].Shard, err)
			}
		}
		return nil
	})
	return servers, err
}

func (s *Server) read(ctx context.Context, c *redis.Client, db int) error {
	info, err := job.ReadInfo(ctx, c, "default")
	if err != nil {
		return err
	}
	s.Memory.Now, s.MaxMemory = info.Int("used_memory"), info.Int("maxmemory")
	s.keys, _ = strconv.ParseInt(info.Part("db"+strconv.Itoa(db), "keys"), 10, 64)
	s.expires, _ = strconv.ParseInt(info.Part("db"+strconv.Itoa(db), "expires"), 10, 64)

	valkey, version := info["valkey_version"] != "", info["redis_version"]
	if s.Version = "Redis " + version; valkey {
		version = info["valkey_version"]
		s.Version = "Valkey " + version
	}
	var major, minor int
	_, _ = fmt.Sscanf(version, "%d.%d", &major, &minor) // an unknown server is taken for an old one
	s.model, s.encoding = model{dictSize: 56, maxEntries: 512, maxValue: 64}, "listpack"
	switch release := major*100 + minor; {
	case valkey && release >= 901:
		s.model.layout, s.model.dictSize = packed, 96
	case valkey && release >= 801:
		s.model.layout, s.model.dictSize = bucketed, 96
	case !valkey && release >= 802:
		s.model.layout, s.model.dictSize = embedded, 64
	case release < 700:
		s.model.dictSize, s.encoding = 96, "ziplist"
	}
	policy := info["maxmemory_policy"]
	s.model.sharedInts = s.MaxMemory == 0 || !strings.HasSuffix(policy, "lru") && !strings.HasSuffix(policy, "lfu")
	if strings.HasPrefix(info["mem_allocator"], "jemalloc") {
		s.model.quantum = quantum(ctx, c)
	}
	// Managed services deny CONFIG. They mostly keep the defaults.
	for name, value := range c.ConfigGet(ctx, "hash-max-"+s.encoding+"-*").Val() {
		if n, err := strconv.Atoi(value); err == nil && strings.HasSuffix(name, "entries") {
			s.model.maxEntries = n
		} else if err == nil {
			s.model.maxValue = n
		}
	}
	return nil
}

var quantumLine = regexp.MustCompile(`Quantum size: (\d+)`)

// quantum is 8 in the jemalloc that Redis bundles, but 16 in a distribution's.
func quantum(ctx context.Context, c *redis.Client) int {
	stats, _ := c.Do(ctx, "MEMORY", "MALLOC-STATS").Text()
	if m := quantumLine.FindStringSubmatch(stats); m != nil && m[1] == "16" {
		return 16
	}
	return 8
}
