// Package prod tests the data path as an operator meets it: through failovers
// and slot migrations, with dead and frozen shards, and at its limits.
package prod

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
)

const (
	ok  = "+OK\r\n"
	mib = 1 << 20
)

// startLimited runs a proxy with limits given as YAML, such as "max_clients: 3".
func startLimited(t *testing.T, limits string, args ...string) *redistest.Proxy {
	t.Helper()
	return startConfigured(t, "limits: {"+limits+"}\n", args...)
}

func startConfigured(t *testing.T, yaml string, args ...string) *redistest.Proxy {
	t.Helper()
	path := filepath.Join(t.TempDir(), "hashfold.yml")
	must(t, os.WriteFile(path, []byte(yaml), 0o600))
	return redistest.StartProxy(t, append([]string{"--config", path}, args...)...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from %.1000q", part, text)
		}
	}
}

func reads(t *testing.T, c *redistest.Conn, want string) {
	t.Helper()
	if got := c.Read(); got != want {
		t.Fatalf("read %.200q, want %.200q", got, want)
	}
}

func awaitLog(t *testing.T, p *redistest.Proxy, text string) {
	t.Helper()
	redistest.Eventually(t, "the log to say "+text, func() bool { return strings.Contains(p.Log(), text) })
}

// awaitInfo waits until a server's INFO has the text.
func awaitInfo(t *testing.T, s *redistest.Server, text string) {
	t.Helper()
	redistest.Eventually(t, "INFO to say "+text, func() bool { return strings.Contains(s.Client().Info(t.Context()).Val(), text) })
}

// keyOn sets some key to 0 through the proxy, such that it lands on s.
func keyOn(t *testing.T, p *redistest.Proxy, s *redistest.Server) string {
	t.Helper()
	for i := range 1000 {
		key := fmt.Sprint("key", i)
		must(t, p.Client().SetNX(t.Context(), key, 0, 0).Err())
		if s.Client().Exists(t.Context(), key).Val() == 1 {
			return key
		}
	}
	t.Fatalf("no key lands on %s", s.Addr)
	return ""
}

// memory returns the proxy's VmRSS, or its peak VmHWM, in bytes.
func memory(t *testing.T, p *redistest.Proxy, field string) int {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	if err != nil {
		t.Skipf("measuring memory needs Linux's /proc: %v", err)
	}
	kib, err := strconv.Atoi(regexp.MustCompile(field + `:\s+(\d+) kB`).FindStringSubmatch(string(status))[1])
	must(t, err)
	return kib << 10
}

// affordable reports whether memory is within a budget, which the race detector's own use widens.
func affordable(used, budget int) bool {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		budget *= 10
	}
	return used <= budget
}
