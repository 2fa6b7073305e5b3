package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hashfold/hashfold/internal/redisserver"
)

// machine says where things run. The driver stays on loadCPU, and all that it
// starts inherits that, except the proxies.
type machine struct {
	proxyCPU, loadCPU string
	description       string
}

func inspect(ctx context.Context, opts options) (machine, error) {
	allowed := procField("/proc/self/status", "Cpus_allowed_list")
	if allowed == "" {
		return machine{}, errors.New("the benchmark needs Linux, to pin processes and read their CPU time")
	}
	cpus := regexp.MustCompile(`\d+`).FindAllString(allowed, -1)
	if len(cpus) < 2 {
		return machine{}, errors.New("the benchmark needs two cores: one for the proxy, one for the rest")
	}
	server, err := redisserver.Find(ctx, opts.server)
	if err != nil {
		return machine{}, err
	}
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return machine{
		proxyCPU: cpus[len(cpus)-1],
		loadCPU:  cpus[0],
		description: fmt.Sprintf("%s, %d cores, Linux %s, %s, server %s", procField("/proc/cpuinfo", "model name"),
			runtime.NumCPU(), release.Find(kernel), runtime.Version(), versionOf(server)),
	}, nil
}

var release = regexp.MustCompile(`\d+\.\d+\.\d+`)

func versionOf(program string) string {
	out, _ := exec.Command(program, "--version").CombinedOutput()
	return string(release.Find(out))
}

func procField(file, name string) string {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func pinSelf(cpu string) error {
	runtime.GOMAXPROCS(1)
	out, err := exec.Command("taskset", "--all-tasks", "--pid", "--cpu-list", cpu, strconv.Itoa(os.Getpid())).CombinedOutput()
	if err != nil {
		return fmt.Errorf("taskset, from util-linux: %w %s", err, out)
	}
	return nil
}

// cpuTime sums the user and system time of all the processes' threads, as the
// scheduler counts it: in nanoseconds, where /proc/PID/stat has only ticks.
func cpuTime(pids []int) (total time.Duration, err error) {
	for _, pid := range pids {
		var t unix.Timespec
		clock := int32(^pid<<3 | 2) // as clock_getcpuclockid(3) makes it
		if err := unix.ClockGettime(clock, &t); err != nil {
			return 0, fmt.Errorf("CPU time of process %d: %w", pid, err)
		}
		total += time.Duration(t.Nano())
	}
	return total, nil
}
