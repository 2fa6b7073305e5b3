package redistest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// Binary returns the path of hashfold, built from this checkout once per test process.
// It has the race detector if the test has.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := buildOnce()
	check(t, err)
	return path
}

// buildOnce keeps one binary per checkout in the user's cache, since nothing
// runs at a test process's end to remove a temporary one.
var buildOnce = sync.OnceValues(func() (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOMOD: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(goMod)))
	if err := noteSources(root); err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "hashfold", fmt.Sprintf("test-%.6x", sha256.Sum256([]byte(root))))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}

	// Other test processes may be running the binary, so it is replaced by a rename.
	path := filepath.Join(dir, "hashfold")
	if raceDetector {
		path += "-race"
	}
	draft := fmt.Sprintf("%s.%d", path, os.Getpid())
	defer os.Remove(draft)
	_ = os.Link(path, draft) // if there is one and it is current, go build skips linking
	build := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", raceDetector), "-o", draft, "./cmd/proxy")
	build.Dir = root
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build hashfold: %w\n%s", err, out)
	}
	return path, os.Rename(draft, path)
})

// noteSources looks at the binary's source files. go test records that, and so
// does not reuse a cached result after one of them changes.
func noteSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == ".git" && entry.IsDir(), entry.Name() == "node_modules":
			return filepath.SkipDir
		case filepath.Ext(path) == ".go", filepath.Ext(path) == ".lua":
			_, _ = os.Stat(path)
		}
		return nil
	})
}

// checkRaces reads a process's output, since one that is killed has no exit status to tell of a race.
func checkRaces(t testing.TB, output string) {
	t.Helper()
	if _, report, found := strings.Cut(output, "WARNING: DATA RACE"); found {
		t.Errorf("data race in hashfold:%s", report)
	}
}
