package dropin

import (
	"crypto/sha1"
	"fmt"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
)

const (
	bump    = "return redis.call('INCR', KEYS[1])"
	library = `#!lua name=lib
local function bump(keys) return redis.call('INCR', keys[1]) end
redis.register_function('bump', bump)
redis.register_function{function_name='peek', flags={'no-writes'}, callback=function(keys, args) return redis.call('GET', keys[1] or args[1]) end}`
)

func digest(body string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(body))) }

// restart brings a shard back empty, and waits until the proxy uses it again.
func (p *pool) restart(shard int, key string) {
	p.shards[shard].Restart()
	c := p.dial()
	redistest.Eventually(p.t, "the shard to return", func() bool { return c.run("GET "+key) == null })
}

func TestScriptsRunOnEveryShard(t *testing.T) {
	p := start(t)
	w, keys := p.twin(), p.spread("k", "")
	w.sameArgs("EVAL", "return {1,{2},3}", "1", "x")
	w.sameArgs("EVAL", "return (", "0")
	w.same(with(append(keys, digest(bump)), "EVALSHA $3 1 $0; SCRIPT EXISTS $3; EVAL return -1; EVAL return 5 a; EVAL return x"))
	w.sameArgs("EVAL", bump, "1", keys[0])
	w.same(with(append(keys, digest(bump)), "EVALSHA $3 1 $1; MULTI; EVALSHA $3 1 $2; EXEC; EVALSHA_RO $3 1 $2; SCRIPT EXISTS $3 none"))

	p.restart(1, keys[1])
	w.Expect(":1\r\n", "EVALSHA", digest(bump), "1", keys[1])
	w.same(with(append(keys, digest(bump)), "SCRIPT FLUSH; SCRIPT EXISTS $3; EVALSHA $3 1 $0; EVALSHA $3 1 $1; SCRIPT KILL"))
}

func TestLoadedScriptsReachOtherProxiesAndNewShards(t *testing.T) {
	p := start(t)
	one, two, keys := p.dial(), dial(t, p.another().Addr), p.spread("k", "")
	everywhere := func(c conn, want string) {
		t.Helper()
		for _, key := range keys {
			c.Expect(want, "EVALSHA", digest(bump), "1", key)
		}
	}
	one.Expect(bulk(digest(bump)), "SCRIPT", "LOAD", bump)
	one.Expect(bulk("lib"), "FUNCTION", "LOAD", library)
	everywhere(two, ":1\r\n")

	one.is(ok, "SCRIPT FLUSH")
	two.Expect(bulk(digest(bump)), "SCRIPT", "LOAD", bump)
	everywhere(two, ":2\r\n")
	everywhere(one, ":3\r\n")

	p.shards = append(p.shards, redistest.Start(t))
	p.MustRun("shard", "add", "new="+p.shards[3].Addr, "--yes")
	keys = p.spread("later", "")
	everywhere(two, ":1\r\n")
	two.is(":2\r\n", "FCALL bump 1 "+keys[3])
}

func TestScriptsOnLegacyKeys(t *testing.T) {
	eachMode(t, func(_ *testing.T, p *pool) {
		w := p.twin()
		for _, key := range p.spread("user:", ":n") {
			w.same("SET " + key + " 41")
			w.sameArgs("EVAL", bump, "1", key)
			w.sameArgs("EVALSHA", digest(bump), "1", key)
			w.sameArgs("EVAL_RO", "return redis.call('GET', KEYS[1])", "1", key)
			w.sameArgs("EVAL", "#!lua flags=no-writes\nreturn redis.call('STRLEN', KEYS[1])", "1", key)
			w.sameArgs("EVAL", "redis.call('APPEND', KEYS[1], 'x') return redis.call('INCR', KEYS[1])", "1", key)
			w.sameArgs("EVAL", "redis.call('APPEND', KEYS[1], 'y')\nreturn nil + 1", "1", key)
			w.sameArgs("EVAL", "return redis.call('SET', KEYS[1], ARGV[1], 'GET')", "1", key, "user:9:only-a-value")
			w.sameArgs("EVAL", "redis.call('RENAME', KEYS[1], KEYS[2])", "2", key, key+"2")
			w.same("MGET " + key + " " + key + "2")
		}
		w.sameArgs("EVAL", "return {_G.cjson.encode({1}), _G.KEYS[1], redis.sha1hex(''), redis.LOG_WARNING}", "1", "k")
		w.sameArgs("EVAL", "return redis.call()", "0")

		w.same("SET user:1:n 1")
		w.fails("EVAL redis.call('set','user:1:n',2) 0", "user:1:n", "KEYS")
		w.fails("EVAL _G._G.redis.call('set','user:1:n',2) 0", "user:1:n", "KEYS")
		w.fails("EVAL redis.call('keys','*') 0", "on folded keys")
		w.fails("EVAL redis.call('del','__hashfold__:control') 0", "keeps for itself")
		w.same("GET user:1:n; SELECT 1")
		w.fails("EVAL redis.call('get','elsewhere') 1 here", "may be on another shard")
		w.fails("EVAL redis.call('select',0)redis.call('set','user:1:n',2) 0", "call select")
	})
}

func TestFunctions(t *testing.T) {
	check := func(t *testing.T, p *pool) {
		w, keys := p.twin(), p.spread("user:", ":n")
		redistest.Eventually(t, "the control library", func() bool {
			return strings.Contains(dial(t, p.shards[0].Addr).run("FUNCTION LIST"), "__hashfold__")
		})
		w.same("FUNCTION LIST; FUNCTION STATS; FUNCTION DUMP; FCALL __hashfold__control_0 0; FCALL bump 0")
		w.fails("FUNCTION DELETE __hashfold__control_0", "reserved")
		w.sameArgs("FUNCTION", "LOAD", library)
		w.sameArgs("FUNCTION", "LOAD", library)
		w.sameSet("FUNCTION LIST WITHCODE; FUNCTION STATS; FUNCTION DUMP")
		for _, key := range keys {
			w.same(with([]string{key}, "SET $0 1; FCALL bump 1 $0; FCALL_RO peek 1 $0; FCALL_RO bump 1 $0; MULTI; FCALL bump 1 $0; EXEC; GET $0"))
		}
		p.restart(2, keys[2])
		w.is(":1\r\n", "FCALL bump 1 "+keys[2])

		_, dump, _ := strings.Cut(strings.TrimSuffix(w.run("FUNCTION DUMP"), "\r\n"), "\r\n")
		w.same(with(keys, "FUNCTION DELETE lib; FCALL bump 1 $1; FUNCTION FLUSH; FUNCTION LIST"))
		w.sameArgs("FUNCTION", "RESTORE", dump)
		w.same(with(keys, "FCALL bump 1 $0; FCALL bump 1 $1"))
	}
	t.Parallel()
	t.Run("no rule", func(t *testing.T) { check(t, start(t)) })
	t.Run("rule", func(t *testing.T) {
		p := start(t, "--migrate", rule, "--no-dual-write")
		check(t, p)
		p.dial().fails("FCALL peek 0 user:1:n", "user:1:n", "KEYS")
	})
}

func TestRunawayScriptCanBeSeenAndKilled(t *testing.T) {
	p := start(t)
	c, runaway, keys := p.dial(), p.dial(), p.spread("k", "")
	elsewhere := dial(t, p.another().Addr)
	c.is(ok, "CONFIG SET lua-time-limit 10")
	runaway.Send("EVAL", "while true do end", "1", keys[1])
	redistest.Eventually(t, "BUSY", func() bool { return strings.HasPrefix(c.run("PING"), "-BUSY ") })
	c.fails("SET "+keys[1]+" v", "-BUSY ")
	c.is(ok, "SET "+keys[2]+" v")

	elsewhere.is(ok, "SCRIPT KILL")
	contains(t, runaway.Read(), "killed by user")
	c.is(pong, "PING")
	c.is(null, "GET "+keys[1])
}

func TestFunctionsAreGuardedOnSeveralShards(t *testing.T) {
	p := start(t)
	w, keys := p.twin(), p.spread("k", "")
	w.sameArgs("FUNCTION", "LOAD", library+"\nredis.register_function('put', function(_, args) return redis.call('SET', args[1], 'v') end)"+
		"\nredis.register_function('fail', function() return nil + 1 end)")
	w.fails(with(keys, "FCALL put 1 $0 $1"), "may be on another shard")
	w.fails(with(keys, "FCALL_RO peek 0 $1"), "may be on another shard")
	w.same(with(keys, "FCALL put 1 $1 {$1}:x; GET {$1}:x; DBSIZE; FCALL fail 0; FCALL_RO __HASHFOLD__control_0 0"))

	// The function would be read before the transaction had replaced it.
	contains(t, w.transact("FUNCTION DELETE lib", "FCALL bump 1 n"), "-EXECABORT", "libraries")
	w.run("HELLO 3")
	w.oracle.run("HELLO 3")
	w.same("FCALL bump 1 n; FCALL_RO peek 1 none; FCALL_RO bump 1 n")
}
