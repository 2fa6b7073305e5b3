package dropin

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
)

func TestReloadedRoleHoldsBehindABlockedCommand(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "hashfold.yml")
	grant := func(role string) {
		if err := os.WriteFile(path, []byte("password: op\nusers: [{name: app, password: pw, role: "+role+"}]"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	grant("read-write")
	p := startOn(t, redistest.Default, "--config", path)
	app, idle, operator := p.dial(), p.dial(), p.dial()
	app.is(ok, "AUTH app pw")
	idle.is(ok, "AUTH app pw")
	operator.is(ok, "AUTH op")
	app.Write("BLPOP jobs 0\r\nSET k v\r\n")
	p.awaitBlocked(1)

	grant("read-only")
	p.Signal(syscall.SIGHUP)
	redistest.Eventually(t, "the reload", func() bool { return strings.HasPrefix(idle.run("DEL x"), "-NOPERM") })
	operator.is(":1\r\n", "RPUSH jobs a")
	app.next(array("jobs", "a"))
	contains(t, app.Read(), "-NOPERM")
}
