package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
)

// servePingTLS reports whether a client with these TLS settings is served.
func servePingTLS(t *testing.T, addr string, config *tls.Config) bool {
	conn, err := tls.Dial("tcp", addr, config)
	if err != nil {
		return false
	}
	c := redistest.NewConn(t, conn)
	_ = c.TryWrite(redistest.Encode("PING"))
	reply, _ := c.TryRead()
	return reply == "+PONG\r\n"
}

func TestServeTLSOnBothSides(t *testing.T) {
	front, back, renewed := redistest.Certs(t), redistest.Certs(t), redistest.Certs(t)
	shard := redistest.Start(t, redistest.WithTLS(back), redistest.WithArgs("--tls-auth-clients", "yes"))
	settings := func(front *redistest.CertFiles, backendTLS string) string {
		return fmt.Sprintf("backends: [\"rediss://%s\"]\nbackend: {tls: {%s}}\ntls: {cert: %s, key: %s, client_ca: %s}\n",
			shard.TLSAddr, backendTLS, front.ServerCert, front.ServerKey, front.CA)
	}
	pair := fmt.Sprintf("cert: %s, key: %s", back.ClientCert, back.ClientKey)
	for what, backendTLS := range map[string]string{"no certificate": "ca: " + back.CA, "the wrong authority": pair + ", ca: " + front.CA} {
		_, stderr, code := redistest.Run(t, "serve", "--listen", "127.0.0.1:0", "--config", serveFile(t, "%s", settings(front, backendTLS)))
		if code != 1 || !strings.Contains(stderr, shard.TLSAddr) {
			t.Errorf("with %s for the backend: exit status %d\n%s", what, code, stderr)
		}
	}

	file, admin := serveFile(t, "%s", settings(front, pair+", ca: "+back.CA)), redistest.FreeAddr(t)
	p := redistest.StartProxy(t, "--config", file, "--admin", admin)
	conn, err := tls.Dial("tcp", p.Addr, front.ClientConfig())
	if err != nil {
		t.Fatal(err)
	}
	c, value := redistest.NewConn(t, conn), strings.Repeat("v", 1<<20)
	c.Expect("+OK\r\n", "SET", "k", value)
	if c.Do("GET", "k") != redistest.Bulk(value) || shard.Client().Get(t.Context(), "k").Val() != value {
		t.Error("the value did not get through")
	}

	anonymous, stranger := front.ClientConfig(), front.ClientConfig()
	anonymous.Certificates, stranger.Certificates = nil, back.ClientConfig().Certificates
	if servePingTLS(t, p.Addr, anonymous) || servePingTLS(t, p.Addr, stranger) || p.Client().Ping(t.Context()).Err() == nil {
		t.Error("a client without a good certificate was served")
	}
	p.MustRun("shard", "list", "--tls-ca", front.CA, "--tls-cert", front.ClientCert, "--tls-key", front.ClientKey)
	if _, _, code := p.Run("shard", "list", "--tls-ca", front.CA); code != 1 {
		t.Errorf("an operator without a certificate: exit status %d", code)
	}
	for config, want := range map[*tls.Config]string{anonymous: `"keys_hidden":true`, front.ClientConfig(): `"keys_hidden":false`} {
		_, body := adminGetWith(t, &http.Transport{TLSClientConfig: config}, "https://"+admin+"/status.json")
		serveExpect(t, body, want)
	}

	serveRewrite(t, file, "%s", settings(renewed, pair+", ca: "+back.CA))
	serveHangUp(t, p, "settings reloaded")
	if err := os.WriteFile(renewed.ServerCert, []byte("half written"), 0o600); err != nil {
		t.Fatal(err)
	}
	serveHangUp(t, p, "the old settings stay")
	if !servePingTLS(t, p.Addr, renewed.ClientConfig()) || servePingTLS(t, p.Addr, front.ClientConfig()) {
		t.Error("the renewed certificates are not the ones in force")
	}
	if code, _ := adminGetWith(t, &http.Transport{TLSClientConfig: renewed.ClientConfig()}, "https://"+admin+"/readyz"); code != 200 {
		t.Errorf("readiness under the renewed certificate: %d", code)
	}
	c.Expect(":1\r\n", "EXISTS", "k")
}

func TestServeAsABackendACLUser(t *testing.T) {
	shard, password := redistest.Start(t, redistest.WithPassword("root")), serveFile(t, "hunter2")
	direct := redistest.Dial(t, shard.Addr)
	direct.Expect("+OK\r\n", "AUTH", "root")
	direct.Expect("+OK\r\n", "ACL", "SETUSER", "proxy", "on", ">hunter2", "~*", "&*", "+@all", "-@dangerous")
	p := redistest.StartProxy(t, "--log-level", "debug", "--config",
		serveFile(t, "backends: [%q]\nbackend: {username: proxy, password_file: %s, db: 2}\n", shard.Addr, password))
	c := redistest.Dial(t, p.Addr)
	c.Expect("+OK\r\n", "SET", "k", "v")
	direct.Expect("+OK\r\n", "SELECT", "2")
	direct.Expect(redistest.Bulk("v"), "GET", "k")

	_, stderr, code := p.Run("migrate", "start", "user:<id>:<field>", "--yes")
	if code == 0 || !strings.Contains(strings.ToUpper(stderr), "CLIENT KILL") {
		t.Errorf("a change without the rights for it: exit status %d\n%s", code, stderr)
	}

	if _, stderr, code := p.Run("shard", "add", "x="+redistest.FreeAddr(t)); code != 3 || !strings.Contains(stderr, "+client|kill +info") {
		t.Errorf("a move without the rights for it: exit status %d\n%s", code, stderr)
	}

	direct.Expect("+OK\r\n", "ACL", "SETUSER", "proxy", "resetpass", ">hunter3")
	serveRewrite(t, password, "hunter3")
	serveHangUp(t, p, "settings reloaded")
	direct.Do("CLIENT", "KILL", "USER", "proxy")
	redistest.Eventually(t, "a login with the new password", func() bool { return c.Do("GET", "k") == redistest.Bulk("v") })
	if strings.Contains(p.Log()+stderr, "hunter") {
		t.Error("a password was printed")
	}
}

func TestServeKeepsURLPasswordsToItself(t *testing.T) {
	shards, admin := redistest.StartN(t, 2, redistest.WithPassword("hunter2")), redistest.FreeAddr(t)
	p := redistest.StartProxy(t, "--backend", "redis://:hunter2@"+shards[0].Addr, "--admin", admin,
		"--log-level", "debug", "--config", serveFile(t, "slowlog: {threshold: 0, length: 10000}"))
	c := redistest.Dial(t, p.Addr)
	seen := p.MustRun("shard", "add", "b=redis://:hunter2@"+shards[1].Addr, "--yes")
	seen += p.MustRun("shard", "list", "--json") + p.MustRun("job", "list", "--json")
	seen += c.Do("SLOWLOG", "GET", "-1") + c.Do("INFO") + c.Do("CLIENT", "LIST")
	seen += c.Do("CONFIG", "GET", "*") + c.Do("CONFIG", "GET", "requirepass")
	shards[1].Kill()
	seen += c.Do("DBSIZE")
	for _, path := range []string{"/status.json", "/metrics"} {
		_, body := adminGet(t, "http://"+admin+path)
		seen += body
	}
	serveExpect(t, seen, shards[1].Addr)
	for line := range strings.Lines(seen + p.Log()) {
		if strings.Contains(line, "hunter2") {
			t.Errorf("the password is in %q", line)
		}
	}
}

func TestServeRoles(t *testing.T) {
	t.Setenv("APP_PASSWORD", "hunter-app")
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		shard := redistest.Start(t, redistest.WithVersion(v))
		file := serveFile(t, `
password: hunter-operator
users:
  - {name: app, password_env: APP_PASSWORD, role: read-write}
  - {name: reports, password: hunter-reports, role: read-only}
`)
		p := redistest.StartProxy(t, "--backend", shard.Addr, "--migrate", "user:<id>:<field>", "--config", file)
		logIn := func(args ...string) *redistest.Conn {
			c := redistest.Dial(t, p.Addr)
			c.Expect("+OK\r\n", append([]string{"AUTH"}, args...)...)
			return c
		}
		refused := func(c *redistest.Conn, code string, args ...string) {
			t.Helper()
			if reply := c.Do(args...); !strings.HasPrefix(reply, "-"+code) {
				t.Errorf("%q got %q, want an error %s", args, reply, code)
			}
		}
		nobody, reports, app, operator := redistest.Dial(t, p.Addr), logIn("reports", "hunter-reports"), logIn("app", "hunter-app"), logIn("hunter-operator")

		refused(nobody, "WRONGPASS", "AUTH", "app", "hunter-reports")
		refused(nobody, "NOAUTH", "GET", "k")
		refused(nobody, "NOAUTH", "HASHFOLD", "shard.list", "{}")

		const script = "return redis.call('SET', KEYS[1], 'changed')"
		sha := strings.Split(app.Do("SCRIPT", "LOAD", script), "\r\n")[1]
		for _, key := range []string{"k", "user:1:name"} {
			app.Expect("+OK\r\n", "SET", key, "v")
			reports.Expect(redistest.Bulk("v"), "GET", key)
			refused(reports, "NOPERM", "SET", key, "changed")
			refused(reports, "NOPERM", "GETDEL", key)
			refused(reports, "NOPERM", "FLUSHALL")
			refused(reports, "", "EVAL", script, "1", key)
			refused(reports, "", "EVALSHA", sha, "1", key)
			refused(reports, "", "EVAL_RO", script, "1", key)
			refused(reports, "", "EVALSHA_RO", sha, "1", key)
			reports.Expect("+OK\r\n", "MULTI")
			refused(reports, "NOPERM", "DEL", key)
			refused(reports, "EXECABORT", "EXEC")
			app.Expect(redistest.Bulk("v"), "GET", key)
			app.Expect("+OK\r\n", "EVALSHA", sha, "1", key)
		}

		for _, c := range []*redistest.Conn{reports, app} {
			refused(c, "NOPERM", "CONFIG", "SET", "maxmemory-samples", "7")
			refused(c, "NOPERM", "HASHFOLD", "shard.list", "{}")
			refused(c, "", "EVAL", "return redis.call('CONFIG', 'SET', 'maxmemory-samples', '7')", "0")
		}
		samples := func() string {
			return shard.Client().ConfigGet(t.Context(), "maxmemory-samples").Val()["maxmemory-samples"]
		}
		before := samples()
		operator.Expect("+OK\r\n", "CONFIG", "SET", "maxmemory-samples", "9")
		if after := samples(); before != "5" || after != "9" {
			t.Errorf("the setting was %s, and is %s", before, after)
		}
		operator.Expect("+RESET\r\n", "RESET")
		refused(operator, "NOAUTH", "GET", "k")

		_, stderr, _ := p.Run("shard", "list")
		serveExpect(t, stderr, "HASHFOLD_PASSWORD")
		t.Setenv("HASHFOLD_PASSWORD", "hunter-app")
		_, stderr, _ = p.Run("shard", "list", "--user", "app")
		serveExpect(t, stderr, "NOPERM")
		serveExpect(t, p.MustRun("shard", "list", "--password-file", serveFile(t, "hunter-operator\n")), shard.Addr)

		serveRewrite(t, file, "users: [{name: app, password: hunter-new, role: read-only}]")
		serveHangUp(t, p, "settings reloaded")
		app.Expect(redistest.Bulk("changed"), "GET", "k")
		refused(app, "NOPERM", "DEL", "k")
		if !reports.Closed() {
			t.Error("a user who is gone is still connected")
		}
		if strings.Contains(p.Log(), "hunter") {
			t.Error("the log holds a password")
		}
	})
}
