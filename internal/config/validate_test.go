package config

import (
	"crypto/tls"
	"slices"
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
)

const onePool = "backends: [127.0.0.1:1]\n"

func TestValidate(t *testing.T) {
	for text, want := range map[string]string{
		"":                         "no backends: pass --backend",
		"backends: [a=h:1, a=h:2]": `two shards are named "a"`,
		"backends: [a=h:1, b=h:1]": `shards "a" and "b" have the same address`,
		"backends: [a=h:6379, 'b=redis://:pw@H']":                                      `shards "a" and "b" have the same address`,
		onePool + "bounds: [5]":                                                        "slots routing takes no bounds",
		onePool + "listen: 6380":                                                       "listen: want host:port",
		onePool + "listen: ':6380'":                                                    "no password is set",
		onePool + "listen: 0.0.0.0:6380":                                               "no password is set",
		onePool + "admin: '[::]:6381'":                                                 "admin: other machines can reach",
		onePool + "listen_mode: 600":                                                   "only when listen is a Unix socket",
		onePool + "no_dual_write: true":                                                "needs a rule",
		onePool + "limits: {max_clients: 0}":                                           "limits.max_clients must be above 0",
		onePool + "backend: {db: -1}":                                                  "backend.db cannot be negative",
		onePool + "backend: {password_env: NOT_SET}":                                   "backend: password_env names a variable that is empty",
		onePool + "password_file: absent":                                              "password_file cannot be read",
		onePool + "users: [{name: a, password: p}]":                                    `user "a": role: want one of`,
		onePool + "users: [{name: a, role: operator}]":                                 `user "a": give a password`,
		onePool + "tls: {client_ca: ca.pem}":                                           "both cert and key are needed",
		onePool + "backend: {tls: {ca: config.yml}}":                                   "holds no PEM certificate",
		onePool + "password: p\nusers: [{name: default, password: q, role: operator}]": "defined twice",
	} {
		wantError(t, text, check(t, text), want)
	}
	for _, text := range []string{
		"listen: localhost:1", "listen: '[::1]:1'", "listen: /tmp/s\nlisten_mode: 0660",
		"listen: ':1'\npassword: p", "listen: ':1'\nallow_unauthenticated: true",
	} {
		if err := check(t, onePool+text); err != nil {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestAccounts(t *testing.T) {
	t.Setenv("APP_PASSWORD", "from env")
	c := Config{Secret: Secret{Password: "top"}, Users: []User{
		{"app", Secret{PasswordEnv: "APP_PASSWORD"}, ReadWrite},
		{"reports", Secret{PasswordFile: write(t, "\ufeff from file \r\n")}, ReadOnly},
	}}
	want := []Account{{"default", "top", Operator}, {"app", "from env", ReadWrite}, {"reports", " from file ", ReadOnly}}
	if got, err := c.Accounts(); !slices.Equal(got, want) {
		t.Errorf("got %v (%v), want %v", got, err, want)
	}
	c.Users[1].PasswordFile = write(t, "\n")
	_, err := c.Accounts()
	wantError(t, "an empty password file", err, "names an empty file")
}

func TestTLS(t *testing.T) {
	certs := redistest.Certs(t)
	listen, err := ListenTLS{certs.ServerCert, certs.ServerKey, certs.CA}.Config()
	if err != nil || listen.ClientAuth != tls.RequireAndVerifyClientCert {
		t.Fatalf("client_ca does not demand a certificate: %v", err)
	}
	backend, err := BackendTLS{certs.CA, certs.ClientCert, certs.ClientKey}.Config()
	if err != nil {
		t.Fatal(err)
	}
	server := redistest.Start(t, redistest.WithTLS(certs), redistest.WithArgs("--tls-auth-clients", "yes"))
	conn, err := tls.Dial("tcp", server.TLSAddr, backend)
	if err != nil {
		t.Fatal(err)
	}
	redistest.NewConn(t, conn).Expect("+PONG\r\n", "PING")

	_, err = ListenTLS{Cert: certs.ServerCert, Key: certs.ClientKey}.Config()
	wantError(t, "another certificate's key", err, "does not match")
}
