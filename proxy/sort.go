package proxy

import (
	"bytes"

	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/resp"
	"github.com/hashfold/hashfold/router"
)

func init() { plan(map[string]planner{"sort": planSort, "sort_ro": planSort}) }

// planSort refuses BY and GET patterns that could name a key which the shard would not find.
func planSort(b *batch, r *request) {
	shard, ok := b.route(r)
	if !ok {
		return
	}
	for i := 2; i+1 < len(r.Args); i++ {
		option, pattern := r.Args[i], r.Args[i+1]
		if resp.Is(option, "store") {
			i++
		} else if resp.Is(option, "by") || resp.Is(option, "get") {
			if why := b.patternFault(r.db, pattern, shard); why != "" {
				b.judged = true
				b.refuse(r, "ERR SORT pattern "+keyspace.Text(pattern)+" "+why)
				return
			}
			i++
		}
	}
	b.add(r, shard, &r.Command)
}

func (b *batch) patternFault(db int, pattern []byte, shard int) string {
	fixed, _, names := bytes.Cut(pattern, []byte("*"))
	if !names {
		return ""
	}
	if m := b.rules.Reached(db, pattern); m != nil {
		b.session.server.options.Tally.Of(m).Refused.Add(1)
		return "could name keys of rule " + keyspace.Text(m.Template) + ": fetch them with MGET"
	}
	if b.epoch.Moving() {
		return "could name keys that are moving: try again when the move has ended"
	}
	if b.epoch.NumShards() > 1 && (!b.together(fixed) || b.epoch.Place(fixed) != shard) {
		return "could name keys on other shards: " + waysOut
	}
	return ""
}

// together reports whether all names that start with prefix go where prefix does.
func (b *batch) together(prefix []byte) bool {
	routing, pinned := &b.epoch.Record().Routing, false
	for _, pin := range routing.Pins {
		if len(pin) > len(prefix) && pin[:len(prefix)] == string(prefix) {
			return false
		}
		pinned = pinned || bytes.HasPrefix(prefix, []byte(pin))
	}
	return pinned || routing.Delimiters() == "{}" && len(router.Tag(prefix)) < len(prefix)
}
