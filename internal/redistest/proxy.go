package redistest

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/redisserver"
)

// Proxy is `hashfold serve` as a real process. PID, Log, Kill, Wait and Done come
// from the embedded process. If the test fails, its log is printed.
type Proxy struct {
	*redisserver.Process
	Addr string

	t      testing.TB
	args   []string
	client *redis.Client
}

// StartProxy runs `hashfold serve --listen ADDR args...` on a free port, and
// waits until it accepts connections.
func StartProxy(t testing.TB, args ...string) *Proxy {
	t.Helper()
	p := &Proxy{Addr: FreeAddr(t), t: t, args: args}
	p.client = NewClient(t, p.Addr)
	p.launch()
	return p
}

func (p *Proxy) launch() {
	t := p.t
	t.Helper()
	process, err := redisserver.StartProcess(
		exec.Command(Binary(t), slices.Concat([]string{"serve", "--listen", p.Addr}, p.args)...))
	check(t, err)
	check(t, process.AwaitListening(t.Context(), p.Addr))
	t.Cleanup(func() {
		process.Kill()
		checkRaces(t, process.Log())
		if t.Failed() {
			t.Logf("log of the proxy on %s:\n%s", p.Addr, process.Log())
		}
	})
	p.Process = process
}

// BackendArgs returns a --backend flag for each server.
func BackendArgs(servers ...*Server) []string {
	var args []string
	for _, s := range servers {
		args = append(args, "--backend", s.Addr)
	}
	return args
}

// Client returns a go-redis client of the proxy, the same one each time.
func (p *Proxy) Client() *redis.Client { return p.client }

// Restart kills the proxy if it is running, and starts it with the same address and flags.
func (p *Proxy) Restart() {
	p.t.Helper()
	p.Kill()
	p.launch()
}

// Signal sends sig to the proxy.
func (p *Proxy) Signal(sig os.Signal) {
	p.t.Helper()
	check(p.t, p.Process.Signal(sig))
}

// Freeze suspends the proxy, leaving its connections open.
func (p *Proxy) Freeze() {
	p.t.Helper()
	check(p.t, p.Process.Freeze())
}

// Thaw resumes a frozen proxy.
func (p *Proxy) Thaw() {
	p.t.Helper()
	check(p.t, p.Process.Thaw())
}

// Run runs an operator command against the proxy, as in Run("shard", "list").
func (p *Proxy) Run(args ...string) (stdout, stderr string, code int) {
	p.t.Helper()
	return Run(p.t, slices.Concat(args, []string{"--proxy", p.Addr})...)
}

// MustRun is Run for a command that has to succeed. It returns stdout.
func (p *Proxy) MustRun(args ...string) string {
	p.t.Helper()
	stdout, stderr, code := p.Run(args...)
	if code != 0 {
		p.t.Fatalf("hashfold %q: exit status %d\n%s%s", args, code, stdout, stderr)
	}
	return stdout
}

// Run runs hashfold to its end, with no input. Any goroutine may call it: if the
// command cannot run or hangs, the test is marked as failed and code is -1.
func Run(t testing.TB, args ...string) (stdout, stderr string, code int) {
	t.Helper()
	path, err := buildOnce()
	if err != nil {
		t.Error(err)
		return "", "", -1
	}
	ctx, cancel := context.WithTimeout(context.Background(), 6*Timeout)
	defer cancel()
	var out, errOut strings.Builder
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0") // the detector would idle for a second
	if err := cmd.Run(); cmd.ProcessState.ExitCode() < 0 {
		t.Errorf("hashfold %q: %v\n%s%s", args, errors.Join(err, ctx.Err()), &out, &errOut)
	}
	checkRaces(t, errOut.String())
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}
