package proxy

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/resp"
)

// feed is a subscriber's connection to one shard. Each command sent on it has
// one answer, so a PING's shows that the shard has acted on all that came before it.
type feed struct {
	link   *link.Link
	member control.Shard

	// Guarded by the subscriber's mu.
	shard int
	has   [topicKinds]topics
	asked time.Time // since when an answer has been due

	pings    atomic.Int32           // unanswered
	refusal  atomic.Pointer[[]byte] // the shard's latest error
	stirred  chan struct{}          // a PING has been answered, or the link has failed
	messages resp.Buffer            // owned by the link's reader

	mu     sync.Mutex // guards the rest
	owed   []order    // unanswered, oldest first
	balked []order    // refused while a script held the shard
}

// order is a command on one topic, or a PING.
type order struct {
	topicCommand
	topic string
	ping  bool
}

func (f *feed) send(orders ...order) {
	var out resp.Pipeline
	for _, o := range orders {
		if o.ping {
			out.Command("PING")
		} else {
			out.Command(o.name(), []byte(o.topic))
		}
	}
	f.mu.Lock()
	f.owed = append(f.owed, orders...)
	f.mu.Unlock()
	f.link.Send(&out.Buffer)
}

// answered returns the order that a reply is for. word and rest are the reply's elements.
func (f *feed) answered(word, rest []byte) (o order, ok bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.owed) == 0 {
		return o, false
	}
	o = f.owed[0]
	// A cluster also says this unasked.
	if resp.Is(resp.Text(word), "sunsubscribe") {
		if topic, _ := resp.Cut(rest); o != (order{topicCommand: topicCommand{shardChannels, false}, topic: string(resp.Text(topic))}) {
			return o, false
		}
	}
	if f.owed = f.owed[1:]; len(f.owed) == 0 {
		f.owed = nil
	}
	return o, true
}

// balk notes an order that was refused for now, and reports whether it is the only one.
func (f *feed) balk(o order) (first bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.balked = append(f.balked, o)
	return len(f.balked) == 1
}

// amend takes the orders that were refused for now back out of has.
func (f *feed) amend() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, o := range slices.Backward(f.balked) {
		f.has[o.kind].set(o.topic, !o.adds)
	}
	f.balked = nil
}

func (f *feed) ping() {
	if f.pings.Add(1) == 1 {
		f.asked = time.Now()
	}
	f.send(order{ping: true})
}

func (f *feed) caughtUp() bool { return f.pings.Load() == 0 }

func (f *feed) stir() {
	select {
	case f.stirred <- struct{}{}:
	default:
	}
}

// await returns when the feed has caught up, has failed or is overdue, or is hopeless.
func (f *feed) await(ctx context.Context, timeout time.Duration, hopeless func() bool) {
	const lookEvery = 50 * time.Millisecond
	for !f.caughtUp() && !f.link.Failed() && time.Since(f.asked) < timeout && ctx.Err() == nil {
		select {
		case <-f.stirred:
		case <-time.After(lookEvery):
			if hopeless() {
				return
			}
		}
	}
}
