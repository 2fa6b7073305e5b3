package proxy

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/resp"
)

// Every shard has every library. The control record's spare is one too, which clients do not see.
func init() {
	plan(map[string]planner{
		"fcall": planCall, "fcall_ro": planCall,
		"function|load": planLibraryChange, "function|delete": planLibraryChange,
		"function|flush": planLibraryChange, "function|restore": planLibraryChange,
		"function|list": planLibraryList, "function|dump": planLibraryDump, "function|stats": (*batch).whole,
	})
}

func planLibraryChange(b *batch, r *request) {
	for _, arg := range r.Args[2:] {
		if bytes.Contains(arg, []byte(control.LibraryPrefix)) {
			b.refuse(r, "ERR libraries that start with "+keyspace.Prefix+" are reserved")
			return
		}
	}
	planOnAll(b, r)
}

func planLibraryList(b *batch, r *request) {
	b.whole(r)
	r.merge = func(_ *batch, _ *request, parts []part) []byte {
		return without(parts[0].reply, func(library []byte) bool { return keyspace.Reserved(resp.Text(field(library, "library_name"))) })
	}
}

// without returns an array less some elements, or an error as it is.
func without(reply []byte, hidden func(element []byte) bool) []byte {
	if reply[0] != '*' {
		return reply
	}
	kept := slices.DeleteFunc(slices.Collect(resp.Elements(reply)), hidden)
	return join(resp.AppendHeader(nil, '*', len(kept)), kept)
}

// planLibraryDump takes the spare out for the moment of the dump.
func planLibraryDump(b *batch, r *request) {
	pool, l := b.session.server.pool, b.lane(b.anyShard())
	if b.alone && b.tx == nil {
		b.whole(r) // the backend refused the rest, so it has no spare
		return
	}
	l.call.Atomic = true
	l.writer.Plain(&standIn(r, "FUNCTION", "DELETE", pool.Library()).Request)
	b.add(r, l.shard, &r.Command)
	l.writer.Plain(&standIn(r, "FUNCTION", "LOAD", pool.LibrarySource()).Request)
}

func planCall(b *batch, r *request) {
	shard, ok := b.route(r)
	switch {
	case !ok:
	case keyspace.Reserved(r.Args[1]):
		r.reply = errNoFunction
	case b.rules.In(r.db):
		b.planGuardedCall(r, shard)
	default:
		b.add(r, shard, &r.Command)
	}
}

var errNoFunction = failure("ERR Function not found")

// planGuardedCall runs a function as a script, because only a script can be
// kept from the legacy keys that it does not declare.
func (b *batch) planGuardedCall(r *request, shard int) {
	if b.libraries == nil {
		libraries, err := b.epoch.Client(shard, 0).FunctionList(b.session.server.ctx, redis.FunctionListQuery{WithCode: true}).Result()
		if b.stale = b.stale || control.Stale(err); err != nil {
			r.reply = clientReply(b.epoch, shard, err)
			return
		}
		b.libraries = libraries
	}
	r.reply = errNoFunction
	for _, library := range b.libraries {
		for _, f := range library.Functions {
			if strings.EqualFold(f.Name, string(r.Args[1])) {
				name := strings.Replace(r.Spec.Name, "fcall", "eval", 1)
				args := append(words(name, b.rules.Guard(r.db, asScript(library.Code, f))), r.Args[2:]...)
				sent := &dualwrite.Command{Request: resp.Request{Args: args}, Spec: r.Spec, Keys: r.Keys}
				b.addAs(r, b.laneFor(shard, sent), &r.Command, sent)
				return
			}
		}
	}
}

// asScript returns a script that loads a library and calls one function.
func asScript(library string, f redis.Function) string {
	_, code, _ := strings.Cut(library, "\n")
	return fmt.Sprintf("#!lua flags=%s\nlocal registered = {} redis.register_function = function(name, callback) "+
		"if type(name) == 'table' then name, callback = name.function_name, name.callback end registered[name] = callback end; "+
		"(function() %s\nend)() return registered['%s'](KEYS, ARGV)", strings.Join(f.Flags, ","), code, f.Name)
}
