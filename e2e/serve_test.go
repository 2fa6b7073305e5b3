package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/redisserver"
	"github.com/hashfold/hashfold/internal/redistest"
)

// serveFile writes a file in a new folder, and returns its path.
func serveFile(t *testing.T, format string, args ...any) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	serveRewrite(t, path, format, args...)
	return path
}

func serveRewrite(t *testing.T, path, format string, args ...any) {
	t.Helper()
	if err := os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o600); err != nil {
		t.Fatal(err)
	}
}

// serveProcess runs hashfold with exactly these arguments, until it prints ready.
func serveProcess(t *testing.T, ready string, args ...string) *redisserver.Process {
	t.Helper()
	p, err := redisserver.StartProcess(exec.Command(redistest.Binary(t), args...))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Kill)
	// The demo's jobs make way for other work, so on a busy machine it outlasts p.Await.
	for limit := time.After(9 * redistest.Timeout); !strings.Contains(p.Log(), ready); {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-p.Done():
			t.Fatalf("hashfold %q ended:\n%s", args, p.Log())
		case <-limit:
			t.Fatalf("hashfold %q did not print %q:\n%s", args, ready, p.Log())
		}
	}
	return p
}

// serveHangUp sends SIGHUP, and waits for one more log line with the given text.
func serveHangUp(t *testing.T, p *redistest.Proxy, text string) {
	t.Helper()
	before := strings.Count(p.Log(), text)
	p.Signal(syscall.SIGHUP)
	redistest.Eventually(t, text, func() bool { return strings.Count(p.Log(), text) > before })
}

// serveExpect fails the test unless text holds every one of parts.
func serveExpect(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestServeCommandLine(t *testing.T) {
	for _, c := range []struct {
		args string
		code int
		want string
	}{
		{"--version", 0, "hashfold version dev"},
		{"", 0, "serve"},
		{"completion bash", 0, "__start_hashfold"},
		{"srve", 2, `did you mean "serve"`},
		{"shard lst --proxy x", 2, `did you mean "list"`},
		{"serve --bakend x", 2, "See `hashfold serve --help`"},
		{"serve extra", 2, "arguments for: hashfold serve [flags]"},
		{"shard replace b=x", 2, "hashfold shard replace NAME ADDR"},
		{"shard list --proxy " + redistest.FreeAddr(t), 1, "check that it runs"},
		{"shard list --json --proxy " + redistest.FreeAddr(t), 1, `{"error":"no answer`},
	} {
		stdout, stderr, code := redistest.Run(t, strings.Fields(c.args)...)
		if code != c.code || !strings.Contains(stdout+stderr, c.want) || code != 0 && stdout != "" {
			t.Errorf("hashfold %s: exit status %d, want %d and %q\n%s%s", c.args, code, c.code, c.want, stdout, stderr)
		}
	}
}

func TestServeRefusesBadSettings(t *testing.T) {
	live, dead := redistest.Start(t).Addr, redistest.FreeAddr(t)
	locked := redistest.Start(t, redistest.WithPassword("right")).Addr
	plainFile := serveFile(t, "not a socket")
	for _, c := range []struct{ args, want string }{
		{"", "no backends"},
		{"--backend nowhere", "host:port"},
		{"--backend redis://:hunter2@127.0.0.1:99999", "port"},
		{"--backend " + live + " redis://:hunter2@" + locked, "number of arguments"},
		{"--backend " + dead, dead},
		{"--backend redis://:hunter2@" + locked, "WRONGPASS"},
		{"--backend " + locked, "needs a password"},
		{"--backend " + live + " --routing random", "unknown routing scheme"},
		{"--backend " + live + " --bounds 5", "takes no bounds"},
		{"--backend " + live + " --no-dual-write", "needs a rule"},
		{"--backend " + live + " --migrate user:<id>", "<field>"},
		{"--backend " + live + " --log-format xml", "text, json"},
		{"--backend " + live + " --password-file=", "is empty"},
		{"--backend " + live + " --pool alpha", "--config"},
		{"--backend " + live + " --listen " + live, "is in use"},
		{"--backend " + live + " --admin " + live, "--admin"},
		{"--backend " + live + " --listen " + plainFile, "is in use"},
		{"--config " + serveFile(t, "backends: [%q]\nlisen: x\n", live), "line 2"},
		{"--config " + plainFile + ".missing", "no such file"},
		// With a dead backend, these could not come to listen even if the check were gone.
		{"--backend " + dead + " --listen 0.0.0.0:0", "--allow-unauthenticated"},
		{"--backend " + dead + " --admin :0", "--allow-unauthenticated"},
	} {
		args := append([]string{"serve", "--listen", "127.0.0.1:0"}, strings.Fields(c.args)...)
		_, stderr, code := redistest.Run(t, args...)
		if code == 0 || !strings.Contains(stderr, c.want) || strings.Contains(stderr, "hunter2") {
			t.Errorf("serve %s: exit status %d, want %q and no password\n%s", c.args, code, c.want, stderr)
		}
	}
	if _, err := os.Stat(plainFile); err != nil {
		t.Errorf("a file in the socket's place was removed: %v", err)
	}
}

func TestServeRefusesToHideKeys(t *testing.T) {
	t.Parallel()
	servers := redistest.StartN(t, 2)
	for i := range 50 {
		servers[0].Client().Set(t.Context(), fmt.Sprint("key:", i), i, 0)
	}
	backends := redistest.BackendArgs(servers...)
	_, stderr, code := redistest.Run(t, append([]string{"serve", "--listen", "127.0.0.1:0"}, backends...)...)
	if serveExpect(t, stderr, "of 50", "hashfold shard add"); code != 3 || servers[1].Client().DBSize(t.Context()).Val() != 0 {
		t.Fatalf("exit status %d, or a record was stored", code)
	}
	serveExpect(t, redistest.StartProxy(t, append(backends, "--allow-stray-keys")...).Log(), "cannot reach some keys")
}

func TestServeFlagsOutrankTheFile(t *testing.T) {
	shards, unused := redistest.StartN(t, 2), redistest.FreeAddr(t)
	file := serveFile(t, "listen: %s\nbackends: [%q]\nrouting: modulo\nlog: {format: json}\n", unused, unused)
	p := redistest.StartProxy(t, "--config", file, "--backend", "low="+shards[0].Addr, "--backend", "high="+shards[1].Addr,
		"--routing", "range", "--bounds", "1000", "--pin", "a,b:")
	redistest.Dial(t, p.Addr).Expect("+OK\r\n", "MSET", "k:999", "v", "k:1000", "v", "a,b:1", "v", "a,b:5000", "v")
	redistest.Dial(t, shards[0].Addr).Expect(":1\r\n", "EXISTS", "k:999")
	redistest.Dial(t, shards[1].Addr).Expect(":1\r\n", "EXISTS", "k:1000")
	if n := shards[0].Client().Exists(t.Context(), "a,b:1", "a,b:5000").Val(); n == 1 {
		t.Error("pinned keys are apart")
	}
	redistest.Eventually(t, "the log", func() bool { return strings.Contains(p.Log(), `"msg":"serving"`) })
	for line := range strings.Lines(p.Log()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
}

func TestServeMigratesFromTheFirstCommand(t *testing.T) {
	shard := redistest.Start(t)
	p := redistest.StartProxy(t, "--backend", shard.Addr, "--migrate", "user:<id>:<field>", "--no-dual-write")
	direct := redistest.Dial(t, shard.Addr)
	for _, name := range []string{"first", "second"} {
		redistest.Dial(t, p.Addr).Expect("+OK\r\n", "SET", "user:1:name", name)
		direct.Expect(redistest.Bulk(name), "HGET", "user:1", "name")
		direct.Expect(":0\r\n", "EXISTS", "user:1:name")
		p.Restart()
	}
}

func TestServeOnAUnixSocket(t *testing.T) {
	dir, err := os.MkdirTemp("", "hashfold") // a test's own folder can be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "socket")
	args := []string{"serve", "--backend", redistest.Start(t).Addr, "--listen", socket, "--listen-mode", "0660"}

	serveProcess(t, "serving", args...).Kill() // leaves its socket behind
	p := serveProcess(t, "serving", args...)
	if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o660 {
		t.Errorf("socket: %v, %v", info, err)
	}
	_, stderr, _ := redistest.Run(t, args...)
	serveExpect(t, stderr, "is in use")
	redistest.Dial(t, socket).Expect("+OK\r\n", "SET", "k", "v")
	if _, stderr, code := redistest.Run(t, "shard", "list", "--proxy", socket); code != 0 {
		t.Error(stderr)
	}
	if err := p.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if err := p.Wait(); err != nil {
		t.Errorf("exit: %v\n%s", err, p.Log())
	}
	if _, err := os.Stat(socket); err == nil {
		t.Error("the socket was left behind")
	}
}

func TestServeTakesOverFromTwemproxy(t *testing.T) {
	shards, addr := redistest.StartN(t, 3, redistest.WithPassword("sesame")), redistest.FreeAddr(t)
	file := serveFile(t, `alpha:
  listen: %s
  hash: fnv1a_64
  hash_tag: "{}"
  distribution: ketama
  auto_eject_hosts: true
  redis: true
  redis_auth: sesame
  redis_db: 2
  servers:
   - %s:1
   - %s:2 named
   - %s:1
`, addr, shards[0].Addr, shards[1].Addr, shards[2].Addr)
	twemproxy, err := redisserver.StartProcess(exec.Command(redistest.Tool(t, "nutcracker"),
		"-c", file, "-a", "127.0.0.1", "-s", redisserver.Port(redistest.FreeAddr(t))))
	if err != nil {
		t.Fatal(err)
	}
	defer twemproxy.Kill()
	if err := twemproxy.AwaitListening(t.Context(), addr); err != nil {
		t.Fatal(err)
	}
	var keys []string
	for i := range 200 {
		keys = append(keys, fmt.Sprint("key:", i), fmt.Sprintf("{%d}:tagged", i))
	}
	old := redistest.Dial(t, addr)
	old.Do("AUTH", "sesame")
	for _, key := range keys {
		old.Expect("+OK\r\n", "SET", key, key)
	}
	twemproxy.Kill()

	p := serveProcess(t, "serving", "serve", "--config", file)
	serveExpect(t, p.Log(), "auto_eject_hosts", "redis_db")
	c := redistest.Dial(t, addr)
	c.Do("AUTH", "sesame")
	for _, key := range keys {
		c.Expect(redistest.Bulk(key), "GET", key)
	}
}

func TestServeDrainsOnSIGTERM(t *testing.T) {
	profile := filepath.Join(t.TempDir(), "cpu")
	t.Setenv("HASHFOLD_CPUPROFILE", profile)
	shard, admin := redistest.Start(t), redistest.FreeAddr(t)
	p := redistest.StartProxy(t, "--backend", shard.Addr, "--admin", admin,
		"--config", serveFile(t, "limits: {drain_timeout: 1m, backend_timeout: 1m}"))
	idle, busy, direct := redistest.Dial(t, p.Addr), redistest.Dial(t, p.Addr), redistest.Dial(t, shard.Addr)
	idle.Expect("+PONG\r\n", "PING")

	direct.Expect("+OK\r\n", "CLIENT", "PAUSE", "60000", "WRITE")
	busy.Send("INCR", "n")
	redistest.Eventually(t, "the shard to hold the command", func() bool {
		return strings.Contains(direct.Do("CLIENT", "LIST"), "cmd=incr")
	})
	p.Signal(syscall.SIGTERM)
	redistest.Eventually(t, "the port to close", func() bool {
		conn, err := net.Dial("tcp", p.Addr)
		if err == nil {
			conn.Close()
		}
		return err != nil
	})
	if code, body := adminGet(t, "http://"+admin+"/readyz"); code != 503 {
		t.Errorf("readiness while draining: %d %s", code, body)
	}
	if code, _ := adminGet(t, "http://"+admin+"/healthz"); code != 200 {
		t.Errorf("health while draining: %d", code)
	}
	direct.Expect("+OK\r\n", "CLIENT", "UNPAUSE")
	if reply := busy.Read(); reply != ":1\r\n" {
		t.Errorf("the command in flight got %q", reply)
	}
	if !idle.Closed() || !busy.Closed() {
		t.Error("a client is still connected")
	}
	if err := p.Wait(); err != nil {
		t.Errorf("exit: %v", err)
	}
	if info, err := os.Stat(profile); err != nil || info.Size() == 0 {
		t.Errorf("CPU profile: %v, %v", info, err)
	}
}

func TestServeStopsDrainingAtItsTimeout(t *testing.T) {
	shard := redistest.Start(t)
	p := redistest.StartProxy(t, "--backend", shard.Addr, "--config", serveFile(t, "limits: {drain_timeout: 100ms, backend_timeout: 1h}"))
	c := redistest.Dial(t, p.Addr)
	c.Expect(":1\r\n", "INCR", "n")
	shard.Freeze()
	c.Send("INCR", "n")
	p.Signal(syscall.SIGTERM)
	redistest.Eventually(t, "the proxy to exit", func() bool {
		select {
		case <-p.Done():
			return true
		default:
			return false
		}
	})
	if err := p.Wait(); err != nil {
		t.Errorf("exit: %v", err)
	}
}

func TestServeReloadsOnSIGHUP(t *testing.T) {
	shard, password := redistest.Start(t), serveFile(t, "hunter2\n")
	const settings = "backends: [%q]\npassword_file: %s\n"
	file := serveFile(t, settings, shard.Addr, password)
	p := redistest.StartProxy(t, "--config", file, "--log-level", "debug")
	logIn := func(password string) (*redistest.Conn, bool) {
		c := redistest.Dial(t, p.Addr)
		return c, c.Do("AUTH", password) == "+OK\r\n"
	}
	expectInForce := func() {
		t.Helper()
		if _, ok := logIn("hunter2"); ok {
			t.Error("the old password works")
		}
		c, ok := logIn("hunter3")
		if !ok {
			t.Fatal("the new password does not work")
		}
		c.Expect("+OK\r\n", "SET", "k", "v")
		redistest.Eventually(t, "the slow log", func() bool { return strings.Contains(c.Do("SLOWLOG", "GET"), "SET") })
		if log := c.Do("SLOWLOG", "GET", "-1"); strings.Contains(log, "hunter") {
			t.Errorf("the slow log holds a password: %q", log)
		}
		if reply := c.Do("SET", "k", strings.Repeat("v", 2000)); !strings.HasPrefix(reply, "-ERR Protocol error") {
			t.Errorf("a value over max_value got %q", reply)
		}
	}
	if _, ok := logIn("hunter2"); !ok {
		t.Fatal("the first password does not work")
	}

	serveRewrite(t, password, "hunter3\n")
	serveRewrite(t, file, settings+"limits: {max_value: 1KiB}\nslowlog: {threshold: 0}\nrouting: modulo\n", shard.Addr, password)
	serveHangUp(t, p, "settings reloaded")
	expectInForce()
	serveExpect(t, p.Log(), "does not change the pool")

	for _, bad := range []string{"password: hunter4\nlimits: {max_value: lots}", "password: [hunter4", "password_file: missing", ""} {
		serveRewrite(t, file, "%s", bad)
		serveHangUp(t, p, "the old settings stay")
		expectInForce()
	}
	if strings.Contains(p.Log(), "hunter") {
		t.Error("the log holds a password")
	}
}
