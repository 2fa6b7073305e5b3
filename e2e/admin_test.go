package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/redistest"
)

func adminGet(t *testing.T, url string) (code int, body string) {
	t.Helper()
	return adminGetWith(t, new(http.Transport), url)
}

func adminGetWith(t *testing.T, transport *http.Transport, url string) (code int, body string) {
	t.Helper()
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport, Timeout: redistest.Timeout}).Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(data)
}

// adminAwait waits until url's body holds every one of parts.
func adminAwait(t *testing.T, url string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		redistest.Eventually(t, fmt.Sprintf("%s to hold %s", url, part), func() bool {
			_, body := adminGet(t, url)
			return strings.Contains(body, part)
		})
	}
}

func TestAdminMetricsAndReadiness(t *testing.T) {
	shards, addr := redistest.StartN(t, 2), redistest.FreeAddr(t)
	p := redistest.StartProxy(t, "--backend", "a="+shards[0].Addr, "--backend", "b="+shards[1].Addr,
		"--routing", "range", "--bounds", "100", "--admin", addr)
	url, c := "http://"+addr, redistest.Dial(t, p.Addr)
	for range 5 {
		c.Expect("+OK\r\n", "SET", "k:1", "v")
	}
	c.Do("INCR", "k:1")
	c.Do("GET", "k:200")
	adminAwait(t, url+"/metrics",
		`hashfold_commands_total{command="set"} 5`+"\n",
		`hashfold_command_errors_total{command="incr"} 1`+"\n",
		`hashfold_command_duration_seconds_bucket{command="set",le="+Inf"} 5`+"\n",
		`hashfold_shard_commands_total{shard="a"} 6`+"\n",
		`hashfold_shard_commands_total{shard="b"} 1`+"\n",
		`hashfold_shard_memory_bytes{shard="a"}`,
		"hashfold_clients 1\n", "hashfold_ready 1\n", "go_goroutines")

	p.MustRun("migrate", "start", "user:<id>:<field>", "--yes")
	c.Expect("+OK\r\n", "SET", "user:1:name", "v")
	adminAwait(t, url+"/metrics",
		`hashfold_rule_phase{db="0",phase="synced",rule="user:<id>:<field>"} 1`,
		`hashfold_rule_events_total{db="0",event="commands",rule="user:<id>:<field>"} 1`+"\n",
		`state="done"} 1`)

	shards[0].Kill()
	adminAwait(t, url+"/metrics", `hashfold_shard_up{shard="a"} 0`, `hashfold_shard_up{shard="b"} 1`)
	if code, body := adminGet(t, url+"/readyz"); code != 200 {
		t.Errorf("with one shard down: %d %s", code, body)
	}
	shards[1].Kill()
	adminAwait(t, url+"/readyz", "no shard answers")
	adminAwait(t, url+"/healthz", "ok")
}

func TestAdminPageInChromium(t *testing.T) {
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		redistest.Missing(t, "install Debian's chromium package")
	}
	shard, addr := redistest.Start(t), redistest.FreeAddr(t)
	p := redistest.StartProxy(t, "--backend", "<i>="+shard.Addr, "--admin", addr, "--migrate", "user:<id>:<field>",
		"--config", serveFile(t, "users: [{name: reports, password: r, role: read-only}, {name: app, password: a, role: read-write}]"))
	client := redis.NewClient(&redis.Options{Addr: p.Addr, Username: "app", Password: "a", ReadTimeout: redistest.Timeout})
	defer client.Close()
	const hot, big = "<b>hot</b>", "big\x1b\xff"
	if _, err := client.Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
		for range 5000 {
			pipe.Incr(t.Context(), hot)
		}
		pipe.Set(t.Context(), big, strings.Repeat("v", 1<<20), 0)
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	if code, body := adminGet(t, "http://"+addr+"/status.json"); code != 401 || strings.Contains(body, "hot") {
		t.Errorf("without a login: %d %s", code, body)
	}
	url := "http://reports:r@" + addr + "/"
	adminAwait(t, url+"status.json", `"phase":"synced"`, `"hot_keys":[{`, `"big_keys":[{`, `},{"time"`)

	ctx, cancel := context.WithTimeout(t.Context(), 6*redistest.Timeout)
	defer cancel()
	// No name resolves, so the page has to do without the network. The sandbox cannot run as root.
	browser := exec.CommandContext(ctx, chromium, "--headless", "--no-sandbox", "--disable-gpu", "--user-data-dir="+t.TempDir(),
		"--no-proxy-server", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--enable-logging=stderr", "--virtual-time-budget=1500", "--dump-dom", url)
	var log strings.Builder
	browser.Stderr = &log
	dom, err := browser.Output()
	if err != nil || strings.Contains(log.String(), ":CONSOLE") {
		t.Fatalf("chromium: %v\n%s", err, &log)
	}
	serveExpect(t, string(dom),
		`class="pill good" role="status">ready<`,
		`<code>&lt;b&gt;hot&lt;/b&gt;</code>`, `<code>"big\x1b\xff"</code>`, "1 MiB",
		`&lt;i&gt;`, `<code>`+shard.Addr+`</code>`,
		`<code>user:&lt;id&gt;:&lt;field&gt;</code>`, `aria-current="step">synced<`, "hashfold migrate verify",
		"<polyline")
	if strings.Contains(string(dom), "NaN") || strings.Contains(string(dom), "undefined") {
		t.Errorf("a figure is missing:\n%s", dom)
	}
}
