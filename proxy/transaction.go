package proxy

import (
	"bytes"
	"slices"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/resp"
)

const discardedBecause = "-EXECABORT Transaction discarded because of: "

func init() {
	handle(map[string]handler{"multi": (*session).multi, "exec": (*session).exec, "discard": (*session).discard})
}

var (
	queuedReply = []byte(resp.Queued)

	exec, unwatch, selectDB = command.Must("exec"), command.Must("unwatch"), command.Must("select")
	quit, reset             = command.Must("quit"), command.Must("reset")
)

// transaction is the commands since MULTI. No backend sees them before EXEC.
type transaction struct {
	requests []request
	size     int
	db       int // after the SELECTs so far
	dirty    bool
}

func actsAtOnce(spec *command.Spec) bool {
	return spec.Kind == command.Transaction && spec != unwatch || spec == quit || spec == reset
}

// queueable is false for commands that give no reply, several, or a late one.
func queueable(spec *command.Spec) bool {
	_, subscribes := topicCommands[spec.Name]
	return !spec.Flags.Has(command.NoMulti) && !subscribes && spec.Name != "hashfold" && spec.Name != "client|reply"
}

func (s *session) multi(*request) []byte {
	if s.tx != nil {
		return failure("ERR MULTI calls can not be nested")
	}
	s.tx = &transaction{db: s.db}
	s.edit(func(p *profile) { p.queued = 0 })
	return okReply
}

func (s *session) discard(*request) []byte {
	if s.tx == nil {
		return failure("ERR DISCARD without MULTI")
	}
	s.endTransaction()
	return okReply
}

func (s *session) endTransaction() {
	s.tx = nil
	s.edit(func(p *profile) { p.queued = -1 })
	s.unwatch()
}

func (s *session) refuseQueued(r *request, refusal []byte) handler {
	return func(s *session, _ *request) []byte {
		if s.tx.dirty = true; r.Spec != exec {
			return refusal
		}
		s.endTransaction()
		return discarded(bytes.Replace(refusal, []byte("-ERR "), []byte("-"), 1))
	}
}

func discarded(refusal []byte) []byte {
	if bytes.HasPrefix(refusal, []byte("-EXECABORT")) {
		return slices.Clone(refusal)
	}
	return append([]byte(discardedBecause), refusal[1:]...)
}

func (s *session) enqueue(r *request) []byte {
	tx := s.tx
	const perRequest, perArgument = 256, 24 // the memory that they take besides their bytes
	if tx.size += r.size + perRequest + perArgument*len(r.Args); tx.size > int(s.settings.Limits.MaxRequest) {
		tx.dirty, tx.requests = true, nil
		return failure("ERR the transaction is larger than max_request, " + s.settings.Limits.MaxRequest.String())
	}
	if !tx.dirty {
		tx.requests = append(tx.requests, request{Command: detach(&r.Command), db: tx.db})
	}
	if r.Spec == selectDB {
		if db, refusal := s.database(r.Args[1]); refusal == nil {
			tx.db = db
		}
	}
	s.edit(func(p *profile) { p.queued++ })
	return queuedReply
}

// detach copies a command out of the session's input.
func detach(c *dualwrite.Command) dualwrite.Command {
	args, all := make([][]byte, len(c.Args)), bytes.Join(c.Args, nil)
	for i, arg := range c.Args {
		args[i], all = all[:len(arg):len(arg)], all[len(arg):]
	}
	return dualwrite.Command{Request: resp.Request{Args: args}, Spec: c.Spec}
}

func (s *session) exec(*request) []byte {
	tx := s.tx
	if tx == nil {
		return failure("ERR EXEC without MULTI")
	}
	defer s.endTransaction()
	if tx.dirty {
		return failure("EXECABORT Transaction discarded because of previous errors.")
	}
	// What the proxy serves by itself runs once the backends have committed.
	for i := range tx.requests {
		r := &tx.requests[i]
		r.answered = handlers[r.Spec.ID] != nil && planners[r.Spec.ID] == nil
	}
	b := &s.work.batch
	defer func() {
		b.reset()
		b.tx, b.attempt = nil, attempt{}
	}()
	b.session, b.attempt = s, attempt{alone: true, mode: dualwrite.Queued}
	if reply := b.commit(tx.requests); reply != nil {
		return reply
	}
	out := resp.AppendHeader(nil, '*', len(tx.requests))
	for i := range tx.requests {
		r := &tx.requests[i]
		if r.answered {
			r.reply = handlers[r.Spec.ID](s, r)
		}
		out = append(out, r.reply...)
	}
	return out
}

// commit is what a batch knows of the transaction that it plans.
type commit struct {
	batch *batch
	watch *watch
	// shard is that of the first key, watched or used, or -1.
	shard, unit int
	key         dualwrite.Key
	spans       string // why one shard is not enough
	refusal     []byte

	changesLibraries bool // among the commands so far
}

// watching returns the link whose watches must guard a shard's commands. Only the
// first shard has one: the others' are checked and given up beforehand. c may be nil.
func (c *commit) watching(shard int) *private {
	if c == nil || c.watch == nil || c.watch.epoch != c.batch.epoch || shard != c.shard {
		return nil
	}
	return c.watch.links[shard]
}

func (c *commit) begin(b *batch, requests []request) {
	*c = commit{batch: b, watch: b.session.watch, shard: -1}
	if c.watch != nil && c.watch.epoch == b.epoch {
		for i := range c.watch.keys {
			c.use(&c.watch.keys[i])
		}
	}
	// Commands without keys go with the first that has one.
	for i := 0; i < len(requests) && c.shard < 0; i++ {
		r := &requests[i]
		if b.positions = r.Spec.Keys(r.Args, b.positions[:0]); len(b.positions) > 0 {
			c.use(b.addKey(r.db, r.Args[b.positions[0]], 0))
		}
	}
}

func (c *commit) use(k *dualwrite.Key) {
	shard, unit := c.batch.place(k.Home)
	if c.shard < 0 {
		c.shard, c.unit, c.key = shard, unit, *k
	} else if unit != c.unit && c.spans == "" {
		c.spans = c.batch.apart(&c.key, k)
	}
}

// note is told of each part.
func (c *commit) note(r *request, l *lane, sent *dualwrite.Command) {
	for i := range sent.Keys {
		c.use(&sent.Keys[i])
	}
	wholeKeyspace := r.Spec.Kind == command.AllShards && slices.Contains(keyspaceCommands, r.Spec.Name)
	if wholeKeyspace && c.shard >= 0 && l.shard != c.shard && c.spans == "" {
		c.spans = r.Spec.Title() + " concerns every shard"
	}
	if l.link == nil && c.refusal == nil {
		c.refusal = unavailable(c.batch.epoch, l.shard, l.err)
	}
}

// commit runs a transaction. It returns nil if the requests have their replies,
// and otherwise EXEC's whole reply.
func (b *batch) commit(requests []request) []byte {
	s := b.session
	b.tx = new(commit)
	if _, entered := b.prepare(requests); !entered {
		if i := slices.IndexFunc(requests, func(r request) bool { return !r.answered }); i >= 0 {
			return discarded(requests[i].reply)
		}
		return failure("EXECABORT Transaction discarded because the pool cannot be reached")
	}
	reply := b.sendTransaction()
	b.leave()
	if reply == nil {
		b.collect(requests)
		return nil
	}
	if next, again := b.redirect(reply); again {
		if s.watch != nil {
			return s.protocol.NullArray(nil)
		}
		b.reset()
		b.attempt = next
		return b.commit(requests)
	}
	if resp.IsError(reply) && !bytes.Contains(reply, []byte("outcome is unknown")) {
		return discarded(reply)
	}
	return reply
}

func (b *batch) sendTransaction() (refusal []byte) {
	s, c := b.session, b.tx
	switch {
	case c.refusal != nil:
		return c.refusal
	case c.spans != "" && b.epoch.Cluster():
		return failure("CROSSSLOT " + c.spans + ": give them one {tag}, or send the commands without MULTI")
	case c.spans != "" && !s.settings.SplitTransactions:
		return failure("CROSSSLOT " + c.spans + ": " + waysOut + ", or start the proxy with --split-transactions to run one transaction a shard")
	case c.watch != nil && !c.watch.holds(b.epoch, s.protocol):
		return s.protocol.NullArray(nil)
	}
	// One shard goes first, so that an abort there leaves nothing done elsewhere.
	first := b.anyShard()
	if c.watch != nil {
		if !c.watch.checkOthers(first) {
			return s.protocol.NullArray(nil)
		}
		b.lane(first).writer.Plain(&resp.Request{Args: words("PING")}) // EXEC is due even if all else is local
		defer c.watch.links[first].limit().Stop()
		c.watch.spent = true
	}
	if len(b.lanes) == 0 {
		return nil
	}
	for i, l := range b.lanes {
		l.selectDB(l.homeDB)
		if l.call.Atomic = true; l.shard == first {
			b.lanes[0], b.lanes[i] = l, b.lanes[0]
		}
	}
	b.send(b.lanes[:1])
	switch l := b.lanes[0]; {
	case l.call.Outcome == link.Answered:
		b.send(b.lanes[1:])
		return nil
	case l.call.Outcome == link.Refused:
		return slices.Clone(l.call.Refusal)
	case l.call.Outcome == link.Aborted, l.call.Outcome == link.Unsent && c.watch != nil:
		return s.protocol.NullArray(nil)
	default:
		return lost(b.epoch, l.shard, &l.call)
	}
}
