package proxy

import (
	"slices"
	"strconv"

	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/resp"
)

// MOVE and COPY can name a second database.
func init() { plan(map[string]planner{"move": planTarget, "copy": planTarget}) }

var move, copyKey = command.Must("move"), command.Must("copy")

// targetDB returns the other database of a MOVE or COPY, or r's own.
func targetDB(r *request) int {
	text := r.Args[len(r.Args)-1]
	switch r.Spec {
	case move:
	case copyKey:
		text = nil
		for i := 3; i+1 < len(r.Args); i++ {
			if resp.Is(r.Args[i], "db") {
				text = r.Args[i+1]
			}
		}
	default:
		return r.db
	}
	if db, ok := resp.ParseInt(text); ok {
		return int(db)
	}
	return r.db
}

// classifyTarget judges the destination of MOVE or COPY by its own database's rules.
func (b *batch) classifyTarget(r *request) bool {
	if db := targetDB(r); db != r.db {
		if db < 0 || db >= b.epoch.Databases() {
			r.reply = errDatabase
			return false
		}
		source, target := r.Keys[0], r.Keys[len(r.Keys)-1]
		b.keys = append(b.keys, source)
		b.addKey(db, target.Name, target.At)
		r.Keys = b.keys[len(b.keys)-2 : len(b.keys) : len(b.keys)]
	}
	return b.admit(r)
}

// planTarget renumbers the destination in a pool whose database 0 is another on the backends.
func planTarget(b *batch, r *request) {
	shard, ok := b.route(r)
	if !ok {
		return
	}
	sent := &r.Command
	if db := b.session.server.pool.DB(); db != 0 {
		sent = withArgs(r, slices.Clone(r.Args))
		for i, arg := range r.Args {
			if string(arg) == "0" && (r.Spec == move && i == 2 || i > 3 && resp.Is(r.Args[i-1], "db")) {
				sent.Args[i] = []byte(strconv.Itoa(db))
			}
		}
	}
	b.addAs(r, b.laneFor(shard, &r.Command), &r.Command, sent)
}
