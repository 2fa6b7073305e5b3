package proxy

import (
	"maps"
	"slices"

	"github.com/tidwall/redcon"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/resp"
)

// A subscriber listens on every shard and a message is published on one, so it
// arrives once, PUBLISH counts right, and shards can come and go.

type topicKind int

const (
	channels topicKind = iota
	patterns
	shardChannels
	topicKinds
)

type topicCommand struct {
	kind topicKind
	adds bool
}

var topicCommands = map[string]topicCommand{
	"subscribe": {channels, true}, "psubscribe": {patterns, true}, "ssubscribe": {shardChannels, true},
	"unsubscribe": {channels, false}, "punsubscribe": {patterns, false}, "sunsubscribe": {shardChannels, false},
}

func (c topicCommand) name() string {
	if c.adds {
		return [...]string{"", "p", "s"}[c.kind] + "subscribe"
	}
	return [...]string{"", "p", "s"}[c.kind] + "unsubscribe"
}

func init() {
	for name := range topicCommands {
		handle(map[string]handler{name: (*session).subscribe})
	}
	plan(map[string]planner{
		"publish": planPublish, "spublish": planPublish,
		"pubsub|channels": planChannels, "pubsub|shardchannels": planChannels, "pubsub|shardnumsub": planShardCounts,
	})
}

// listening reports whether the client is subscribed and may do little else.
func (s *session) listening() bool { return s.subscriber != nil && s.protocol == resp.V2 }

func whileListening(spec *command.Spec) bool {
	_, ok := topicCommands[spec.Name]
	return ok || spec == ping || spec == quit || spec == reset
}

func planPublish(b *batch, r *request) {
	switch {
	case keyspace.Reserved(r.Args[1]):
		b.refuse(r, "ERR channels that start with "+keyspace.Prefix+" are reserved")
	case r.Spec.Name == "spublish" && b.epoch.Cluster():
		r.Keys = []dualwrite.Key{{Name: r.Args[1], Home: r.Args[1]}}
		fallthrough
	default:
		b.whole(r)
	}
}

func planChannels(b *batch, r *request) {
	merge := func(_ *batch, _ *request, parts []part) []byte {
		if err := firstError(parts); err != nil {
			return err
		}
		var names [][]byte
		for _, p := range parts {
			names = visible(names, p.reply, "*")
		}
		return join(resp.AppendHeader(nil, '*', len(names)), names)
	}
	if r.merge = merge; b.epoch.Cluster() && r.Spec.Name == "pubsub|shardchannels" {
		b.everywhere(r, &r.Command, merge)
	} else {
		b.whole(r)
	}
}

// planShardCounts asks every master of a cluster, where each has its own shard channels.
func planShardCounts(b *batch, r *request) {
	if !b.epoch.Cluster() {
		b.whole(r)
		return
	}
	b.everywhere(r, &r.Command, func(_ *batch, _ *request, parts []part) []byte {
		if err := firstError(parts); err != nil {
			return err
		}
		pairs := slices.Collect(resp.Elements(parts[0].reply))
		for _, p := range parts[1:] {
			for i, element := range slices.Collect(resp.Elements(p.reply)) {
				if i%2 == 1 {
					pairs[i] = integer(resp.Int(pairs[i]) + resp.Int(element))
				}
			}
		}
		return join(resp.AppendHeader(nil, '*', len(pairs)), pairs)
	})
}

// subscribe serves the subscribe and unsubscribe commands. It confirms only
// when the backends have, so no later message is missed and no earlier one lost.
func (s *session) subscribe(r *request) []byte {
	c := topicCommands[r.Spec.Name]
	if s.subscriber == nil {
		s.subscriber = newSubscriber(s)
	}
	sub := s.subscriber
	defer func() {
		if s.subscriptions == [topicKinds]int{} {
			sub.close()
			s.subscriber = nil
		}
	}()
	var names []string
	for _, arg := range r.Args[1:] {
		names = append(names, string(arg))
	}
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(sub.confirmed[c.kind]))
	}
	if c.adds {
		sub.expect(c.kind, names)
	}
	refusal := sub.change(c, names)

	sub.writing.Lock()
	defer sub.writing.Unlock()
	out := &s.work.out
	defer func() {
		out.Add(sub.early)
		sub.joining[c.kind], sub.early = nil, nil
		s.write(out)
	}()
	// Confirmations are sent whatever CLIENT REPLY says, but use up its SKIP.
	if s.send(refusal); refusal != nil {
		return nil
	}
	confirm := func(name []byte) {
		count := len(sub.confirmed[shardChannels])
		if c.kind != shardChannels {
			count = len(sub.confirmed[channels]) + len(sub.confirmed[patterns])
		}
		out.Data = redcon.AppendInt(append(bulks(s.protocol.Push(out.Data, 3), c.name()), name...), int64(count))
	}
	for _, name := range names {
		sub.confirmed[c.kind].set(name, c.adds)
		confirm(bulks(nil, name))
	}
	if len(names) == 0 {
		confirm(s.protocol.Null(nil))
	}
	s.edit(func(p *profile) { p.subscriptions[c.kind] = len(sub.confirmed[c.kind]) })
	return nil
}
