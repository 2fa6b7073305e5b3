package config

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/hashfold/hashfold/router"
)

const nutcrackerFile = `alpha:
  listen: 127.0.0.1:22121
  hash: murmur
  hash_tag: "{}"
  distribution: modula
  timeout: 400
  redis: true
  redis_auth: 0123
  redis_db: 0
  servers:
   - 10.0.0.1:6379:1
   - 10.0.0.2:6379:3 second
   - cache:11211:1
   - ::1:6379:1
   - /run/redis.sock:2
`

func TestTwemproxyFile(t *testing.T) {
	got, notes, err := Load(write(t, nutcrackerFile), "")
	if err != nil || notes != nil {
		t.Fatal(notes, err)
	}
	want := Default()
	want.Listen, want.Routing, want.Hash, want.HashTag = "127.0.0.1:22121", router.Modula, "murmur", "{}"
	want.Password, want.Backend.Password = "0123", "0123"
	want.Limits.BackendTimeout = 400 * time.Millisecond
	want.Backends = []Backend{
		{"10.0.0.1:6379", "10.0.0.1:6379", 1}, {"second", "10.0.0.2:6379", 3}, {"cache", "cache:11211", 1},
		{"::1:6379", "[::1]:6379", 1}, {"/run/redis.sock:", "/run/redis.sock", 2},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if err := got.Validate(); err != nil {
		t.Error(err)
	}
}

func TestTwemproxyDatabase(t *testing.T) {
	text := strings.Replace(nutcrackerFile, "redis_db: 0", "redis_db: 2", 1)
	if c, notes, err := parse([]byte(text), ""); err != nil || c.Backend.DB != 0 || len(notes) != 1 {
		t.Errorf("with redis_auth: database %d, %q, %v", c.Backend.DB, notes, err)
	}
	text = strings.Replace(text, "  redis_auth: 0123\n", "", 1)
	if c, notes, err := parse([]byte(text), ""); err != nil || c.Backend.DB != 2 || notes != nil {
		t.Errorf("without redis_auth: database %d, %q, %v", c.Backend.DB, notes, err)
	}
}

func TestTwemproxyDefaultsAndNotes(t *testing.T) {
	ignored := []string{"auto_eject_hosts: true", "server_retry_timeout: 2000", "server_failure_limit: 1", "server_connections: 2",
		"preconnect: true", "client_connections: 5", "backlog: 512", "tcpkeepalive: true", "reuseport: true"}
	text := nutcrackerFile + "beta:\n  listen: /tmp/beta 0660\n  redis: true\n  servers: [h:1:1]\n  " + strings.Join(ignored, "\n  ")
	c, notes, err := parse([]byte(text), "beta")
	if err != nil || len(notes) != len(ignored)+1 {
		t.Fatal(notes, err)
	}
	if c.Routing != router.Ketama || c.Hash != "fnv1a_64" || c.HashTag != "" || c.Listen != "/tmp/beta" || c.ListenMode != 0o660 {
		t.Errorf("got %+v", c)
	}
	for i, setting := range append(ignored, "timeout") {
		if key, _, _ := strings.Cut(setting, ":"); !strings.HasPrefix(notes[i], key+" is not ") {
			t.Errorf("note %q does not name %s", notes[i], key)
		}
	}
}

func TestTwemproxyErrors(t *testing.T) {
	for _, x := range []struct{ old, new, pool, want string }{
		{"  redis: true\n", "", "", `line 1: pool "alpha": without "redis: true"`},
		{"modula", "random", "", "no fixed server"},
		{"modula", "slots", "", "line 5: distribution: want one of ketama, modula"},
		{"murmur", "sha1", "", "line 3: hash: want one of fnv1a_64,"},
		{"murmur", "", "", "line 3: hash: is empty"},
		{"timeout", "time_out", "", `line 6: unknown key "time_out"`},
		{"  listen: 127.0.0.1:22121\n", "", "", "listen is missing"},
		{"10.0.0.1:6379:1", "10.0.0.1:6379", "", `line 11: servers: want "host:port:weight`},
		{"10.0.0.1:6379:1", "10.0.0.1:6379:0", "", "line 11: servers: "},
		{"", "", "beta", `no pool is named "beta"; the pools are ["alpha"]`},
		{"alpha:", "beta: {servers: []}\nalpha:", "", `choose one of its pools with --pool: ["beta" "alpha"]`},
		{"alpha:", "alpha: {servers: []}\nalpha:", "alpha", "line 2: a second pool"},
		{nutcrackerFile, onePool, "alpha", "--pool applies only to a twemproxy file"},
	} {
		_, _, err := parse([]byte(strings.Replace(nutcrackerFile, x.old, x.new, 1)), x.pool)
		wantError(t, x.new, err, x.want)
	}
}
