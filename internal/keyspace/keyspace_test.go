package keyspace

import (
	"strings"
	"testing"
)

func TestReserved(t *testing.T) {
	for _, key := range Lasting {
		if !Reserved(key) || !Reserved([]byte(key)) {
			t.Errorf("%q is not reserved", key)
		}
	}
	for _, key := range []string{"", "_", "__hashfold_", "__HASHFOLD__:x", "a__hashfold__"} {
		if Reserved(key) {
			t.Errorf("%q is reserved", key)
		}
	}
}

func TestText(t *testing.T) {
	for key, want := range map[string]string{
		"user:1:naïve":           "user:1:naïve",
		"":                       `""`,
		"a b":                    `"a b"`,
		`"a"`:                    `"\"a\""`,
		"a\r\n+OK":               `"a\r\n+OK"`,
		"\x1b[2J":                `"\x1b[2J"`,
		"\xff":                   `"\xff"`,
		"a\u202eb":               `"a\u202eb"`,
		strings.Repeat("k", 200): strings.Repeat("k", 200),
		strings.Repeat("k", 201): `"` + strings.Repeat("k", 200) + `"...`,
	} {
		if got := Text([]byte(key)); got != want {
			t.Errorf("Text(%q) = %s, want %s", key, got, want)
		}
	}
}
