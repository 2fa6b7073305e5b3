package dropin

import (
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
		for _, line := range []string{"SET user:1:n 5 XX KEEPTTL", "HSETEX user:1 FXX KEEPTTL FIELDS 1 n 6"} {
			for range 10 {
				c.run("HSET user:1 n 5")
				c.run("HPEXPIRE user:1 4 FIELDS 1 n")
				for end := time.Now().Add(6 * time.Millisecond); time.Now().Before(end); {
					c.run(line)
				}
				if left := c.run("PTTL user:1:n"); left != ":-2\r\n" {
					t.Fatalf("after %s, PTTL gives %q", line, left)
				}
			}
		}
	})
}
