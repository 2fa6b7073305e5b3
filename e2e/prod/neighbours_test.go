package prod

import (
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
)

func TestRequestOverABackendsLimitHarmsNoOtherClient(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"--proto-max-bulk-len", "--client-query-buffer-limit"} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			p := redistest.StartProxy(t, "--backend", redistest.Start(t, redistest.WithArgs(limit, "1mb")).Addr)
			l := newLoad(t)
			for _, key := range []string{"a", "b", "c"} {
				l.add(p.Addr, func(round int) []step { return []step{expect(number(round), "INCR", key)} }, exactly)
			}
			c, fits, over := redistest.Dial(t, p.Addr), strings.Repeat("x", 950<<10), strings.Repeat("x", mib+1)
			for range 10 {
				contains(t, c.Do("SET", "k", over), "-ERR")
				c.Expect(ok, "SET", "k", fits)
				c.Do("MULTI")
				c.Do("SET", "k", over)
				contains(t, c.Do("EXEC"), "-ERR")
				c.Expect(number(len(fits)), "STRLEN", "k")
			}
			l.advance()
		})
	}
}
