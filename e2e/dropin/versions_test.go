package dropin

import (
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
)

// What the proxy does through Lua or on private links, on each kind of server.
func TestOnEachServer(t *testing.T) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		p := startOn(t, v, "--migrate", rule, "--no-dual-write")
		w, other, keys := p.twin(), p.twin(), p.spread("user:", ":n")
		w.same(with(keys, "RANDOMKEY; MSET $0 1 $1 2; SET $2 3 EX 1000; SCRIPT KILL"))
		w.sameSet("KEYS *; KEYS user:1*; SCAN 0 COUNT 100")
		contains(t, w.run("RANDOMKEY"), "user:", ":n")
		contains(t, w.run("INFO"), "redis_version:", "db0:keys=3,")

		w.sameArgs("EVAL", bump, "1", keys[0])
		w.sameArgs("EVALSHA", digest(bump), "1", keys[2])
		w.sameArgs("EVAL", "return {redis.call('ECHO', ARGV[1]), redis.pcall('NOPE', ARGV[1]).err ~= nil, _G.cjson.encode({1})}", "0", keys[0])
		w.fails(with(keys, "EVAL redis.call('get','$0') 0"), keys[0], "KEYS")
		if v != redistest.Redis62 {
			w.sameArgs("FUNCTION", "LOAD", library)
			w.same(with(keys, "FCALL bump 1 $1; FCALL_RO peek 1 $2; FUNCTION STATS"))
		} else {
			w.same("FCALL bump 1 k")
		}

		for _, meanwhile := range []string{"GET $2", "INCR $2", "PERSIST $2", "SET $2 1 EX 1000", "DEL $2", "SET $2 1"} {
			w.same("WATCH " + keys[2])
			other.same(with(keys, meanwhile))
			w.same(with(keys, "MULTI; GET $2; EXEC"))
		}
		w.same(with(keys, "BLPOP $0 0; BLPOP user:1:none 0.01; WAIT 0 0; SUBSCRIBE c; PING"))
		other.same("PUBLISH c m; FLUSHALL; DBSIZE")
		w.sameBytes("", 1)

		other.same(with(keys, "MSET $0 1 $1 2 $2 3; RPUSH user:1:jobs a; CONFIG SET maxmemory 1"))
		other.same(with(keys, "GET $0; MGET $0 $1; STRLEN $0; TTL $0; EXPIRE $1 1000; DEL $2; BLPOP user:1:jobs 0; WATCH $0; UNWATCH"))
		other.sameSet("KEYS *; SCAN 0 COUNT 100")
		for _, line := range []string{"SET $0 2", "INCR $0", "APPEND $0 x", "SET plain 1"} {
			other.fails(with(keys, line), "-OOM ")
		}
		if reply := other.transact(with(keys, "SET $0 2")); !strings.HasPrefix(reply, "-EXECABORT") || !strings.Contains(reply, "OOM") {
			t.Errorf("with memory full, EXEC gave %q", reply)
		}
		if v != redistest.Redis62 {
			other.fails("FUNCTION DUMP", "-OOM ")
		}
		other.same(with(keys, "GET $0; FLUSHALL; DBSIZE"))
	})
}
