package dropin

import (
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
