package proxy

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/tidwall/redcon"

	"github.com/hashfold/hashfold/internal/config"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/resp"
)

// maxScriptCache bounds the bodies that a proxy keeps. Those given to SCRIPT
// LOAD can be had again from the shards.
const maxScriptCache = 64 << 20

// A read-only user's script is stored only if it is small, and only beside so many others.
const maxReaderScript, maxReaderScripts = 64 << 10, 256

func init() {
	plan(map[string]planner{
		"eval": planScript, "eval_ro": planScript, "evalsha": planScript, "evalsha_ro": planScript,
		"script|load": planScriptLoad, "script|flush": planScriptFlush,
	})
	handle(map[string]handler{"script|exists": (*session).scriptExists, "script|kill": (*session).killScript, "function|kill": (*session).killScript})
}

var errNoScript = failure("NOSCRIPT No matching script. Please use EVAL.")

// scriptCache holds the scripts that clients have sent, so that any shard can
// be given them. It is safe for concurrent use.
type scriptCache struct {
	bySHA, byBody sync.Map
	size          atomic.Int64
	stuck         atomic.Int32 // shards that a script holds
}

func (c *scriptCache) add(body []byte) *script {
	if known, ok := c.byBody.Load(string(body)); ok {
		return known.(*script)
	}
	return c.renew(body)
}

// renew replaces any script with this body by one that no link takes for loaded.
func (c *scriptCache) renew(body []byte) *script {
	const overhead = 4 << 10 // with room for a guard, which comes with a second copy of the body
	if c.size.Add(int64(2*len(body)+overhead)) > maxScriptCache {
		c.clear()
	}
	sc := &script{Script: resp.NewScript(string(body))}
	c.byBody.Store(sc.Body, sc)
	c.bySHA.Store(sc.SHA, sc)
	return sc
}

func (c *scriptCache) forget(sc *script) {
	c.byBody.Delete(sc.Body)
	c.bySHA.Delete(sc.SHA)
}

func (c *scriptCache) clear() {
	c.size.Store(0)
	c.byBody.Clear()
	c.bySHA.Clear()
}

// findScript looks in the cache, and then for what another proxy has stored.
func (s *Server) findScript(sha []byte) *script {
	digest := strings.ToLower(string(sha[:min(len(sha), 41)]))
	if known, ok := s.scripts.bySHA.Load(digest); ok {
		return known.(*script)
	}
	var found atomic.Pointer[script]
	s.withScriptStores(func(ctx context.Context, store *redis.Client) {
		if body, err := store.HGet(ctx, keyspace.Scripts, digest).Bytes(); err == nil {
			found.Store(s.scripts.add(body))
		}
	})
	return found.Load()
}

// withScriptStores runs f on every healthy shard at once. Any one copy will do, so failures are passed over.
func (s *Server) withScriptStores(f func(context.Context, *redis.Client)) {
	ctx, cancel := context.WithTimeout(s.ctx, time.Second)
	defer cancel()
	eachShard(s.linksOf(s.pool.Current()), func(ls *links, shard int) {
		if ls.epoch.Healthy(shard) {
			f(ctx, ls.free(shard))
		}
	})
}

func eachShard(ls *links, f func(ls *links, shard int)) {
	var all sync.WaitGroup
	for shard := range ls.epoch.NumShards() {
		all.Go(func() { f(ls, shard) })
	}
	all.Wait()
}

func planScript(b *batch, r *request) {
	shard, ok := b.route(r)
	if !ok {
		return
	}
	b.links.scripting(shard)
	server, bySHA := b.session.server, strings.HasPrefix(r.Spec.Name, "evalsha")
	var sc *script
	if !bySHA {
		sc = server.scripts.add(r.Args[1])
	} else if sc = server.findScript(r.Args[1]); sc == nil {
		if r.reply = errNoScript; !b.guards() {
			b.add(r, shard, &r.Command) // the shard may know it all the same
		}
		return
	}
	run, sent := sc.Script, &r.Command
	if b.untrusted() || sc.strays(b.guards()) {
		guard, ok := b.guard(r, strings.Contains(sc.Body, ".."))
		if !ok {
			return
		}
		run = sc.under(guard, b.epoch)
		sent = withArgs(r, slices.Clone(r.Args))
		if sent.Args[1] = []byte(run.SHA); !bySHA {
			sent.Args[1] = []byte(run.Body)
		}
	}
	l := b.laneFor(shard, &r.Command)
	if bySHA && !slices.Contains(l.call.Uses, run) {
		l.call.Uses = append(l.call.Uses, run)
	}
	b.addAs(r, l, &r.Command, sent)
	r.merge = func(_ *batch, _ *request, parts []part) []byte {
		reply := parts[0].reply
		if !resp.IsError(reply) {
			return reply
		}
		if resp.HasCode(reply, "NOSCRIPT") || bytes.HasPrefix(reply, []byte("-ERR Error compiling")) {
			server.scripts.forget(sc)
		}
		return bytes.ReplaceAll(reply, []byte(run.SHA), []byte(sc.SHA))
	}
}

// planScriptLoad needs only one shard to take the script: links load it on the others when it is used.
// They do so anew, since another proxy may have flushed it.
func planScriptLoad(b *batch, r *request) {
	server := b.session.server
	sc := server.scripts.renew(r.Args[2])
	b.add(r, b.anyShard(), &r.Command)
	r.merge = func(_ *batch, _ *request, parts []part) []byte {
		if resp.IsError(parts[0].reply) {
			server.scripts.forget(sc)
		} else {
			server.storeScript(sc, b.session.role)
		}
		return parts[0].reply
	}
}

// storeScript leaves a script where other proxies will find it.
func (s *Server) storeScript(sc *script, by config.Role) {
	s.withScriptStores(func(ctx context.Context, store *redis.Client) {
		if by != config.ReadOnly || len(sc.Body) <= maxReaderScript && store.HLen(ctx, keyspace.Scripts).Val() < maxReaderScripts {
			store.HSet(ctx, keyspace.Scripts, sc.SHA, sc.Body)
		}
	})
}

func planScriptFlush(b *batch, r *request) {
	b.everywhere(r, &r.Command, func(b *batch, r *request, parts []part) []byte {
		if slices.ContainsFunc(parts, func(p part) bool { return !resp.IsError(p.reply) }) {
			server := b.session.server
			server.withScriptStores(func(ctx context.Context, store *redis.Client) { store.Del(ctx, keyspace.Scripts) })
			server.scripts.clear()
		}
		return agree(b, r, parts)
	})
}

// scriptExists says yes for scripts that the proxy can load wherever they are needed.
func (s *session) scriptExists(r *request) []byte {
	out := redcon.AppendArray(nil, len(r.Args)-2)
	for _, sha := range r.Args[2:] {
		known := int64(0)
		if s.server.findScript(sha) != nil {
			known = 1
		}
		out = redcon.AppendInt(out, known)
	}
	// In case a backend has been flushed since they were loaded.
	slots := s.group(s.server.pool.Current()).slots
	for i := range slots {
		if l := slots[i].Ready(); l != nil {
			l.ForgetScripts()
		}
	}
	return out
}

// killScript goes round the shared links, which are stuck behind the script.
func (s *session) killScript(r *request) []byte {
	ctx, cancel := context.WithTimeout(s.server.ctx, s.settings.Limits.BackendTimeout)
	defer cancel()
	ls := s.server.linksOf(s.server.pool.Current())
	replies := make([][]byte, ls.epoch.NumShards())
	eachShard(ls, func(ls *links, shard int) {
		err := ls.free(shard).Do(ctx, r.Args[0], r.Args[1]).Err()
		if r.Spec.Name == "function|kill" && redis.HasErrorPrefix(err, "BUSY") {
			err = ls.free(shard).ScriptKill(ctx).Err() // a guarded function runs as a script
		}
		replies[shard] = clientReply(ls.epoch, shard, err)
	})
	if slices.ContainsFunc(replies, func(reply []byte) bool { return !resp.IsError(reply) }) {
		return okReply
	}
	return replies[max(0, slices.IndexFunc(replies, func(reply []byte) bool { return !resp.HasCode(reply, "NOTBUSY") }))]
}

// clientReply turns go-redis's result for a command that replies OK into a reply.
func clientReply(ep *control.Epoch, shard int, err error) []byte {
	if reply := serverReply(err); reply != nil {
		return reply
	}
	return unavailable(ep, shard, err)
}
