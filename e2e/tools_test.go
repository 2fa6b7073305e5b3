package e2e

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/hashfold/hashfold/internal/redistest"
)

// toolsRun runs one of Redis's own programs, which must succeed without a warning.
func toolsRun(t *testing.T, tool, addr, input string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*redistest.Timeout)
	defer cancel()
	host, port, _ := net.SplitHostPort(addr)
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, redistest.Tool(t, tool), append([]string{"-h", host, "-p", port}, args...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	if err := cmd.Run(); err != nil || stderr.Len() > 0 {
		t.Fatalf("%s %q: %v\n%s%s", tool, args, err, &stdout, &stderr)
	}
	return stdout.String()
}

func toolsWant(t *testing.T, output string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(output, part) {
			t.Errorf("%q is not in:\n%s", part, output)
		}
	}
}

func TestRedisCLI(t *testing.T) {
	keys := clientsKeys(2000)
	var input strings.Builder
	for i, key := range keys {
		if i%2 == 0 {
			input.WriteString(redistest.Encode("SET", key, "\x00\r\n"))
		} else {
			fmt.Fprintf(&input, "SET %s \"a b\"\n", key)
		}
	}
	fmt.Fprintf(&input, "\r\nSET %s %s\r\nRPUSH queue a b c\r\n", keys[7], strings.Repeat("x", 500))

	clientsEachTarget(t, clientsRule, func(t *testing.T, addr string) {
		toolsWant(t, toolsRun(t, "redis-cli", addr, input.String(), "--pipe"), "errors: 0, replies: 2002")
		toolsWant(t, toolsRun(t, "redis-cli", addr, "GET "+keys[1]+"\nLLEN queue\n"), "a b\n3\n")

		listed := strings.Fields(toolsRun(t, "redis-cli", addr, "", "--scan"))
		slices.Sort(listed)
		if diff := cmp.Diff(append([]string{"queue"}, keys...), slices.Compact(listed)); diff != "" {
			t.Errorf("--scan (-want +got):\n%s", diff)
		}

		_, summary, _ := strings.Cut(toolsRun(t, "redis-cli", addr, "", "--bigkeys"), "summary")
		toolsWant(t, summary, keys[7], "has 500 bytes", "queue", "has 3 items", "0 hashs")
	})
}

func TestRedisBenchmark(t *testing.T) {
	// The suite names its strings key:000000000042.
	clientsEachTarget(t, "key:<field>", func(t *testing.T, addr string) {
		for _, pipeline := range []string{"1", "16"} {
			out := toolsRun(t, "redis-benchmark", addr, "", "--csv", "-n", "320", "-c", "10", "-r", "1000", "-P", pipeline)
			toolsWant(t, out, `"PING_INLINE"`, `"SET"`, `"INCR"`, `"SPOP"`, `"LRANGE_600`, `"MSET (10 keys)"`)
			if lower := strings.ToLower(out); strings.Contains(lower, "error") || strings.Contains(lower, "warning") {
				t.Error(out)
			}
		}
	})
}
