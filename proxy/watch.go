package proxy

import (
	"bytes"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/resp"
)

func init() {
	handle(map[string]handler{
		"watch":   (*session).watchKeys,
		"unwatch": func(s *session, _ *request) []byte { s.unwatch(); return okReply },
	})
	// Its keys need only be brought. A link that finds the epoch over makes it start again.
	plan(map[string]planner{"watch": func(b *batch, r *request) {
		r.reply = nil
		b.group(r)
	}})
}

// watch is a session's watched keys. The backends do the watching, on private
// links that last no longer than their epoch, so a change aborts the transaction.
type watch struct {
	epoch    *control.Epoch
	protocol resp.Protocol
	links    map[int]*private // by shard
	keys     []dualwrite.Key  // one for each shard or slot
	hashes   map[string]bool  // the rules' hashes among them
	broken   bool
	spent    bool // EXEC has cleared the backends' watches
}

func (w *watch) holds(ep *control.Epoch, protocol resp.Protocol) bool {
	return !w.broken && w.epoch == ep && w.protocol == protocol
}

func (s *session) watchKeys(r *request) []byte {
	if s.tx != nil {
		return failure("ERR WATCH inside MULTI is not allowed")
	}
	b, requests := &s.work.batch, []request{{Command: r.Command, db: s.db}}
	b.session = s
	defer b.reset()
	r = &requests[0]
	if _, entered := b.prepare(requests); !entered {
		return r.reply
	}
	defer b.leave()
	if r.reply != nil {
		return r.reply
	}
	if s.watch == nil {
		s.watch = &watch{epoch: b.epoch, protocol: s.protocol, links: map[int]*private{}}
	}
	for _, g := range b.groups {
		if !s.watch.holds(b.epoch, s.protocol) {
			break // EXEC will abort
		}
		if refusal := s.watch.add(b, g, b.subset(r, g, r.Spec, r.Args[0], 1)); refusal != nil {
			return refusal
		}
	}
	return okReply
}

func (w *watch) add(b *batch, g group, c *dualwrite.Command) (refusal []byte) {
	s := b.session
	w.broken = true // until the backend has agreed
	p := w.links[g.shard]
	if p == nil {
		var err error
		if p, err = b.links.private(linkKind{which: g.shard, db: s.db, protocol: s.protocol}); control.Stale(err) {
			return nil
		} else if err != nil {
			return unavailable(b.epoch, g.shard, err)
		}
		w.links[g.shard] = p
	}
	l := b.newLane(g.shard)
	l.writer.DB = p.kind.db
	l.selectDB(s.db)
	l.writer.Watch(c)
	l.selectDB(p.kind.db)
	if p.ask(&l.call); l.call.Outcome != link.Answered {
		return nil
	}
	for i := range l.call.Count {
		if reply := l.call.Replies.At(i); resp.IsError(reply) {
			if _, again := b.redirect(reply); again {
				return nil
			}
			return bytes.Clone(reply)
		}
	}
	w.broken = false
	w.remember(b, g.unit, c.Keys)
	return nil
}

func (w *watch) remember(b *batch, unit int, keys []dualwrite.Key) {
	for _, k := range keys {
		if k.Hash() {
			if w.hashes == nil {
				w.hashes = map[string]bool{}
			}
			w.hashes[string(k.Name)] = true
		}
	}
	for _, k := range w.keys {
		if _, known := b.place(k.Home); known == unit {
			return
		}
	}
	w.keys = append(w.keys, dualwrite.Key{Name: bytes.Clone(keys[0].Name), Home: bytes.Clone(keys[0].Home)})
}

// watchFields serves a hash command during a watch. A field of a watched hash
// may be read from its legacy key, so that key is watched too.
func (s *session) watchFields(r *request) []byte {
	if s.watch.hashes[string(r.Args[1])] {
		c := dualwrite.Command{Request: r.Request, Spec: r.Spec, Keys: make([]dualwrite.Key, 1)}
		s.watch.epoch.Rules().Classify(&c.Keys[0], s.db, r.Args[1], new([]byte))
		if keys := dualwrite.Mirrored(&c); len(keys) > 0 {
			s.watchKeys(&request{Command: made(append(words("WATCH"), keys...)...)})
		}
	}
	return s.do(r)
}

// checkOthers ends the watches on every shard but one, and reports whether none had been touched.
func (w *watch) checkOthers(shard int) bool {
	for other, p := range w.links {
		if other == shard {
			continue
		}
		call := link.Call{Alone: true}
		call.Atomic = true
		call.Command("PING")
		p.ask(&call)
		p.release()
		if delete(w.links, other); call.Outcome != link.Answered {
			return false
		}
	}
	return true
}

func (s *session) unwatch() {
	w := s.watch
	if s.watch = nil; w == nil {
		return
	}
	for _, p := range w.links {
		if !w.spent {
			var call link.Call
			call.Command("UNWATCH")
			if p.ask(&call); call.Outcome != link.Answered || resp.IsError(call.Replies.At(0)) {
				p.Close()
			}
		}
		p.release()
	}
}
