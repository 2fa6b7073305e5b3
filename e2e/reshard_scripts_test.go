package e2e

import (
	"strconv"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/redistest"
)

// stalledAdd starts a move that takes the tag {a} to a new shard, and leaves it to the clients.
func (f *reshardFleet) stalledAdd() string {
	f.t.Helper()
	f.fill(3000)
	return f.detach(f.a, "shard", "add", "new="+f.spares[0].Addr, "--rate", "1")
}

func TestReshardBringsTheKeyThatIsATag(t *testing.T) {
	f := startReshardFleet(t, 1)
	c := redistest.Dial(t, f.b.Addr)
	c.Expect("+OK\r\n", "SET", "a", "41")
	f.stalledAdd()
	c.Expect(":42\r\n", "EVAL", "return redis.call('INCR', '' .. ARGV[1])", "1", "{a}:lock", "a")
}

func TestReshardKeepsScriptsInTheirDatabase(t *testing.T) {
	f := startReshardFleet(t, 1)
	c := redistest.Dial(t, f.b.Addr)
	c.Expect("+OK\r\n", "SET", "{a}n", "41")
	c.Expect(":1\r\n", "MOVE", "{a}n", "1")
	id := f.stalledAdd()
	incr := func(key string) string {
		return c.Do("EVAL", "redis.call('SELECT', 1) return redis.call('INCR', KEYS[1] .. 'n')", "1", key)
	}
	if reply := incr("{b}"); reply != ":1\r\n" {
		t.Errorf("a script whose keys stay got %q", reply)
	}
	if reply := incr("{a}"); !strings.Contains(reply, "does not let a script call select") {
		t.Errorf("a script whose keys move got %q", reply)
	}
	f.complete(id)
	if reply := incr("{a}"); reply != ":42\r\n" {
		t.Errorf("after the move it got %q", reply)
	}
}

func TestReshardKeepsLoadedScripts(t *testing.T) {
	f := startReshardFleet(t, 1)
	sha := f.a.Client().ScriptLoad(t.Context(), "return redis.call('INCR', KEYS[1])").Val()
	f.a.MustRun("shard", "add", "new="+f.spares[0].Addr)
	f.a.MustRun("shard", "remove", "s0", "--yes")
	redistest.Dial(t, f.b.Addr).Expect(":1\r\n", "EVALSHA", sha, "1", "n")
}

func TestScriptsWaitForALeavingRulesKeys(t *testing.T) {
	f := startReshardFleet(t, 2, "--pin", "{b}")
	// The keys' own names put them on s0, and their hashes' names on s1.
	c, exists := redistest.Dial(t, f.b.Addr), []string{"EXISTS"}
	for i := range 100 {
		exists = append(exists, "{b}user:"+strconv.Itoa(i)+":n")
		c.Expect("+OK\r\n", "SET", exists[i+1], "41")
	}
	f.a.MustRun("migrate", "start", "{b}user:<id>:<field>", "--hash", "{a}user:<id>", "--rate", "1", "--detach")
	id := strconv.Itoa(f.await(f.a, "the job", func(job.Status) bool { return true }).ID)
	f.a.MustRun("job", "pause", id)
	c.Expect(":100\r\n", exists...)
	f.a.MustRun("job", "cancel", id, "--detach")
	incr := []string{"EVAL", "return redis.call('INCR', KEYS[1] .. ARGV[1])", "1", "{b}", "user:1:n"}
	if reply := c.Do(incr...); !strings.Contains(reply, "pass legacy keys in KEYS") {
		t.Errorf("got %q", reply)
	}
	c.Expect(":1\r\n", append(incr[:4:4], "other")...)
	f.a.MustRun("job", "resume", id, "--rate", "0")
	f.refuses("was cancelled", "job", "wait", id)
	c.Expect(":42\r\n", incr...)
}
