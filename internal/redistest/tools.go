package redistest

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/redisserver"
)

// Version names a server build.
type Version = redisserver.Version

// The builds that tests can ask for.
const (
	Default = redisserver.Default
	Redis62 = redisserver.Redis62
	Redis88 = redisserver.Redis88
	Valkey  = redisserver.Valkey
)

// EachVersion runs f as a subtest for the default server, and for each version
// in HASHFOLD_TEST_SERVERS, such as "6.2,8.8,valkey".
func EachVersion(t *testing.T, f func(*testing.T, Version)) {
	t.Helper()
	names := strings.Fields(strings.ReplaceAll(os.Getenv("HASHFOLD_TEST_SERVERS"), ",", " "))
	for _, name := range append([]string{string(Default)}, names...) {
		t.Run(name, func(t *testing.T) { f(t, Version(name)) })
	}
}

// Tool returns the path of a program such as redis-cli, redis-benchmark or
// nutcracker. If it cannot be had, the test ends as with Missing.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := redisserver.Tool(t.Context(), name)
	require(t, err)
	return path
}

// Missing skips a test that needs something from outside, with advice that says
// what to install. When CI=true it fails the test instead.
func Missing(t testing.TB, advice string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(advice)
	}
	// Without -v, go test hides all that a passing package prints.
	if tty, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
		fmt.Fprintf(tty, "SKIPPED %s: %s\n", t.Name(), advice)
		tty.Close()
	}
	t.Skip(advice)
}

func require(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, redisserver.ErrUnavailable) {
		Missing(t, err.Error())
	}
	check(t, err)
}
