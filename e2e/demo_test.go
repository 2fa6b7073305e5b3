package e2e

import (
	"encoding/json"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/demo"
	"github.com/hashfold/hashfold/internal/redistest"
)

func TestDemoFoldsStaysUpAndCleansUp(t *testing.T) {
	redistest.Binary(t)
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	p := serveProcess(t, "}\n", "demo", "--json", "--users", "10000", "--listen", "127.0.0.1:0")
	var r demo.Result
	if err := json.Unmarshal([]byte(p.Log()), &r); err != nil {
		t.Fatalf("%v\n%s", err, p.Log())
	}
	if r.Keys != 50_000 || r.Checked == 0 || r.MemoryAfter >= r.MemoryBefore || len(r.Shards) != 3 {
		t.Errorf("result: %+v", r)
	}
	var hashes int
	for _, shard := range r.Shards {
		keys := redistest.NewClient(t, shard).Keys(t.Context(), "user:*").Val()
		hashes += len(keys)
	}
	if hashes != 10_000 {
		t.Errorf("the shards hold %d keys for 10000 users", hashes)
	}
	c := redistest.Dial(t, r.Proxy)
	c.Expect(redistest.Bulk("u77"), "GET", "user:77:name")
	c.Expect(redistest.Bulk("u77"), "HGET", "user:77", "name")
	adminAwait(t, "http://"+r.Admin+"/status.json", `"phase":"finished"`, "page:home")
	if entries, _ := os.ReadDir(scratch); len(entries) == 0 {
		t.Error("the shards' folders are not where this test looks")
	}

	if err := p.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if err := p.Wait(); err != nil {
		t.Errorf("exit: %v\n%s", err, p.Log())
	}
	for _, addr := range r.Shards {
		if conn, err := net.Dial("tcp", addr); err == nil {
			conn.Close()
			t.Errorf("a shard still listens on %s", addr)
		}
	}
	if entries, _ := os.ReadDir(scratch); len(entries) > 0 {
		t.Errorf("left behind: %v", entries)
	}
}

func TestDemoTellsItsStory(t *testing.T) {
	p := serveProcess(t, "Ctrl-C", "demo", "--users", "2000", "--listen", "127.0.0.1:0")
	serveExpect(t, p.Log(), "user:1:name    string  u1", "user:1         hash    name=u1", "-> Ada", "-> Turin", "memory went from")
	if strings.Contains(p.Log(), "level=") {
		t.Errorf("the proxy complained:\n%s", p.Log())
	}
	if err := p.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	_ = p.Wait()
}

func TestDemoCleansUpWhenInterruptedEarly(t *testing.T) {
	redistest.Binary(t)
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	p := serveProcess(t, "migrate start", "demo", "--users", "20000", "--listen", "127.0.0.1:0")
	if err := p.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	err := p.Wait()
	if entries, _ := os.ReadDir(scratch); err != nil || len(entries) > 0 {
		t.Errorf("exit: %v, leaving %v\n%s", err, entries, p.Log())
	}
}
