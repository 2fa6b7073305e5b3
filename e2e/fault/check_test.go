package fault

import (
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/redistest"
)

// The check must reject each way of breaking a promise, and accept what the promises allow.
func TestCheck(t *testing.T) {
	op := func(start, end time.Duration, e effect, reply string) *operation {
		return &operation{span: span{start, end}, effect: e, reply: reply}
	}
	wrote := func(at time.Duration, text string) *operation { return op(at, at+1, set(value{text: text}), ok) }
	saw := func(at time.Duration, text string) *operation { return op(at, at+1, get, redistest.Bulk(text)) }
	missed := func(at time.Duration) *operation { return op(at, at+1, get, null) }
	inTurn := func(turn int, op *operation) *operation {
		op.turn = turn
		return op
	}
	evicting := []span{{20, 25}}

	for name, c := range map[string]struct {
		history   []*operation
		evictions []span
		legal     bool
	}{
		"a write is lost":           {history: []*operation{wrote(0, "1"), wrote(10, "2"), saw(30, "1")}},
		"a key is lost":             {history: []*operation{wrote(0, "1"), missed(30)}},
		"a key comes back":          {history: []*operation{wrote(0, "1"), op(10, 11, del, integer(1)), saw(30, "1")}},
		"an expiry is lost":         {history: []*operation{op(0, 1, set(value{"1", true}), ok), op(10, 11, ttl, integer(-1))}},
		"a pipeline is reordered":   {history: []*operation{inTurn(1, wrote(0, "1")), inTurn(2, missed(0))}},
		"two clients overlap":       {history: []*operation{wrote(0, "1"), missed(0)}, legal: true},
		"a watch misses a write":    {history: []*operation{wrote(0, "1"), op(10, 11, setIfStill(null, "2"), ok)}},
		"an unknown runs late":      {history: []*operation{op(0, never, add(1), ""), missed(10), saw(30, "1")}, legal: true},
		"an unknown never runs":     {history: []*operation{op(0, never, add(1), ""), missed(10)}, legal: true},
		"an unknown runs twice":     {history: []*operation{op(0, never, add(1), ""), saw(10, "2")}},
		"a key is evicted":          {history: []*operation{wrote(0, "1"), missed(30)}, evictions: evicting, legal: true},
		"an old value outlasts it":  {history: []*operation{wrote(0, "1"), wrote(10, "2"), saw(30, "1")}, evictions: evicting},
		"an evicted key comes back": {history: []*operation{wrote(0, "1"), missed(22), saw(30, "1")}, evictions: evicting},
		"a key vanishes after it":   {history: []*operation{wrote(0, "1"), saw(30, "1"), missed(40)}, evictions: evicting},
	} {
		if err := check(c.history, c.evictions); (err == nil) != c.legal {
			t.Errorf("%s: legal is %v, but check says %v", name, c.legal, err)
		}
	}
}
