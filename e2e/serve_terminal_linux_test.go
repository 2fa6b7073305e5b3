package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hashfold/hashfold/internal/redistest"
)

// serveTyped runs hashfold with a terminal for its input, on which typed has been typed.
func serveTyped(t *testing.T, typed string, args ...string) (output string, code int) {
	t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer keyboard.Close()
	n, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	fmt.Fprint(keyboard, typed)
	cmd := exec.CommandContext(t.Context(), redistest.Binary(t), args...)
	cmd.Stdin = terminal
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

func TestServeAsksForConsent(t *testing.T) {
	const rule = "user:<id>:<field>"
	shard := redistest.Start(t)
	p := redistest.StartProxy(t, "--backend", shard.Addr, "--migrate", rule)
	c := redistest.Dial(t, p.Addr)
	c.Expect("+OK\r\n", "SET", "user:1:name", "v")
	p.MustRun("migrate", "verify", rule)
	p.MustRun("migrate", "cutover", rule)

	_, stderr, code := p.Run("migrate", "finish", rule)
	serveExpect(t, fmt.Sprint(stderr, "status ", code), "--yes", "status 3")
	for _, typed := range []string{"\n", "no\n", "\x04"} {
		output, code := serveTyped(t, typed, "migrate", "finish", rule, "--proxy", p.Addr)
		serveExpect(t, fmt.Sprint(output, "status ", code), "[y/N]", "nothing was changed", "status 3")
	}
	serveExpect(t, p.MustRun("migrate", "status", "--json"), `"phase": "cutover"`)

	if output, code := serveTyped(t, "Y\n", "migrate", "finish", rule, "--proxy", p.Addr); code != 0 {
		t.Fatalf("exit status %d\n%s", code, output)
	}
	redistest.Dial(t, shard.Addr).Expect(":0\r\n", "EXISTS", "user:1:name")
}
