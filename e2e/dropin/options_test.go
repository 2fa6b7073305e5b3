package dropin

import (
	"testing"
	"time"
)

// Redis reads an option only as far as a zero byte, so the proxy must too.
func TestOptionsEndAtAZeroByte(t *testing.T) {
	p := start(t)
	w, reader, keys := p.twin(), p.dial(), p.spread("k", "")
	w.same(with(keys, "SADD $1 1 2; SADD $2 1 2; SINTERCARD 2 $1 $2 LIMIT\x00 1; SCAN 0 MATCH\x00 none COUNT\x00 100"))
	w.fails(with(keys, "SORT $1 GET\x00 k*"), "SORT pattern")

	reader.Send("XREAD", "BLOCK\x00", "0", "STREAMS", keys[0], "$")
	p.awaitBlocked(1)
	if w.Send("EXISTS", keys[0]); w.Silent(5 * time.Second) {
		t.Error("a blocked client holds up the shared link")
	}
}
