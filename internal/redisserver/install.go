package redisserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

func condaSource(spec string) source {
	return source{strings.ReplaceAll(spec, "=", "-"), func(ctx context.Context, dir string) error {
		for _, tool := range []string{"micromamba", "mamba", "conda"} {
			if path, err := exec.LookPath(tool); err == nil {
				_, err := run(ctx, "", path, "create", "--yes", "--quiet", "--prefix", dir,
					"--override-channels", "--channel", "conda-forge", spec)
				return err
			}
		}
		return errors.New("no micromamba, mamba or conda on PATH")
	}}
}

// debianSource unpacks packages and the libraries that the machine lacks. It
// needs no root and runs no package script, so it starts no service.
func debianSource(pkgs ...string) source {
	return source{pkgs[0] + "-debian", func(ctx context.Context, dir string) error {
		apt := filepath.Join(dir, "apt")
		defer os.RemoveAll(apt)
		if err := downloadDebs(ctx, apt, pkgs); err != nil {
			return err
		}
		debs, err := filepath.Glob(filepath.Join(apt, "*.deb"))
		if err != nil {
			return err
		}
		for _, deb := range debs {
			if _, err := run(ctx, "", "dpkg", "-x", deb, filepath.Join(dir, "root")); err != nil {
				return err
			}
		}
		return writeLaunchers(dir)
	}}
}

// downloadDebs keeps package lists of its own in dir: the system's may be stale
// or absent, and only root can refresh them.
func downloadDebs(ctx context.Context, dir string, pkgs []string) error {
	if err := os.MkdirAll(filepath.Join(dir, "lists", "partial"), 0o755); err != nil {
		return err
	}
	aptGet := func(args ...string) (string, error) {
		return run(ctx, dir, "apt-get", append([]string{
			"-o", "Dir::State::Lists=" + filepath.Join(dir, "lists"), "-o", "Dir::Cache=" + dir,
		}, args...)...)
	}
	if _, err := aptGet("update"); err != nil {
		return err
	}
	plan, err := aptGet(append([]string{"install", "--simulate", "--reinstall", "--no-install-recommends"}, pkgs...)...)
	if err != nil {
		return err
	}
	download := []string{"download"}
	for line := range strings.Lines(plan) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "Inst" {
			download = append(download, words[1])
		}
	}
	_, err = aptGet(download...)
	return err
}

// launcher runs the unpacked program of its own name with the unpacked libraries.
const launcher = `#!/bin/sh
root=${0%/*}/../root
for lib in "$root"/usr/lib/*-linux-* "$root"/lib/*-linux-* "$root"/usr/lib; do
	LD_LIBRARY_PATH=$lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
done
export LD_LIBRARY_PATH
for program in "$root"/usr/*bin/"${0##*/}"; do
	exec "$program" "$@"
done
`

func writeLaunchers(dir string) error {
	programs, err := filepath.Glob(filepath.Join(dir, "root", "usr", "*bin", "*"))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(dir, "bin"), 0o755); err != nil {
		return err
	}
	for _, program := range programs {
		if err := os.WriteFile(filepath.Join(dir, "bin", filepath.Base(program)), []byte(launcher), 0o755); err != nil {
			return err
		}
	}
	return nil
}

func run(ctx context.Context, dir, name string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w %s", filepath.Base(name), err, bytes.TrimSpace(out))
	}
	return string(out), nil
}

// lock takes a lock on dir that other processes respect.
func lock(ctx context.Context, dir string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for {
		err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return func() { f.Close() }, nil
		}
		if errors.Is(err, syscall.EWOULDBLOCK) {
			err = ctx.Err()
		}
		if err != nil {
			f.Close()
			return nil, fmt.Errorf("lock %s: %w", dir, err)
		}
		time.Sleep(5 * time.Millisecond)
	}
}
