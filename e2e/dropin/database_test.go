package dropin

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
)

func configured(t *testing.T, yaml string, shards ...*redistest.Server) *redistest.Proxy {
	path := filepath.Join(t.TempDir(), "hashfold.yml")
	if err := os.WriteFile(path, []byte(yaml), 0o600); err != nil {
		t.Fatal(err)
	}
	return redistest.StartProxy(t, append(redistest.BackendArgs(shards...), "--config", path)...)
}

func TestPoolKeepsToItsOneDatabase(t *testing.T) {
	t.Parallel()
	shard, plain := redistest.Start(t), redistest.Start(t, redistest.WithArgs("--databases", "1"))
	w := twin{dial(t, configured(t, "backend: {db: 3}", shard).Addr), dial(t, plain.Addr)}
	neighbour := dial(t, shard.Addr)
	neighbour.is(ok, "SET theirs 1")
	w.same("MSET a 1 b 2 c 3; MOVE a 0; MOVE b 5; MOVE b 3; COPY c d DB 0; COPY c e DB 5; COPY c f DB 0 REPLACE DB 0; MULTI; MOVE a 0; EXEC; MGET a b c d e f")
	for _, call := range []string{"'select',0", "'move',KEYS[1],0", "'copy',KEYS[1],'x','db',0", "'flushall'", "'swapdb',0,3"} {
		w.fails("EVAL redis.call("+call+") 1 c", "does not let a script call")
	}
	neighbour.is(array("theirs"), "KEYS *")
}
