package dropin

import (
	"strconv"
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
)

func TestFieldNamedTwiceKeepsItsKey(t *testing.T) {
	t.Parallel()
	p := alone(t, redistest.Default)
	p.open()
	c := p.dial()
	c.is(ok, "SET user:1:token t EX 1000")
	c.fails("HSET user:1 token a token", "wrong number")
	c.is(bulk("t"), "GET user:1:token")
}

func TestHashWriteAbortsItsTransactionWithMemoryFull(t *testing.T) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		p := alone(t, v)
		p.open()
		c := p.dial()
		for i, write := range []string{"HSET user:1 b 1", "HINCRBY user:1 b 1"} {
			c.run("CONFIG SET maxmemory 0")
			c.run("HSET user:1 a " + strconv.Itoa(i))
			c.run("CONFIG SET maxmemory 1")
			contains(t, c.transact(write, "HDEL user:1 a"), "-EXECABORT")
			c.is(bulk(strconv.Itoa(i)), "HGET user:1 a")
		}
	})
}

// A field that stands for no key can still spell the name of another hash's key.
func TestForeignFieldsReachNoKey(t *testing.T) {
	t.Parallel()
	p := alone(t, redistest.Default)
	for _, flags := range [][]string{{rule}, {"user:<id>:pref:<field>", "--hash", "pref:<id>"}, {"session:<field>", "--buckets", "2"}} {
		p.MustRun(append([]string{"migrate", "start", "--adopt", "--yes"}, flags...)...)
	}
	c := p.dial()
	for hash, f := range map[string]string{"user:1": "pref:theme", "session::0": "a"} { // a belongs in bucket 1
		key := map[string]string{"user:1": "user:1:pref:theme", "session::0": "session:a"}[hash]
		c.is(":1\r\n", "HSET "+hash+" "+f+" x")
		c.is(null, "GET "+key)
		if c.run("KEYS *") != "*0\r\n" || c.run("RANDOMKEY") != null {
			t.Errorf("%s is listed", key)
		}
		c.is(ok, "SET "+key+" v EX 1000")
		c.is(":1\r\n", "DEL "+hash)
		c.is(":1\r\n", "DEL "+key)
	}
}

func TestOtherTypesUnderAdoptedNamesAreListed(t *testing.T) {
	t.Parallel()
	p := alone(t, redistest.Default)
	w := p.twin()
	w.same("SET user:count 7")
	p.MustRun("migrate", "start", rule, "--adopt", "--yes")
	w.same("GET user:count; KEYS *; SCAN 0 COUNT 100; SCAN 0 COUNT 100 TYPE string; RANDOMKEY")
}
