package proxy

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/config"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/resp"
)

// script is a client's script. It is safe for concurrent use.
type script struct {
	*resp.Script
	examine sync.Once
	plain   bool
	lists   bool
	guarded atomic.Pointer[guardedScript] // the latest
}

type guardedScript struct {
	*resp.Script
	epoch *control.Epoch
	guard dualwrite.Guard
}

// strays reports whether the script needs a guard. fenced says that some keys,
// besides hashfold's own, are not for it to use.
func (sc *script) strays(fenced bool) bool {
	sc.examine.Do(func() { sc.plain, sc.lists = dualwrite.Declares(sc.Body), dualwrite.Lists(sc.Body) })
	return !sc.plain && (fenced || sc.lists)
}

func (sc *script) under(guard dualwrite.Guard, ep *control.Epoch) *resp.Script {
	g := sc.guarded.Load()
	if g == nil || g.epoch != ep || g.guard.DB != guard.DB || g.guard.Reach != guard.Reach ||
		g.guard.Confined != guard.Confined || g.guard.Parted != guard.Parted || g.guard.Sandbox != guard.Sandbox {
		g = &guardedScript{resp.NewScript(guard.Wrap(sc.Body)), ep, guard}
		sc.guarded.Store(g)
	}
	return g.Script
}

func (b *batch) untrusted() bool { return b.session.role != config.Operator }

// sharded reports whether a script could miss a key unnoticed. A cluster's nodes notice by themselves.
func (b *batch) sharded() bool { return b.epoch.NumShards() > 1 && !b.epoch.Cluster() }

// confined reports whether the pool has only one of its servers' databases.
func (b *batch) confined() bool { return b.session.server.pool.DB() != 0 }

// guards reports whether a script could reach keys that it must not.
func (b *batch) guards() bool { return b.rules != nil || b.untrusted() || b.sharded() || b.confined() }

// guard returns the guard for r's script, or false if r has been refused.
// builds says that the script seems to make up names.
func (b *batch) guard(r *request, builds bool) (g dualwrite.Guard, ok bool) {
	routing, rules, server := &b.epoch.Record().Routing, b.epoch.PlacingRules(), b.session.server
	g = dualwrite.Guard{
		Rules: rules, DB: r.db, Reach: dualwrite.ReachAll, Pins: routing.Pins, Tag: routing.Delimiters(),
		Confined: b.confined(), Sandbox: b.untrusted() || rules != nil,
	}
	if b.sharded() {
		g.Reach, g.Parted = dualwrite.ReachKin, slices.ContainsFunc(r.Keys, g.Parts)
	}
	for i := 0; i < len(r.Keys) && b.epoch.Moving(); i++ {
		whole, err := server.options.BringKin(server.ctx, b.epoch, r.db, r.Keys[i].Name, builds)
		if b.stale = b.stale || control.Stale(err); err != nil {
			b.refuse(r, "ERR cannot bring the script's keys to their new shard: "+err.Error())
			return g, false
		}
		if !whole {
			g.Reach = dualwrite.ReachDeclared
		}
		// Its namesakes in other databases move too, and have not been brought.
		g.Confined = g.Confined || b.epoch.Source(r.db, r.Keys[i].Name, nil) != b.epoch.Place(r.Keys[i].Home)
	}
	return g, true
}
