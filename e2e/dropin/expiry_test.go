package dropin

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/redistest"
)

// withFieldExpiry runs f on each server whose fields can expire, with the hashes' names open.
func withFieldExpiry(t *testing.T, f func(*testing.T, *pool)) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		if v == redistest.Redis62 {
			t.Skip("its fields cannot expire")
		}
		for name, flags := range writeModes {
			t.Run(name, func(t *testing.T) {
				p := alone(t, v, redistest.WithArgs("--enable-debug-command", "yes"))
				if strings.HasPrefix(dial(t, p.shards[0].Addr).run("HTTL h FIELDS 1 f"), "-") {
					t.Skip("its fields cannot expire")
				}
				p.open(flags...)
				f(t, p)
			})
		}
	})
}

// In a field's last millisecond HGET finds it, but HPEXPIRETIME does not.
func TestKeysUsedAsTheyExpireDoExpire(t *testing.T) {
	withFieldExpiry(t, func(t *testing.T, p *pool) {
		c := p.dial()
		for range 20 {
			c.run("HSET user:1 n 5")
			c.run("HPEXPIRE user:1 4 FIELDS 1 n")
			for left := ""; left != ":-2\r\n"; left = c.run("PTTL user:1:n") {
				if c.run("SET user:1:n 5 XX KEEPTTL"); left == ":-1\r\n" {
					t.Fatal("the key has lost its expiry")
				}
			}
		}
	})
}

// A server removes an expired field some time later, and some of its commands see the field until then.
func TestExpiredFieldsAreGoneAtOnce(t *testing.T) {
	withFieldExpiry(t, func(t *testing.T, p *pool) {
		dial(t, p.shards[0].Addr).is(ok, "DEBUG SET-ACTIVE-EXPIRE 0")
		w := p.twin()
		lines := []string{
			"DEL $0", "UNLINK $0", "EXISTS $0", "GET $0", "TTL $0", "INCR $0", "SET $0 1", "SETNX $0 1", "SET $0 1 KEEPTTL",
			"APPEND $0 x", "PERSIST $0", "STRLEN $0", "KEYS $0", "SET $0 1 EX 1000", "MULTI; DEL $0; EXEC",
		}
		for i := range lines {
			w.is(":2\r\n", "HSET user:"+strconv.Itoa(i)+" n 5 other 1")
			w.run("HPEXPIRE user:" + strconv.Itoa(i) + " 5 FIELDS 1 n")
		}
		time.Sleep(10 * time.Millisecond)
		for i, line := range lines {
			w.same(with([]string{"user:" + strconv.Itoa(i) + ":n"}, line+"; GET $0; TTL $0"))
		}
	})
}

func TestFarExpiriesOutlastHashCommands(t *testing.T) {
	withFieldExpiry(t, func(_ *testing.T, p *pool) {
		c := p.dial()
		c.is(ok, "SET user:1:n 5 PXAT 80000000000000")
		c.is(":6\r\n", "HINCRBY user:1 n 1")
		c.is(":80000000000000\r\n", "PEXPIRETIME user:1:n")
	})
}

// An adopted hash can have an expiry, which its fields' legacy keys must not outlive.
func TestAdoptedFieldsExpireWithTheirHash(t *testing.T) {
	expiring := func(t *testing.T, p *pool) {
		t.Helper()
		for _, f := range []string{"idle", "watched", "refused", "counted", "appended", "new"} {
			if left := p.Client().TTL(t.Context(), "user:1:"+f).Val(); left < 900*time.Second || left > 1001*time.Second {
				t.Errorf("%s expires in %s", f, left)
			}
		}
	}
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		for name, flags := range writeModes {
			t.Run(name, func(t *testing.T) {
				p := alone(t, v)
				c := p.dial()
				c.run("HSET user:1 idle 1 watched 1 refused 1 counted 1 appended 1")
				c.run("EXPIRE user:1 1000")
				p.MustRun(append([]string{"migrate", "start", rule, "--adopt", "--yes"}, flags...)...)
				for _, line := range []string{"WATCH user:1:watched", "UNWATCH", "SETNX user:1:refused 2", "INCR user:1:counted", "APPEND user:1:appended 2", "HSET user:1 new 1"} {
					c.run(line)
				}
				c.run("HINCRBY user:1 new 1")
				contains(t, c.run("HGETALL user:1"), bulk("new")+bulk("2"))
				p.MustRun("migrate", "verify", rule)
				expiring(t, p)
				p.MustRun("migrate", "rollback", rule)
				expiring(t, p)
			})
		}
	})
}
