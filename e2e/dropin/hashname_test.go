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
