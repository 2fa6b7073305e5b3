package prod

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/keyspace"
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

func TestReadOnlyUserCannotFillAShardWithStoredScripts(t *testing.T) {
	t.Parallel()
	const users = "users: [{name: reader, password: secret, role: read-only}]\n"
	server := redistest.Start(t)
	login := func() *redistest.Conn {
		c := redistest.Dial(t, startConfigured(t, users, "--backend", server.Addr).Addr)
		c.Expect(ok, "AUTH", "reader", "secret")
		return c
	}
	c, other := login(), login()
	load := func(body string) (sha string) { return strings.Split(c.Do("SCRIPT", "LOAD", body), "\r\n")[1] }
	other.Expect(number(7), "EVALSHA_RO", load("return 7"), "0")
	c.Expect(number(8), "EVALSHA_RO", load("return 8 --"+strings.Repeat("x", mib)), "0")
	if n := server.Client().HLen(t.Context(), keyspace.Scripts).Val(); n != 1 {
		t.Fatalf("%d scripts are stored, want only the small one", n)
	}
	for i := range 300 {
		load(fmt.Sprint("return ", i))
	}
	if n := server.Client().HLen(t.Context(), keyspace.Scripts).Val(); n != 256 {
		t.Errorf("%d scripts are stored", n)
	}
	c.Expect(number(299), "EVALSHA_RO", load("return 299"), "0")
}
