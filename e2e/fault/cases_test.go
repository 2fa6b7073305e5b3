package fault

import (
	"strings"
	"testing"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/redistest"
	"github.com/hashfold/hashfold/internal/reshard"
)

// While keys move, DEL asks for a hash's fields first. That can fail like any other command.
func TestDeletingAHashDuringAMoveNamesTheShardThatIsDown(t *testing.T) {
	w := newWorld(t, 1, redistest.Default)
	w.load()
	a, spare := w.newAdmin(0), w.shards[serverCount-1]
	a.migrate(dualwrite.Rule{Template: usersRule}, cutOver)
	insist[reshard.Response](a, "shard.add", reshard.Request{Name: spare.name, Addr: spare.relay.Addr, Rate: 1})
	conn := redistest.Dial(t, w.proxies[0].addr)
	conn.Expect(integer(1), "DEL", "user:0")
	for _, s := range w.shards {
		s.relay.Cut()
	}
	if reply := conn.Do("DEL", "user:0"); !strings.HasPrefix(reply, "-ERR shard ") || !excused(reply) {
		t.Errorf("DEL got %q", reply)
	}
}
