package proxy

import (
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/resp"
)

// batch runs requests within one epoch. A request has a part on each shard that
// it needs, and a shard's parts travel together in its lane.
//
//	request  GET a      MGET b c      SET d 1
//	part     GET a   MGET b  MGET c   SET d 1
//	lane     └─ shard 0 ─┘   └── shard 1 ──┘
type batch struct {
	session *session
	attempt
	tx *commit // set for a transaction

	epoch *control.Epoch
	rules *dualwrite.Rules
	links *linkGroup
	// careful says that keys move or the backend is a cluster, which planning must mind.
	careful bool

	parts    []part
	lanes    []*lane // those beyond its length wait to be used again
	byShard  []*lane
	borrowed []*private // for bulky lanes, while they are sent
	waiter   *link.Waiter
	held     atomic.Int64 // memory granted to replies

	stale     bool             // the epoch ended while planning
	judged    bool             // the epoch's rules or routing refused a request
	needed    map[int][][]byte // by database, the keys to bring
	doomed    []dualwrite.Key  // hashes to be deleted, whose legacy keys must be brought too
	unsure    map[int]bool     // cluster slots with a command that may be told to try again
	libraries []redis.Library  // fetched for a guarded FCALL

	// Memory for planning and merging.
	positions []int
	keys      []dualwrite.Key
	args      [][]byte
	commands  []dualwrite.Command
	arena     []byte
	unflushed []*link.Link
	grouping
}

type part struct {
	lane    *lane
	command *dualwrite.Command
	op      dualwrite.Op
	reply   []byte
}

// A merger makes a request's reply from those of its parts.
type merger func(b *batch, r *request, parts []part) []byte

type lane struct {
	call   link.Call
	writer dualwrite.Writer
	link   *link.Link
	own    *private // the link, if it is borrowed
	err    error    // why there is no link
	shard  int
	homeDB int // the link's

	parts, failures int
}

// run answers a leading share of the requests, at least one, and returns how
// many. Their replies last until reset.
func (b *batch) run(requests []request) int {
	if !slices.ContainsFunc(requests, func(r request) bool { return !r.answered }) {
		return len(requests)
	}
	n, entered := b.prepare(requests)
	if entered {
		b.send(b.lanes)
		b.leave()
		b.collect(requests[:n])
	}
	return n
}

// prepare enters an epoch, plans a leading share of the requests and brings
// their keys. If it does not stay entered, it has answered them with an error.
func (b *batch) prepare(requests []request) (n int, entered bool) {
	s := b.session
	for {
		ep, err := s.server.pool.Enter(s.server.ctx, int(s.id))
		if err != nil {
			return fail(requests, err), false
		}
		b.epoch, b.rules, b.links, b.careful = ep, ep.Rules(), s.group(ep), ep.Moving() || ep.Cluster()
		if len(b.byShard) < ep.NumShards() {
			b.byShard = make([]*lane, ep.NumShards())
		}
		if n = b.plan(requests); !b.stale && (!b.judged || !b.fenced()) {
			if err = b.bring(); err == nil {
				return n, true
			}
		}
		b.leave()
		b.reset()
		switch {
		case err == nil || control.Stale(err):
			pause(ep)
		case n > 1 && b.tx == nil:
			requests = requests[:1] // the others' keys may be within reach
		default:
			return fail(requests[:n], err), false
		}
	}
}

// fenced asks a shard whether the epoch is over. A refusal meets no fence, so a
// proxy that was frozen through a change would otherwise give the old one.
func (b *batch) fenced() bool {
	shard := b.links.anyShard()
	for tries := 0; tries < 2 && b.epoch.Healthy(shard); tries++ {
		l, err := b.links.link(shard)
		if err != nil {
			return control.Stale(err)
		}
		var call link.Call
		call.Command("PING")
		if l.Do(&call); call.Outcome == link.Answered {
			break
		}
	}
	return false
}

func (b *batch) leave() { b.epoch.Leave(int(b.session.id)) }

// pause gives the pool a moment to notice that an epoch is over.
func pause(ep *control.Epoch) {
	select {
	case <-ep.Done():
	case <-time.After(5 * time.Millisecond):
	}
}

func fail(requests []request, err error) int {
	reply := failure("ERR " + err.Error())
	for i := range requests {
		if r := &requests[i]; !r.answered {
			r.reply = reply
		}
	}
	return len(requests)
}

// lane returns the lane to a shard. Its link is nil if the shard cannot be reached.
func (b *batch) lane(shard int) *lane {
	if l := b.byShard[shard]; l != nil {
		return l
	}
	return b.newLane(shard)
}

func (b *batch) newLane(shard int) *lane {
	b.lanes = slices.Grow(b.lanes, 1)[:len(b.lanes)+1]
	l := b.lanes[len(b.lanes)-1]
	if l == nil {
		if l = new(lane); b.waiter == nil {
			b.waiter = link.NewWaiter()
		}
		l.writer.Out, l.call.Waiter, l.call.Budget = &l.call.Pipeline, b.waiter, b.budget
		b.lanes[len(b.lanes)-1] = l
	}
	s, w := b.session, &l.writer
	b.byShard[shard], l.shard, l.homeDB = l, shard, s.db
	w.Rules, w.Protocol, w.DB, w.Mode = b.rules, s.protocol, s.db, b.mode
	if b.rules != nil {
		w.Server, w.Tally = b.epoch.Server(shard), s.server.options.Tally
	}
	l.call.Alone, l.call.Asking = b.alone, b.asking
	if p := b.tx.watching(shard); p != nil {
		l.link, l.homeDB, w.DB = p.Link, p.kind.db, p.kind.db
	} else if l.link, l.err = b.links.link(shard); l.err != nil && control.Stale(l.err) {
		b.stale = true
	}
	return l
}

// budget is called by links' readers.
func (b *batch) budget(bytes int) bool {
	b.session.server.stats.Buffered.Add(int64(bytes))
	return b.session.mayHold(b.held.Add(int64(bytes)))
}

// add gives r a part that runs c on a shard.
func (b *batch) add(r *request, shard int, c *dualwrite.Command) {
	b.addAs(r, b.laneFor(shard, c), c, c)
}

// laneFor is lane for a command. A cluster takes only one slot in a MULTI, so
// there a rewritten command has a lane to itself.
func (b *batch) laneFor(shard int, c *dualwrite.Command) *lane {
	if !b.careful || b.tx != nil || !b.epoch.Cluster() || !ruled(c) {
		return b.lane(shard)
	}
	l := b.newLane(shard)
	l.call.Alone, b.byShard[shard] = true, nil
	return l
}

func ruled(c *dualwrite.Command) bool {
	return slices.ContainsFunc(c.Keys, func(k dualwrite.Key) bool { return k.Rule != nil })
}

// addAs is add for a command that goes out as sent, and is tried again as c.
func (b *batch) addAs(r *request, l *lane, c, sent *dualwrite.Command) {
	if b.tx != nil {
		b.tx.note(r, l, c)
		l.selectDB(r.db)
	}
	var op dualwrite.Op
	if b.rules == nil {
		op = l.writer.Plain(&sent.Request)
	} else {
		op = l.writer.Add(sent)
	}
	b.parts = append(b.parts, part{lane: l, command: c, op: op})
	r.parts++
	l.parts++
}

// selectDB is for a MULTI or a private link. The lane must be back home before it ends.
func (l *lane) selectDB(db int) {
	if db != l.writer.DB {
		l.writer.Plain(&resp.Request{Args: words("SELECT", strconv.Itoa(db))})
		l.writer.DB = db
	}
}

func words(texts ...string) [][]byte {
	args := make([][]byte, len(texts))
	for i, text := range texts {
		args[i] = []byte(text)
	}
	return args
}

// send runs the lanes and waits for them all.
func (b *batch) send(lanes []*lane) {
	calls := 0
	for _, l := range lanes {
		if l.writer.Seal(); l.link == nil {
			l.call.Outcome, l.call.Err = link.Unsent, l.err
		} else if l.call.Count > 0 {
			if calls++; l.call.Len() >= bulky {
				b.isolate(l)
			}
		}
	}
	if calls == 0 {
		return
	}
	b.waiter.Expect(calls)
	for _, l := range lanes {
		if l.link != nil && l.call.Count > 0 && l.link.Submit(&l.call) {
			b.unflushed = append(b.unflushed, l.link)
		}
	}
	if len(b.unflushed) > 0 {
		b.session.gatherer.Flush(b.unflushed)
		clear(b.unflushed)
		b.unflushed = b.unflushed[:0]
	}
	if b.waiter.Wait(); b.borrowed != nil {
		b.giveBack()
	}
}

// collect works out the replies. It runs outside the epoch, since trying a part again enters one.
func (b *batch) collect(requests []request) {
	for i := range requests {
		r := &requests[i]
		if r.parts == 0 {
			continue
		}
		parts := b.parts[r.first : r.first+r.parts]
		for j := range parts {
			p := &parts[j]
			if l := p.lane; l.call.Outcome == link.Answered {
				p.reply = l.writer.Reply(p.op, p.command, &l.call.Replies)
			}
			if p.reply == nil || p.reply[0] == '-' {
				b.recover(r, p)
			}
		}
		if r.reply = parts[0].reply; r.merge != nil {
			r.reply = r.merge(b, r, parts)
		}
	}
}

func (b *batch) reset() {
	for _, l := range b.lanes {
		b.byShard[l.shard] = nil
		l.call.Reset()
		l.writer.Reset()
		if l.link, l.err, l.parts, l.failures = nil, nil, 0, 0; max(cap(l.call.Data), cap(l.call.Replies.Data)) > maxKept {
			l.call.Data, l.call.Replies = nil, resp.Replies{}
		}
	}
	if held := b.held.Load(); held != 0 {
		b.session.server.stats.Buffered.Add(-held)
		b.held.Store(0)
	}
	b.epoch, b.rules, b.links, b.stale, b.judged = nil, nil, nil, false, false
	b.needed, b.doomed, b.unsure, b.libraries = nil, nil, nil, nil
	b.parts, b.lanes, b.keys, b.args = b.parts[:0], b.lanes[:0], b.keys[:0], b.args[:0]
	b.commands, b.arena, b.owners = b.commands[:0], b.arena[:0], b.owners[:0]
	if cap(b.arena) > maxKept || cap(b.keys) > 1<<16 {
		b.arena, b.keys, b.args, b.parts, b.commands, b.positions, b.grouping = nil, nil, nil, nil, nil, nil, grouping{}
	}
}

// do runs one request in a batch of its own, and returns a reply that lasts.
func (s *session) do(r *request) []byte { return s.try(r.Command, attempt{}) }

func (s *session) try(c dualwrite.Command, how attempt) []byte {
	w := workspaces.Get().(*workspace)
	b := &w.batch
	b.session, b.attempt = s, how
	w.requests = append(w.requests[:0], request{Command: c, db: s.db})
	b.run(w.requests)
	reply := slices.Clone(w.requests[0].reply)
	b.reset()
	b.attempt = attempt{}
	w.release()
	return reply
}
