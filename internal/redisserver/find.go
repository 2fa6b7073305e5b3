package redisserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Version names a server build.
type Version string

// Default is whichever redis-server the machine has. The others are pinned, and
// come from conda-forge.
const (
	Default Version = "default"
	Redis62 Version = "6.2"
	Redis88 Version = "8.8"
	Valkey  Version = "valkey"
)

// Pinned lists every version but Default.
func Pinned() []Version { return []Version{Redis62, Redis88, Valkey} }

// condaSpecs gives each pinned version's package. Its cache folder has the same
// name, with "-" for "=".
var condaSpecs = map[Version]string{
	Redis62: "redis-server=6.2",
	Redis88: "redis-server=8.8",
	Valkey:  "valkey-server=9",
}

// ErrUnavailable marks a program that is not installed and could not be fetched.
var ErrUnavailable = errors.New("not installed")

// Find returns the path of a version's server, and first installs it in the
// user's cache folder if need be. The empty version is Default.
func Find(ctx context.Context, v Version) (string, error) {
	if v == "" || v == Default {
		return Tool(ctx, "redis-server")
	}
	spec, ok := condaSpecs[v]
	if !ok {
		return "", fmt.Errorf("unknown server version %q: the pinned ones are %v", v, Pinned())
	}
	return Conda(ctx, spec, "redis-server")
}

// Conda returns the path of a program from a conda-forge package, which it first
// installs in the user's cache folder if need be.
func Conda(ctx context.Context, spec, program string) (string, error) {
	path, err := obtain(ctx, program, condaSource(spec))
	if err != nil {
		return "", fmt.Errorf("%s is %w: put micromamba, mamba or conda on PATH, to fetch it from conda-forge (%w)",
			spec, ErrUnavailable, err)
	}
	return path, nil
}

// Tool returns the path of a program on PATH. Redis's own programs and
// nutcracker are installed in the user's cache folder if they are not there.
func Tool(ctx context.Context, name string) (string, error) {
	// Debian puts nutcracker in sbin, which is not on an ordinary user's PATH.
	for _, candidate := range []string{name, filepath.Join("/usr/sbin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	var sources []source
	var advice string
	switch {
	case strings.HasPrefix(name, "redis-"):
		// Debian's redis-server is a link into redis-tools, so that must lie beside it even if the machine has it.
		sources = []source{debianSource("redis-server", "redis-tools"), condaSource(condaSpecs[Redis88])}
		advice = "`apt-get install redis-server`, `dnf install redis` or `brew install redis`"
	case name == "nutcracker":
		sources = []source{debianSource(name)}
		advice = "`apt-get install nutcracker` or `brew install nutcracker`"
	default:
		return "", fmt.Errorf("%s is %w: install it and put it on PATH", name, ErrUnavailable)
	}
	path, err := obtain(ctx, name, sources...)
	if err != nil {
		return "", fmt.Errorf("%s is %w: run %s (fetching it failed: %w)", name, ErrUnavailable, advice, err)
	}
	return path, nil
}

// A source fills one cache folder, with programs under bin.
type source struct {
	folder  string
	install func(ctx context.Context, dir string) error
}

// obtain returns a program from the first source that is cached, or else from
// the first that can be installed and runs.
func obtain(ctx context.Context, name string, sources ...source) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "hashfold")
	// Looking takes the lock too, so that a half-installed folder is never used.
	unlock, err := lock(ctx, cache)
	if err != nil {
		return "", err
	}
	defer unlock()

	program := func(s source) (string, error) { return exec.LookPath(filepath.Join(cache, s.folder, "bin", name)) }
	for _, s := range sources {
		if path, err := program(s); err == nil {
			return path, nil
		}
	}
	var errs []error
	for _, s := range sources {
		dir := filepath.Join(cache, s.folder)
		if err := os.RemoveAll(dir); err != nil {
			return "", err
		}
		err := s.install(ctx, dir)
		if err == nil {
			_, err = run(ctx, "", filepath.Join(dir, "bin", name), "--version")
		}
		if err == nil {
			return program(s)
		}
		errs = append(errs, err, os.RemoveAll(dir))
	}
	return "", errors.Join(errs...)
}
