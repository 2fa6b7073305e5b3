package keyspace

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
)

func randomText(random *rand.Rand, alphabet string, most int) string {
	text := make([]byte, random.IntN(most+1))
	for i := range text {
		text[i] = alphabet[random.IntN(len(alphabet))]
	}
	return string(text)
}

func TestMatchEqualsKeys(t *testing.T) {
	alphabet := "aabbc[]^-\\*?\x00"
	if runtime.GOARCH == "amd64" { // Elsewhere Redis may order these bytes differently.
		alphabet += "\xc3\xff"
	}
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		c := redistest.Start(t, redistest.WithVersion(v)).Client()
		random := rand.New(rand.NewPCG(5, 6))
		names := map[string]any{"": 1}
		for range 600 {
			names[randomText(random, alphabet, 4)] = 1
		}
		if err := c.MSet(t.Context(), names).Err(); err != nil {
			t.Fatal(err)
		}
		for i := range 4000 {
			glob := randomText(random, alphabet+"**[[]--", 7)
			if i%4 == 0 { // Ranges are rare by chance.
				glob = "[" + randomText(random, alphabet, 2) + "-" + randomText(random, alphabet, 2) + "]" + randomText(random, "*?a", 2)
			}
			listed, err := c.Keys(t.Context(), glob).Result()
			if err != nil {
				t.Fatal(err)
			}
			for name := range names {
				if got := Match(glob, name); got != slices.Contains(listed, name) {
					t.Fatalf("Match(%q, %q) = %t, unlike KEYS", glob, name, got)
				}
			}
		}
	})
}

// A matcher that backtracks over every star would never finish.
func TestManyStars(t *testing.T) {
	glob, name := strings.Repeat("a*", 100)+"b", strings.Repeat("a", 10000)
	if Match(glob, name) || !Match(glob, name+"b") {
		t.Error("wrong answer")
	}
}

func TestEscapeMatchesOnlyItsText(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for range 20000 {
		a, b := randomText(random, `a[]^-\*?`, 3), randomText(random, `a[]^-\*?`, 3)
		if !Match(Escape(a), a) || Match(Escape(a), b) != (a == b) {
			t.Fatalf("Escape(%q) = %q, which misjudges %q or %q", a, Escape(a), a, b)
		}
	}
}
