package dropin

import (
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
)

func TestScriptPatternsStayOnTheirShard(t *testing.T) {
	p := start(t)
	w := p.twin()
	w.same("MSET cache:1 a cache:2 b cache:3 c {a}:1 x {b}:1 y; RPUSH cache: 1 2 3; RPUSH {a}:l 1")
	w.fails("EVAL return(redis.call('keys',KEYS[1]..'*')) 1 cache:", "several shards")
	w.fails("EVAL return(redis.call('keys',KEYS[1]..'*')) 1 {?}:", "several shards")
	for _, sort := range []string{"sort", "sort_ro"} {
		w.fails("EVAL return(redis.call('"+sort+"',KEYS[1],'get','cache:*')) 1 cache:", "SORT pattern")
		w.same("EVAL return(redis.call('" + sort + "',KEYS[1],'get','{a}:*')) 1 {a}:l")
	}
}

// A rule sends a legacy key to its hash's shard, away from the keys that carry its name as their tag.
func TestLegacyKeysVouchOnlyForTheirHashesTag(t *testing.T) {
	p := start(t, "--migrate", rule)
	w := p.twin()
	w.fails("EVAL redis.call('set','{'..KEYS[1]..'}:lock',1) 1 user:1:name", "another shard")
	w.fails("EVAL redis.call('set','{x}:lock',1) 1 user:1:{x}", "another shard")
	w.same("EVAL redis.call('set','{7}:lock',1) 1 user:{7}:name; GET {7}:lock; DBSIZE")
}

func TestScriptsCannotLiftTheirGuard(t *testing.T) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		c := startOn(t, v, "--migrate", rule).dial()
		for _, setfenv := range []string{"setfenv", "_G.setfenv"} {
			c.fails("EVAL " + setfenv + "(redis.call,{error=type})return(redis.call('exists','__hashfold__:control')) 0")
		}
	})
}

func TestScriptsDoNotSeeReservedKeys(t *testing.T) {
	const wipe = "local all = redis.call('KEYS', '*') for _, k in ipairs(all) do redis.call('DEL', k) end return #all"
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		p := alone(t, v)
		w := p.twin()
		check := func() {
			w.same("SET a 1")
			for _, call := range []string{`call("dbsize")`, `pcall('randomkey')`, `call('scan', 0, 'count', 100)`, `call('keys', '*')`} {
				w.sameArgs("EVAL", "return redis."+call, "0")
			}
			w.sameArgs("EVAL", wipe, "0")
			w.same("EVAL return(redis.call('RANDOMKEY')) 0; DBSIZE")
		}
		check()
		p.MustRun("migrate", "start", rule, "--db", "1", "--yes")
		check()
	})
}
