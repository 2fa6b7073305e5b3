package redistest

import (
	"testing"
	"time"
)

func TestServerSurvivesFaults(t *testing.T) {
	EachVersion(t, func(t *testing.T, v Version) {
		s := Start(t, WithVersion(v), WithPassword("secret"))
		c := Dial(t, s.Addr)
		c.Expect("+OK\r\n", "AUTH", "secret")
		c.Expect("+OK\r\n", "SET", "saved", "1")
		c.Expect("+OK\r\n", "SAVE")

		s.Freeze()
		c.Send("SET", "unsaved", "1")
		if !c.Silent(30 * time.Millisecond) {
			t.Fatal("a frozen server answered")
		}
		s.Thaw()
		if got := c.Read(); got != "+OK\r\n" {
			t.Fatalf("after a thaw: %q", got)
		}

		s.Restart()
		if !c.Closed() {
			t.Error("a connection outlived its server")
		}
		keys, err := s.Client().Keys(t.Context(), "*").Result()
		if err != nil || len(keys) != 1 || keys[0] != "saved" {
			t.Errorf("keys after a restart: %q, %v", keys, err)
		}
	})
}
