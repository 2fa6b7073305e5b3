package link_test

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/redistest"
	"github.com/hashfold/hashfold/internal/resp"
)

// Whether writes wait or not, and while the gatherer closes, none is forgotten.
func TestGatheredCallsAreAllSent(t *testing.T) {
	l := open(t, redistest.Start(t).Addr, link.Options{Timeout: 10 * time.Second})
	g, err := link.NewGatherer(1)
	if err != nil {
		t.Fatal(err)
	}
	const crowd, rounds = 60, 200
	noted := make([]int64, crowd)
	for round := range rounds {
		var sessions sync.WaitGroup
		if round == rounds-20 {
			sessions.Go(g.Close)
		}
		for id := range crowd {
			// Every tenth round follows a gap, so it finds no crowd.
			g.Note(&noted[id], time.Duration(1+round+round/10)*time.Millisecond)
			sessions.Go(func() {
				c := call(id%2 == 0, "INCR n"+strconv.Itoa(id))
				c.Waiter = link.NewWaiter()
				if c.Waiter.Expect(1); l.Submit(c) {
					g.Flush([]*link.Link{l})
				}
				if c.Waiter.Wait(); c.Outcome != link.Answered || resp.Int(c.Replies.At(0)) != int64(round+1) {
					t.Errorf("round %d, session %d: %q (%v)", round, id, c.Replies.Data, c.Err)
				}
			})
		}
		sessions.Wait()
	}
}
