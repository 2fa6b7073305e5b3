package control

import (
	"fmt"
	"reflect"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/router"
)

// placement is a compiled Layout.
type placement struct {
	spec   router.Spec
	router *router.Router
	rules  *dualwrite.Rules
	shards []int // for each of the router's shards, its position in Record.Shards
}

func (pl *placement) place(home []byte) int { return pl.shards[pl.router.Locate(home)] }

// placements are a record's layouts, compiled. from is nil unless keys move.
type placements struct{ to, from *placement }

// compile checks r and compiles its layouts. It takes routers from known where
// they fit, because building a ring would lengthen the pause of a change.
func compile(r *Record, known placements) (compiled placements, err error) {
	for i, s := range r.Shards {
		if addr, err := endpoint.Parse(s.Addr); err != nil || addr.String() != s.Addr {
			return compiled, fmt.Errorf("shard %q needs an address in standard form, without credentials", s.Name)
		}
		if r.Index(s.Name) != i {
			return compiled, fmt.Errorf("two shards are named %q", s.Name)
		}
		if other, _ := r.at(s.Addr); other != s {
			return compiled, fmt.Errorf("shards %q and %q both have the address %s: list each server once", other.Name, s.Name, s.Addr)
		}
	}
	if compiled.to, err = compileLayout(r, r.Layout, known); err == nil && r.From != nil {
		compiled.from, err = compileLayout(r, *r.From, known)
	}
	return compiled, err
}

func compileLayout(r *Record, l Layout, known placements) (pl *placement, err error) {
	pl = &placement{spec: l.Routing}
	for _, other := range []*placement{known.to, known.from} {
		if other != nil && reflect.DeepEqual(other.spec, l.Routing) {
			pl.router = other.router
		}
	}
	if pl.router == nil {
		if pl.router, err = router.New(l.Routing); err != nil {
			return nil, err
		}
	}
	if len(l.Rules) > 0 {
		if pl.rules, err = dualwrite.Compile(l.Rules); err != nil {
			return nil, err
		}
	}
	for _, s := range l.Routing.Shards {
		i := r.Index(s.Name)
		if i < 0 {
			return nil, fmt.Errorf("keys are routed to shard %q, which has no address", s.Name)
		}
		pl.shards = append(pl.shards, i)
	}
	return pl, nil
}
