package proxy

import (
	"fmt"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/resp"
	"github.com/hashfold/hashfold/router"
)

// waysOut ends every error about keys on different shards.
const waysOut = "give them one {tag}, or keep their prefix together with --pin"

// plan gives each request its parts, and returns how many it planned. It has no
// effects outside the batch, so it can be done again in another epoch.
func (b *batch) plan(requests []request) int {
	if b.tx != nil {
		b.tx.begin(b, requests)
	}
	simple := b.rules == nil && !b.careful && b.tx == nil
	for i := range requests {
		r := &requests[i]
		if r.answered {
			continue
		}
		r.first, r.parts, r.merge, r.Keys = int32(len(b.parts)), 0, nil, nil
		spec := r.Spec
		if simple && spec.Single() && planners[spec.ID] == nil && !keyspace.Reserved(r.Args[1]) {
			b.addAs(r, b.lane(b.epoch.Place(r.Args[1])), &r.Command, &r.Command)
			continue
		}
		if !b.classify(r) {
			continue
		}
		if b.careful && !b.mind(r) {
			return i
		}
		switch p := planners[spec.ID]; {
		case p != nil:
			p(b, r)
		case spec.Flags.Has(command.Partial) && b.epoch.NumShards() > 1:
			b.refuse(r, "ERR hashfold cannot merge "+spec.Title()+" over several shards")
		default:
			b.whole(r)
		}
	}
	return len(requests)
}

// refuse answers a request that cannot be served. That aborts a transaction.
func (b *batch) refuse(r *request, why string) {
	if r.reply = failure(why); b.tx != nil && b.tx.refusal == nil {
		b.tx.refusal = r.reply
	}
}

// classify fills in r.Keys, and reports whether they may be used.
func (b *batch) classify(r *request) bool {
	b.positions = r.Spec.Keys(r.Args, b.positions[:0])
	first, hashes := len(b.keys), false
	for _, at := range b.positions {
		if keyspace.Reserved(r.Args[at]) {
			b.refuse(r, "ERR keys that start with "+keyspace.Prefix+" are reserved")
			return false
		}
		hashes = b.addKey(r.db, r.Args[at], at).Hash() || hashes
	}
	r.Keys = b.keys[first:len(b.keys):len(b.keys)]
	if r.Spec == move || r.Spec == copyKey {
		return b.classifyTarget(r)
	}
	return !hashes || b.admit(r)
}

func (b *batch) addKey(db int, name []byte, at int) *dualwrite.Key {
	b.keys = append(b.keys, dualwrite.Key{})
	k := &b.keys[len(b.keys)-1]
	b.rules.Classify(k, db, name, &b.arena)
	k.At = at
	return k
}

func (b *batch) admit(r *request) bool {
	err := b.session.server.options.Tally.Admit(&r.Command)
	if err != nil {
		b.judged = true
		b.refuse(r, "ERR "+err.Error())
	}
	return err == nil
}

// mind does what moving keys and clusters need. It returns false if r must wait for the next batch.
func (b *batch) mind(r *request) bool {
	if b.epoch.Moving() {
		b.need(r)
	}
	if !b.epoch.Cluster() || b.tx != nil {
		return true
	}
	// While its slot migrates, a command on several keys can be told to try
	// again when a later one is not. The later one must not overtake it.
	for i := range r.Keys {
		if b.unsure[router.Slot(r.Keys[i].Home)] {
			return false
		}
	}
	if len(r.Keys) > 1 || ruled(&r.Command) {
		if b.unsure == nil {
			b.unsure = map[int]bool{}
		}
		for i := range r.Keys {
			b.unsure[router.Slot(r.Keys[i].Home)] = true
		}
	}
	return true
}

// place returns the shard of a name, and the unit within which commands may
// join keys: the shard again, or a cluster's slot.
func (b *batch) place(home []byte) (shard, unit int) {
	if shard = b.epoch.Place(home); !b.careful || !b.epoch.Cluster() {
		return shard, shard
	}
	if b.addr != "" {
		if redirected, ok := b.epoch.ShardAt(b.addr); ok {
			shard = redirected
		}
	}
	return shard, router.Slot(home)
}

// route returns the one shard of r's keys. If there is none, r has been refused.
func (b *batch) route(r *request) (shard int, ok bool) {
	if len(r.Keys) == 0 {
		return b.anyShard(), true
	}
	shard, unit := b.place(r.Keys[0].Home)
	for i := 1; i < len(r.Keys); i++ {
		if _, other := b.place(r.Keys[i].Home); other != unit {
			b.refuse(r, "CROSSSLOT "+b.apart(&r.Keys[0], &r.Keys[i])+": "+waysOut)
			return 0, false
		}
	}
	return shard, true
}

// apart says that two keys cannot be used together, and counts that against a rule that parted them.
func (b *batch) apart(one, other *dualwrite.Key) string {
	for _, k := range []*dualwrite.Key{one, other} {
		if k.Legacy() {
			b.session.server.options.Tally.Of(k.Rule).Refused.Add(1)
			break
		}
	}
	b.judged = true
	where := "on different shards"
	if b.epoch.Cluster() {
		where = "in different slots"
	}
	return fmt.Sprintf("keys %s and %s are %s", keyspace.Text(one.Name), keyspace.Text(other.Name), where)
}

func (b *batch) anyShard() int {
	if b.tx != nil && b.tx.shard >= 0 {
		return b.tx.shard
	}
	return b.links.anyShard()
}

// whole plans a request as one part.
func (b *batch) whole(r *request) {
	if shard, ok := b.route(r); ok {
		b.add(r, shard, &r.Command)
	}
}

// everywhere plans c on every shard.
func (b *batch) everywhere(r *request, c *dualwrite.Command, merge merger) {
	r.merge = merge
	for shard := range b.epoch.NumShards() {
		b.add(r, shard, c)
	}
}

// reachable refuses r unless the shard has a link, so that a write is not left half done.
func (b *batch) reachable(r *request, shard int) bool {
	l := b.lane(shard)
	if l.link == nil {
		b.refuse(r, string(resp.Text(unavailable(b.epoch, shard, l.err))))
	}
	return l.link != nil
}

// standIn returns a command that runs in r's place.
func standIn(r *request, texts ...string) *dualwrite.Command {
	return &dualwrite.Command{Request: resp.Request{Args: words(texts...)}, Spec: r.Spec}
}

// withArgs returns r's command with other arguments, to be sent in its place. Its keys keep their positions.
func withArgs(r *request, args [][]byte) *dualwrite.Command {
	return &dualwrite.Command{Request: resp.Request{Args: args}, Spec: r.Spec, Keys: r.Keys}
}

// made returns a command of the proxy's own making.
func made(args ...[]byte) dualwrite.Command {
	return dualwrite.Command{Request: resp.Request{Args: args}, Spec: command.Lookup(args[0]).Resolve(args)}
}

func firstError(parts []part) []byte {
	for i := range parts {
		if resp.IsError(parts[i].reply) {
			return parts[i].reply
		}
	}
	return nil
}

// agree merges replies that are all alike.
func agree(_ *batch, _ *request, parts []part) []byte {
	if err := firstError(parts); err != nil {
		return err
	}
	return parts[0].reply
}
