package dualwrite_test

import (
	"strings"
	"testing"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/redistest"
)

func TestDeclares(t *testing.T) {
	for body, want := range map[string]bool{
		`if redis.call("get", KEYS[1]) == ARGV[1] then return redis.call("del", KEYS[1]) end`: false, // DEL takes several
		`local n = redis.call('INCR', KEYS[1]) redis.pcall('EXPIRE', KEYS[1], 9) return n`:    true,
		`for i = 1, #KEYS do redis.call('SET', KEYS[i], 1) end return redis.sha1hex(KEYS[1])`: true,
		`return 1`: true,
		`return redis.call('GET', KEYS[1] .. 'x')`:            false,
		`return redis.call('GET', ARGV[1])`:                   false,
		`return redis.call('RENAME', KEYS[1], 'other')`:       false,
		`KEYS[1] = 'other' return redis.call('GET', KEYS[1])`: false,
		`local KEYS = ARGV return redis.call('GET', KEYS[1])`: false,
		`local call = redis.call return call('GET', 'other')`: false,
	} {
		if got := dualwrite.Declares(body); got != want {
			t.Errorf("%s: %t", body, got)
		}
	}
}

func TestGuardRefusesKeysOnOtherShards(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		c := redistest.Dial(t, redistest.Start(t, redistest.WithVersion(v)).Addr)
		script := dualwrite.Guard{Reach: dualwrite.ReachKin, Pins: []string{"bull:"}, Tag: "{}"}.Wrap("return redis.call(unpack(ARGV))")
		for command, refusal := range map[string]string{
			"SET {a}:x 1": "", "SET a 1": "", "MGET {a}:x bull:y plain": "", "PUBLISH news 1": "", "TIME": "", "KEYS {a}:*": "", "LPUSH {a}:l other": "",
			"SET other 1": "uses other", "MGET {a}:x {b}:x": "uses {b}:x", "OBJECT ENCODING other": "uses other", "GET __hashfold__:control": "for itself",
			"KEYS *": "several shards", "FLUSHALL": "several shards", "SORT {a}:l BY w_*": "SORT pattern", "SWAPDB 0 1": "swapdb",
		} {
			reply := c.Do(append([]string{"EVAL", script, "3", "{a}:k", "bull:k", "plain"}, strings.Fields(command)...)...)
			if (reply[0] == '-') != (refusal != "") || !strings.Contains(reply, refusal) {
				t.Errorf("%s: %q", command, reply)
			}
		}
	})
}
