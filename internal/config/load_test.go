package config

import (
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"

	"github.com/hashfold/hashfold/router"
)

// write saves text in a new folder, and returns its path.
func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(t *testing.T, text string) Config {
	t.Helper()
	c, _, err := parse([]byte(text), "")
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return c
}

// check loads and validates text.
func check(t *testing.T, text string) error {
	t.Helper()
	c, _, err := Load(write(t, text), "")
	if err != nil {
		return err
	}
	return c.Validate()
}

func wantError(t *testing.T, input string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%q: got error %v, want %q", input, err, want)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

const examplePath = "../../hashfold.example.yml"

func TestExampleShowsTheDefaults(t *testing.T) {
	got, notes, err := Load(examplePath, "")
	if err != nil || notes != nil {
		t.Fatal(notes, err)
	}
	want := Default()
	want.Backends = []Backend{{"a", "127.0.0.1:7001", 1}, {"b", "redis://127.0.0.1:7002", 1}, {"c", "127.0.0.1:7003", 2}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if err := got.Validate(); err != nil {
		t.Error(err)
	}
}

func TestExampleWithEverythingOn(t *testing.T) {
	path := write(t, regexp.MustCompile(`(?m)^#(\w|  )`).ReplaceAllString(readFile(t, examplePath), "$1"))
	c, _, err := Load(path, "")
	if err != nil {
		t.Fatal(err)
	}
	if len(c.Users) != 2 || c.Users[1].Role != ReadOnly || c.Migrate == "" || c.Backend.PasswordEnv != "REDIS_PASSWORD" {
		t.Fatalf("settings are missing from %+v", c)
	}
	for _, file := range []string{c.PasswordFile, c.Users[1].PasswordFile, c.TLS.Cert, c.TLS.Key, c.TLS.ClientCA,
		c.Backend.TLS.CA, c.Backend.TLS.Cert, c.Backend.TLS.Key} {
		if filepath.Dir(file) != filepath.Dir(path) {
			t.Errorf("%q does not start from the file's folder", file)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for _, text := range []string{readFile(t, examplePath), nutcrackerFile} {
		wide := []byte{0xff, 0xfe}
		for _, unit := range utf16.Encode([]rune(text)) {
			wide = append(wide, byte(unit), byte(unit>>8))
		}
		for name, variant := range map[string]string{
			"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
			"byte order mark":  "\ufeff" + text,
			"UTF-16":           string(wide),
			"trailing spaces":  strings.ReplaceAll(text, "\n", "  \n"),
			"no final newline": strings.TrimSpace(text),
			"document markers": "---\n" + text + "---\n",
		} {
			if diff := cmp.Diff(load(t, text), load(t, variant)); diff != "" {
				t.Errorf("%s: %s", name, diff)
			}
		}
	}
}

func TestSpellings(t *testing.T) {
	got := load(t, `
routing: Range
bounds: [010, 1_000_000]
split_transactions: Yes
password: 007
listen_mode: 660
limits: {max_value: 64 mb, max_request: 1.5GiB, backend_timeout: 2 S, idle_timeout: 0}
slowlog:
log: {level: DEBUG, format: JSON}
`)
	want := Default()
	want.Routing, want.Bounds, want.SplitTransactions = router.Range, []int64{10, 1e6}, true
	want.Password, want.ListenMode = "007", 0o660
	want.Limits.MaxValue, want.Limits.MaxRequest, want.Limits.BackendTimeout = 64e6, 3<<29, 2*time.Second
	want.Log = Log{slog.LevelDebug, LogJSON}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(Default(), load(t, "# nothing\n")); diff != "" {
		t.Error(diff)
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"lisen: x":                           `line 2: unknown key "lisen"; the keys here are listen,`,
		"limits:\n  max_client: 5":           `line 3: limits: unknown key "max_client"`,
		"limits:\n  max_clients: many":       "line 3: limits.max_clients: want a whole number",
		"limits:\n  max_value: 1,5GB":        "line 3: limits.max_value: want a size",
		"limits:\n  backend_timeout: 10":     "line 3: limits.backend_timeout: want a duration with its unit",
		"limits: 5":                          "line 2: limits: want lines",
		"limits:\n\tmax_clients: 5":          "line 3: indent with spaces",
		"```yaml\nlisten: x":                 "line 2: remove this Markdown fence",
		"admin:\u00a0x\nlisten: y":           "line 2: replace its no-break spaces",
		"routing:":                           "line 2: routing: is empty",
		"routing: ring":                      "line 2: routing: want one of slots,",
		"routing: slots\nrouting: modulo":    "line 3: routing: already set on line 2",
		"split_transactions: maybe":          "line 2: split_transactions: want true or false",
		"bounds: 5":                          "line 2: bounds: want a list",
		"pins:\n  - bull:":                   "line 3: pins: want a single value",
		"hash_tag: {}":                       "line 2: hash_tag: want a single value",
		"backends:\n  - a=h:1\n  -":          "line 4: backends: this entry is empty",
		"backends:\n  - a=localhost":         "line 3: backends: want host:port",
		"backends:\n  - redis://h:99999":     "line 3: backends: bad redis:// URL",
		"backends: [{name: a}]":              "line 2: backends: a backend needs an address",
		"backends: [{addr: h:1, weight: 0}]": "line 2: backends: a backend's weight",
		"users: [{name: a, role: admin}]":    "line 2: users.role: want one of read-only,",
		"password: #secret":                  "line 2: password: is empty",
		"admin: x\n---\nadmin: y":            "line 3: a second document",
		"admin: x\nlisten: 'open":            "line 3: ",
	} {
		wantError(t, text, check(t, "# comment\n"+text), "config.yml: "+want)
	}
}

func TestErrorsHoldNoSecret(t *testing.T) {
	for _, text := range []string{
		"password: *hunter2",
		"password: !hunter2",
		"password: &hunter2",
		"password: [hunter2]",
		"password: @hunter2",
		"password: a: hunter2",
		`password: "hunter2`,
		"password hunter2",
		"password:hunter2",
		"pasword: hunter2",
		"backend: hunter2",
		"backend: {password:hunter2}",
		"backend: {password: a,hunter2}",
		"backend: {db: hunter2}",
		"users: [hunter2]",
		"users: [{name: a, role: hunter2}]",
		"backends: [\"u:hunter2@h:1\"]",
		"backends: [\"u:hunter2=x@h:1\"]",
		"backends: [\"h:1,password=hunter2\"]",
		"backends: [\"redis://:hunter2\"]",
		"backends: [\"redis://:hunter2/x@h\"]",
		"backends: [\"redis://:hunter2?x@h\"]",
		"backends: [\"redis://h?password=hunter2\"]",
		"backends: [\"redis://:hunter2@h\", \"redis://:hunter2@h\"]",
		"backends: [\"a=redis://:hunter2@h\", \"b=redis://:hunter2@h\"]",
		onePool + "listen: redis://:hunter2@h:1",
		onePool + "password_file: hunter2",
		onePool + "password_env: hunter2",
		onePool + "password: hunter2\npassword_env: X",
		onePool + "tls: {cert: c, key: hunter2}",
		"p: {servers: [\"u:hunter2@h:1:1\"]}",
		"p: {redis_auth: [hunter2], servers: [\"h:1:1\"]}",
	} {
		if err := check(t, text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got error %v", text, err)
		}
	}
}

func TestParseBackend(t *testing.T) {
	for text, want := range map[string]Backend{
		"h:1":                                   {"h:1", "h:1", 1},
		"a = [::1]:1":                           {"a", "[::1]:1", 1},
		"/run/a=b.sock":                         {"/run/a=b.sock", "/run/a=b.sock", 1},
		"redis://u:p=w@h/2":                     {"h:6379", "redis://u:p=w@h/2", 1},
		"rediss://:pw@h:1":                      {"rediss://h:1", "rediss://:pw@h:1", 1},
		"a=redis://:pw@h":                       {"a", "redis://:pw@h", 1},
		"sentinel://h:1/m?sentinel_password=pw": {"sentinel://h:1/m", "sentinel://h:1/m?sentinel_password=pw", 1},
	} {
		if got, err := ParseBackend(text); got != want {
			t.Errorf("%q: got %v (%v), want %v", text, got, err, want)
		}
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	for page, value := range map[string]any{"configuration": Config{}, "twemproxy": twemPool{}} {
		text := readFile(t, "../../docs/"+page+".md")
		for _, key := range keysOf(reflect.TypeOf(value)) {
			if !strings.Contains(text, "`"+key+"`") && !strings.Contains(text, "."+key+"`") {
				t.Errorf("docs/%s.md lacks %s", page, key)
			}
		}
	}
}

func keysOf(t reflect.Type) (keys []string) {
	if t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t == reflect.TypeFor[twemServer]() {
		return nil
	}
	for _, field := range reflect.VisibleFields(t) {
		if key := field.Tag.Get("yaml"); key != "" {
			keys = append(append(keys, key), keysOf(field.Type)...)
		}
	}
	return keys
}
