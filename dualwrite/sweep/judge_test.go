package sweep

import (
	"testing"
	"time"
)

func TestJudge(t *testing.T) {
	now := time.Unix(1_700_000_000, 0)
	for _, c := range []struct {
		field, value string
		want         verdict
	}{
		{"exp", `{"exp":1699999999}`, expired},
		{"exp", `{"exp":1700000001}`, live},
		{"exp", `{"exp":1700000000}`, live},
		{"exp", `{"exp":1699999999.5}`, expired},
		{"exp", `{"exp":1699999999999}`, expired},
		{"exp", `{"exp":1700000000001}`, live},
		{"exp", `{"exp":"1699999999"}`, expired},
		{"exp", `{"exp":"2023-11-14T22:13:19Z"}`, expired},
		{"exp", `{"exp":"2023-11-14T22:13:19.5-01:00"}`, live},
		{"a.exp", `{"a":{"exp":1699999999}}`, expired},
		{"a.exp", `{"a.exp":1700000001,"a":{"exp":1699999999}}`, live},
		{"exp", `{"exp":0}`, unjudged},
		{"exp", `{"exp":-1}`, unjudged},
		{"exp", `{"exp":3600}`, unjudged},
		{"exp", `{"exp":1699999999000000}`, unjudged},
		{"exp", `{"exp":"0001-01-01T00:00:00Z"}`, unjudged},
		{"exp", `{"exp":"NaN"}`, unjudged},
		{"exp", `{"exp":null}`, unjudged},
		{"exp", `{"EXP":1699999999}`, unjudged},
		{"exp", `{"exp":1699999999`, unjudged},
		{"exp", `[1699999999]`, unjudged},
		{"exp", "\xff\x00", unjudged},
	} {
		if got := judge(c.value, c.field, now); got != c.want {
			t.Errorf("judge(%q, %q) = %v, want %v", c.value, c.field, got, c.want)
		}
	}
}
