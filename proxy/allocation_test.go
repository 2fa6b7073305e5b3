package proxy_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/hashfold/hashfold/internal/app"
	"github.com/hashfold/hashfold/internal/config"
	"github.com/hashfold/hashfold/internal/redistest"
)

// start runs a proxy in this process, over three shards.
func start(t testing.TB, change func(*config.Config)) *app.App {
	c := config.Default()
	c.Listen = redistest.FreeAddr(t)
	for _, s := range redistest.StartN(t, 3) {
		c.Backends = append(c.Backends, config.Backend{Name: s.Addr, Addr: s.Addr})
	}
	change(&c)
	a, err := app.Start(context.Background(), c, slog.New(slog.DiscardHandler), "test")
	if err != nil {
		t.Fatal(err)
	}
	return a
}

var modes = map[string]func(*config.Config){
	"plain":      func(*config.Config) {},
	"dual-write": func(c *config.Config) { c.Migrate = "user:<id>:<field>" },
	"folded":     func(c *config.Config) { c.Migrate, c.NoDualWrite = "user:<id>:<field>", true },
}

// roundTrip returns a function that sends SET and GET for so many keys, and reads the replies.
func roundTrip(t testing.TB, addr string, keys int) func() {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	var request []byte
	for i := range keys {
		key := "user:" + strconv.Itoa(i) + ":name"
		request = append(request, redistest.Encode("SET", key, "v")+redistest.Encode("GET", key)...)
	}
	want := strings.Repeat("+OK\r\n$1\r\nv\r\n", keys)
	got := make([]byte, len(want))
	return func() {
		if _, err := conn.Write(request); err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
			t.Fatalf("%q, %v", got, err)
		}
	}
}

func TestGetAndSetAllocateNothing(t *testing.T) {
	for name, mode := range modes {
		t.Run(name, func(t *testing.T) {
			a := start(t, mode)
			defer a.Stop()
			run := roundTrip(t, a.Addr(), 8)
			for range 2000 {
				run() // fills the buffers and the table of hot keys
			}
			// The average is rounded down, which forgives the proxy's background work.
			if n := testing.AllocsPerRun(2000, run); n > allowedAllocations {
				t.Errorf("%v allocations for a pipeline of 16", n)
			}
		})
	}
}

func TestStopLeavesNoGoroutine(t *testing.T) {
	before := goleak.IgnoreCurrent()
	t.Run("busy", func(t *testing.T) {
		a := start(t, modes["dual-write"])
		roundTrip(t, a.Addr(), 8)()
		redistest.Dial(t, a.Addr()).Do("SUBSCRIBE", "news")
		redistest.Dial(t, a.Addr()).Send("BLPOP", "queue", "0")
		watcher := redistest.Dial(t, a.Addr())
		watcher.Do("WATCH", "user:1:name")
		watcher.Close()
		a.Stop()
	})
	goleak.VerifyNone(t, before)
}
