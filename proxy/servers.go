package proxy

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/resp"
)

// These commands concern the backends as servers.
func init() {
	plan(map[string]planner{
		"config|get": planConfigGet, "config|set": planConfigSet, "config|resetstat": planOnAll, "config|rewrite": planOnAll,
		"save": planOnAll, "bgsave": planOnAll, "bgrewriteaof": planOnAll, "memory|purge": planOnAll,
	})
	handle(map[string]handler{"wait": (*session).awaitReplicas})
}

// planOnAll plans a change that every shard must make, if all can be reached.
func planOnAll(b *batch, r *request) {
	for shard := range b.epoch.NumShards() {
		if !b.reachable(r, shard) {
			return
		}
	}
	b.everywhere(r, &r.Command, agree)
}

func secretSetting(name string) bool {
	return name == "requirepass" || name == "masterauth" || name == "primaryauth" || strings.HasSuffix(name, "-pass")
}

func planConfigGet(b *batch, r *request) {
	b.whole(r)
	r.merge = func(b *batch, _ *request, parts []part) []byte {
		if resp.IsError(parts[0].reply) {
			return parts[0].reply
		}
		pairs := slices.Collect(resp.Elements(parts[0].reply))
		for i := 0; i+1 < len(pairs); i += 2 {
			if secretSetting(strings.ToLower(string(resp.Text(pairs[i])))) {
				pairs[i+1] = bulks(nil, "")
			}
		}
		return join(b.session.protocol.Map(nil, len(pairs)/2), pairs)
	}
}

func planConfigSet(b *batch, r *request) {
	for i := 2; i < len(r.Args); i += 2 {
		if name := strings.ToLower(string(r.Args[i])); slices.Contains([]string{"requirepass", "port", "tls-port", "bind"}, name) {
			b.refuse(r, "ERR setting "+name+" would cut the proxy off from its backends: set it on each of them")
			return
		}
	}
	planOnAll(b, r)
}

// awaitReplicas serves WAIT, as the fewest replicas that any shard reports.
func (s *session) awaitReplicas(r *request) []byte {
	replicas, ok := resp.ParseInt(r.Args[1])
	timeout, isNumber := resp.ParseInt(r.Args[2])
	switch {
	case !ok:
		return errInteger
	case !isNumber:
		return failure("ERR timeout is not an integer or out of range")
	case timeout < 0:
		return failure("ERR timeout is negative")
	case s.tx != nil:
		return s.askReplicas(s.server.ctx, 0, 1) // as in Redis, it does not wait there
	}
	s.background(true, func(ctx context.Context) []byte { return s.askReplicas(ctx, replicas, timeout) })
	return nil
}

func (s *session) askReplicas(ctx context.Context, replicas, timeout int64) []byte {
	const slice = 200 // ms, after which it looks whether the client is still there
	start := time.Now()
	for {
		ls, wait := s.server.linksOf(s.server.pool.Current()), int64(slice)
		if timeout > 0 {
			wait = max(1, min(wait, timeout-time.Since(start).Milliseconds()))
		}
		counts, errs := make([]int64, ls.epoch.NumShards()), make([]error, ls.epoch.NumShards())
		eachShard(ls, func(ls *links, shard int) {
			var count *redis.Cmd
			_, errs[shard] = ls.free(shard).Pipelined(s.server.ctx, func(p redis.Pipeliner) error {
				// WAIT covers what was replicated before its own connection's last write.
				p.Eval(ctx, "redis.call('PUBLISH', ARGV[1], '') return 0", nil, keyspace.Prefix+":wait")
				count = p.Do(ctx, "WAIT", replicas, wait)
				return nil
			})
			counts[shard], _ = count.Int64()
		})
		if shard := slices.IndexFunc(errs, func(err error) bool { return err != nil }); shard >= 0 {
			return clientReply(ls.epoch, shard, errs[shard])
		}
		if fewest := slices.Min(counts); fewest >= replicas || ctx.Err() != nil || timeout > 0 && time.Since(start).Milliseconds() >= timeout {
			return integer(fewest)
		}
	}
}
