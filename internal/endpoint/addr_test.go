package endpoint

import (
	"fmt"
	"strings"
	"testing"
)

func parse(t *testing.T, text string) Addr {
	t.Helper()
	a, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func TestParse(t *testing.T) {
	for _, c := range []struct {
		text, want string
		db         int
		login      Credentials
	}{
		{text: "cache:07000", want: "cache:7000"},
		{text: "[::1]:7000", want: "[::1]:7000"},
		{text: "/run/redis@1.sock", want: "/run/redis@1.sock"},
		{text: "redis://cache", want: "cache:6379"},
		{text: "redis://[::1]/3", want: "[::1]:6379", db: 3},
		{text: "redis://sesame@cache:7000", want: "cache:7000", login: Credentials{"", "sesame"}},
		{text: "REDISS://app:se@s%2Fame@cache:7000", want: "rediss://cache:7000", login: Credentials{"app", "se@s/ame"}},
		{text: "sentinel://:sesame@b,a:1/main/2?sentinel_password=x", want: "sentinel://a:1,b:26379/main", db: 2, login: Credentials{"", "sesame"}},
		{text: "sentinels://a/main", want: "sentinels://a:26379/main"},
	} {
		a := parse(t, c.text)
		if a.String() != c.want || a.DB != c.db || a.Credentials() != c.login {
			t.Errorf("%s: got %s, database %d, user %q", c.text, a, a.DB, a.Credentials().User)
		}
		if again := parse(t, c.want).String(); again != c.want {
			t.Errorf("%s reads back as %s", c.want, again)
		}
		if shown := fmt.Sprintf("%v %+v", a, a.Credentials()); strings.Contains(shown, "sesame") {
			t.Errorf("a password is shown: %s", shown)
		}
	}
}

func TestParseRefusesWithoutQuotingPasswords(t *testing.T) {
	for text, want := range map[string]string{
		"":                               "a host and a port",
		"cache":                          "a host and a port",
		":7000":                          "host is empty",
		"cache:0":                        "from 1 to 65535",
		"cache:65536":                    "from 1 to 65535",
		"cache:7000,password=sesame":     "want host:port",
		"sesame@cache:7000":              "must be a URL",
		"http://:sesame@cache":           "starts with redis://",
		"redis://:sesame@cache/one":      "database must be a number",
		"redis://app:sesame/x@cache":     "%2F",
		"redis://app:x?sesame@cache":     "%3F",
		"redis://app:sesame%zz@cache":    "bad % escape",
		"redis://cache?password=sesame":  "the only options",
		"sentinel://:sesame@cache:26379": "master's name",
	} {
		_, err := Parse(text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
