package proxy

import (
	"bytes"
	"context"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/resp"
)

// resubscribeAfter is the wait before another try at a shard that is out of reach.
const resubscribeAfter = 200 * time.Millisecond

type topics map[string]bool

func (t topics) set(name string, on bool) {
	if on {
		t[name] = true
	} else {
		delete(t, name)
	}
}

func newTopics() [topicKinds]topics { return [topicKinds]topics{{}, {}, {}} }

// subscriber keeps a client's subscriptions on the shards. The session changes
// them, a goroutine follows the shards, and the feeds' readers write messages.
type subscriber struct {
	session *session
	ctx     context.Context
	stop    context.CancelFunc
	lost    chan struct{} // a feed has failed

	mu     sync.Mutex // guards the next four, and is held while waiting for shards
	wanted [topicKinds]topics
	feeds  map[control.Shard]*feed
	links  *links
	home   int // in a cluster, where all but shard channels are

	writing   sync.Mutex // held to write to the client, and guards the rest
	confirmed [topicKinds]topics
	// A shard may send a message before the client is told that it has subscribed.
	joining [topicKinds]topics
	early   []byte
}

func newSubscriber(s *session) *subscriber {
	sub := &subscriber{session: s, lost: make(chan struct{}, 1), wanted: newTopics(), confirmed: newTopics(), feeds: map[control.Shard]*feed{}}
	sub.ctx, sub.stop = context.WithCancel(s.server.ctx)
	s.server.stats.Subscribers.Add(1)
	return sub
}

func (sub *subscriber) close() {
	sub.stop()
	sub.session.server.stats.Subscribers.Add(-1)
	sub.writing.Lock()
	sub.confirmed = newTopics()
	sub.writing.Unlock()
	sub.mu.Lock()
	defer sub.mu.Unlock()
	for _, f := range sub.feeds {
		f.link.Close()
	}
}

// change subscribes or unsubscribes on the shards, and waits for them.
func (sub *subscriber) change(c topicCommand, names []string) (refusal []byte) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if sub.links == nil && c.adds {
		sub.connect()
		go sub.follow()
	}
	if refusal = sub.apply(c, names); refusal != nil && c.adds {
		sub.apply(topicCommand{c.kind, false}, slices.DeleteFunc(names, func(name string) bool { return sub.confirmed[c.kind][name] }))
		return refusal
	}
	return nil
}

func (sub *subscriber) apply(c topicCommand, names []string) (refusal []byte) {
	for _, name := range names {
		sub.wanted[c.kind].set(name, c.adds)
	}
	for _, f := range sub.feeds {
		f.amend()
		f.refusal.Store(nil) // it was about something else
		sub.update(f, c.kind, names)
	}
	return sub.sync(slices.Collect(maps.Values(sub.feeds))...)
}

// update brings some of a feed's topics into line with what is wanted.
func (sub *subscriber) update(f *feed, kind topicKind, names []string) {
	var orders []order
	for _, name := range names {
		want := sub.wanted[kind][name]
		if ep := sub.links.epoch; ep.Cluster() && kind == shardChannels {
			want = want && ep.Place([]byte(name)) == f.shard
		} else if ep.Cluster() {
			want = want && sub.home == f.shard // a cluster gives every node every message
		}
		if want != f.has[kind][name] {
			f.has[kind].set(name, want)
			orders = append(orders, order{topicCommand: topicCommand{kind, want}, topic: name})
		}
	}
	f.send(orders...)
}

// sync waits until the feeds have acted on all that they were sent. One that answers is enough.
// Nothing is published to a shard that is down, so its feed is left to catch up.
func (sub *subscriber) sync(feeds ...*feed) (refusal []byte) {
	for _, f := range feeds {
		f.ping()
	}
	timeout, answered := sub.session.server.settings.Load().Limits.BackendTimeout, false
	for _, f := range feeds {
		f.await(sub.ctx, timeout, func() bool { return sub.hopeless(f) })
		switch {
		case f.caughtUp():
			if answered = true; f.refusal.Load() != nil {
				refusal = *f.refusal.Swap(nil)
			}
		case f.link.Failed() || time.Since(f.asked) >= timeout:
			f.link.Close()
			sub.nudge()
		}
	}
	if !answered {
		return failure("ERR no shard can be reached to subscribe")
	}
	return refusal
}

// hopeless reports whether a silent feed is not worth waiting for. One that is
// being replaced must end before its successor is published to.
func (sub *subscriber) hopeless(f *feed) bool {
	if sub.feeds[f.member] != f {
		return time.Since(f.asked) > settling/3
	}
	return !sub.links.epoch.Healthy(f.shard)
}

func (sub *subscriber) nudge() {
	select {
	case sub.lost <- struct{}{}:
	default:
	}
}

// follow keeps a feed on each shard, as they change, fail and return.
func (sub *subscriber) follow() {
	for sub.ctx.Err() == nil {
		sub.mu.Lock()
		ep, whole := sub.links.epoch, len(sub.feeds) == sub.links.epoch.NumShards()
		sub.mu.Unlock()
		var retry <-chan time.Time
		if !whole {
			retry = time.After(resubscribeAfter)
		}
		select {
		case <-sub.ctx.Done():
		case <-sub.lost:
		case <-retry:
		case <-ep.Done():
			if next, err := sub.session.server.pool.Enter(sub.ctx, 0); err == nil {
				next.Leave(0)
			} else {
				time.Sleep(resubscribeAfter)
			}
		}
		sub.mu.Lock()
		if sub.ctx.Err() == nil {
			sub.connect()
		}
		sub.mu.Unlock()
	}
}

// connect makes the feeds match the current epoch.
func (sub *subscriber) connect() {
	server := sub.session.server
	old, before := sub.feeds, sub.links
	sub.links, sub.feeds = server.linksOf(server.pool.Current()), map[control.Shard]*feed{}
	sub.home = sub.links.anyShard()
	ep := sub.links.epoch
	for i, shard := range ep.Record().Shards {
		f := old[shard]
		// After a failover, a Sentinel group's address stands for another server.
		doubtful := before != sub.links && strings.HasPrefix(shard.Addr, "sentinel")
		if f == nil || f.link.Failed() || doubtful {
			switch fresh := sub.open(i); {
			case fresh == nil:
			case f != nil && !f.link.Failed() && f.link.Target() == fresh.link.Target():
				fresh.link.Close()
			default:
				f = fresh
			}
		}
		if f != nil && !f.link.Failed() {
			if f.shard, sub.feeds[shard] = i, f; old[shard] == f {
				delete(old, shard)
			}
		}
	}
	// The old feeds end first: a replica gets its master's messages too.
	for _, f := range old {
		if !f.link.Failed() {
			sub.sync(f)
			f.link.Close()
		}
	}
	for _, f := range sub.feeds {
		f.amend()
		for kind := range topicKinds {
			sub.update(f, kind, slices.AppendSeq(slices.Collect(maps.Keys(sub.wanted[kind])), maps.Keys(f.has[kind])))
		}
	}
}

func (sub *subscriber) open(shard int) *feed {
	ep := sub.links.epoch
	if !ep.Healthy(shard) {
		return nil
	}
	f := &feed{member: ep.Shard(shard), has: newTopics(), stirred: make(chan struct{}, 1)}
	var err error
	f.link, err = link.Open(func(wrap func(net.Conn) net.Conn) (*endpoint.Conn, error) {
		return sub.session.server.pool.DialFree(sub.ctx, ep.Shard(shard), control.DialOptions{Wrap: wrap})
	}, link.Options{
		OnMessage: func(reply []byte) { sub.receive(f, reply) },
		OnIdle:    func() { sub.deliver(f) },
		OnFailure: func(error) { f.stir(); sub.nudge() },
	})
	if err != nil {
		return nil
	}
	return f
}

var messageKinds = map[string]topicKind{"message": channels, "pmessage": patterns, "smessage": shardChannels}

func (sub *subscriber) receive(f *feed, reply []byte) {
	word, rest := reply, []byte(nil)
	if reply[0] == '*' {
		word, rest = resp.Cut(resp.Inside(reply))
	}
	if kind, isMessage := messageKinds[string(resp.Text(word))]; isMessage {
		if topic, rest := resp.Cut(rest); !internal(kind, topic, rest) {
			sub.queue(f, kind, resp.Text(topic), reply)
		}
		return
	}
	switch o, asked := f.answered(word, rest); {
	case sub.slotChanged(f, word, rest), !asked:
	case o.ping: // an error will do
		sub.deliver(f)
		f.pings.Add(-1)
		f.stir()
	case resp.IsError(reply):
		refusal := bytes.Clone(reply)
		if f.refusal.Store(&refusal); resp.HasCode(reply, "BUSY") && f.balk(o) {
			time.AfterFunc(resubscribeAfter, sub.nudge)
		}
	}
}

func (sub *subscriber) queue(f *feed, kind topicKind, topic, message []byte) {
	lead := byte('*')
	if sub.session.snapshot().protocol == resp.V3 {
		lead = '>'
	}
	sub.writing.Lock()
	defer sub.writing.Unlock()
	switch confirmed := sub.confirmed[kind][string(topic)]; {
	case confirmed && sub.early == nil:
		f.messages.Data = append(append(f.messages.Data, lead), message[1:]...)
	case (confirmed || sub.joining[kind][string(topic)]) && sub.session.mayHold(int64(len(sub.early))):
		sub.early = append(append(append(sub.early, f.messages.Data...), lead), message[1:]...)
		f.messages.Reset()
	}
}

// expect has messages on these topics kept until the client has been answered.
func (sub *subscriber) expect(kind topicKind, names []string) {
	sub.writing.Lock()
	defer sub.writing.Unlock()
	sub.joining[kind] = topics{}
	for _, name := range names {
		sub.joining[kind].set(name, true)
	}
}

// internal reports whether a message is hashfold's own, or a notification about a reserved key.
func internal(kind topicKind, topic, rest []byte) bool {
	if kind == patterns {
		topic, rest = resp.Cut(rest)
	}
	channel := resp.Text(topic)
	if !bytes.HasPrefix(channel, []byte("__key")) {
		return keyspace.Reserved(channel)
	}
	_, key, _ := bytes.Cut(channel, []byte("__:"))
	return keyspace.Reserved(key) || keyspace.Reserved(resp.Text(rest))
}

func (sub *subscriber) deliver(f *feed) {
	if f.messages.Empty() {
		return
	}
	sub.writing.Lock()
	defer sub.writing.Unlock()
	if sub.ctx.Err() == nil {
		sub.session.write(&f.messages)
	}
	if f.messages.Reset(); cap(f.messages.Data) > inputSize {
		f.messages = resp.Buffer{}
	}
}
