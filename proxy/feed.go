package proxy

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/resp"
)

// feed is a subscriber's connection to one shard. A PING's answer shows that
// the shard has acted on all that came before it.
type feed struct {
	link   *link.Link
	member control.Shard
	target string

	// Guarded by the subscriber's mu.
	shard int
	has   [topicKinds]topics
	asked time.Time // since when an answer has been due

	pings    atomic.Int32           // unanswered
	refusal  atomic.Pointer[[]byte] // the shard's latest error
	stirred  chan struct{}          // a PING has been answered, or the link has failed
	messages resp.Buffer            // owned by the link's reader
}

func (f *feed) ping() {
	if f.pings.Add(1) == 1 {
		f.asked = time.Now()
	}
	f.link.Send(&resp.Buffer{Data: []byte("*1\r\n$4\r\nPING\r\n")})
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
