package redisserver

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAProgramThatDoesNotRunIsNotKept(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("HOME", t.TempDir())
	exiting := func(folder, status string) source {
		return source{folder, func(_ context.Context, dir string) error {
			if err := os.MkdirAll(filepath.Join(dir, "bin"), 0o755); err != nil {
				return err
			}
			return os.WriteFile(filepath.Join(dir, "bin", "tool"), []byte("#!/bin/sh\nexit "+status), 0o755)
		}}
	}
	for _, from := range []string{"a download", "the cache"} {
		path, err := obtain(t.Context(), "tool", exiting("broken", "127"), exiting("sound", "0"))
		if err != nil || !strings.Contains(path, "sound") {
			t.Errorf("from %s: %s, %v", from, path, err)
		}
	}
}
