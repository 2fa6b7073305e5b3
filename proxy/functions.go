package proxy

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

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
		"function|list": planLibraryList, "function|dump": planLibraryDump, "function|stats": planLibraryStats,
	})
}

func planLibraryChange(b *batch, r *request) {
	for _, arg := range r.Args[2:] {
		if bytes.Contains(arg, []byte(control.LibraryPrefix)) {
			b.refuse(r, "ERR libraries that start with "+keyspace.Prefix+" are reserved")
			return
		}
	}
	if b.tx != nil {
		b.tx.changesLibraries = true
	}
	planOnAll(b, r)
}

func planLibraryList(b *batch, r *request) {
	b.whole(r)
	r.merge = func(_ *batch, _ *request, parts []part) []byte {
		return without(parts[0].reply, func(library []byte) bool { return keyspace.Reserved(resp.Text(field(library, "library_name"))) })
	}
}

// planLibraryStats leaves the spares out of the counts. Each has one function.
func planLibraryStats(b *batch, r *request) {
	shard := b.anyShard()
	b.add(r, shard, &r.Command)
	b.add(r, shard, standIn(r, "FUNCTION", "LIST", "LIBRARYNAME", control.LibraryPrefix+"*"))
	r.merge = func(_ *batch, _ *request, parts []part) []byte {
		if firstError(parts) != nil {
			return parts[0].reply
		}
		spares := int64(len(slices.Collect(resp.Elements(parts[1].reply))))
		return libraryCounts.ReplaceAllFunc(parts[0].reply, func(pair []byte) []byte {
			name, count, _ := bytes.Cut(pair, []byte("\n"))
			return slices.Concat(name, []byte("\n"), integer(resp.Int(count)-spares))
		})
	}
}

var libraryCounts = regexp.MustCompile(`(libraries|functions)_count\r\n:\d+\r\n`)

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
	if b.mode == dualwrite.Bare {
		b.refuse(r, "OOM FUNCTION DUMP is not served while memory is full: use FUNCTION LIST WITHCODE")
		return
	}
	l.call.Atomic, l.call.Alone = true, true
	l.writer.Plain(&standIn(r, "FUNCTION", "DELETE", pool.Library()).Request)
	b.add(r, l.shard, &r.Command)
	l.writer.Plain(&standIn(r, "FUNCTION", "LOAD", pool.LibrarySource()).Request)
}

func planCall(b *batch, r *request) {
	shard, ok := b.route(r)
	if !ok {
		return
	}
	switch b.links.scripting(shard); {
	case keyspace.Reserved(bytes.ToLower(r.Args[1])): // Redis ignores the case of a function's name
		r.reply = errNoFunction
	case !b.guards() && !b.epoch.Moving():
		b.add(r, shard, &r.Command)
		r.merge = callAgain
	case b.tx != nil && b.tx.changesLibraries:
		b.refuse(r, "ERR hashfold cannot serve "+r.Spec.Title()+" after a change to the libraries in the same transaction")
	case b.reachable(r, shard):
		b.planGuardedCall(r, shard)
	}
}

// callAgain restores a function that its shard lacks. It repeats the call only
// if none of the client's later commands has overtaken it.
func callAgain(b *batch, r *request, parts []part) []byte {
	p := &parts[0]
	if !bytes.Equal(p.reply, errNoFunction) || !b.restoreFunction(p.lane.shard, r.Args[1]) || b.tx != nil || b.alone ||
		slices.ContainsFunc(b.parts[r.first+1:], func(later part) bool { return later.lane.shard == p.lane.shard }) {
		return p.reply
	}
	return b.session.try(r.Command, attempt{alone: true})
}

// restoreFunction gives a shard that restarted empty the libraries of another
// that has the function. It reports whether the shard has it now.
func (b *batch) restoreFunction(shard int, name []byte) bool {
	ctx, cancel := context.WithTimeout(b.session.server.ctx, time.Second)
	defer cancel()
	for other := range b.epoch.NumShards() {
		if other == shard || !b.epoch.Healthy(other) {
			continue
		}
		libraries, _ := listLibraries(ctx, b.links.free(other)) // if it fails, another shard may do
		if _, f := findFunction(libraries, name); f == nil {
			continue
		}
		for _, library := range libraries {
			if !keyspace.Reserved(library.Name) {
				b.links.free(shard).FunctionLoad(ctx, library.Code) // it refuses those that it has
			}
		}
		libraries, _ = listLibraries(ctx, b.links.free(shard))
		_, f := findFunction(libraries, name)
		return f != nil
	}
	return false
}

func listLibraries(ctx context.Context, shard *redis.Client) ([]redis.Library, error) {
	return shard.FunctionList(ctx, redis.FunctionListQuery{WithCode: true}).Result()
}

// findFunction returns a function, or nil, and its library's code.
func findFunction(libraries []redis.Library, name []byte) (code string, f *redis.Function) {
	for _, library := range libraries {
		for i := range library.Functions {
			if f := &library.Functions[i]; strings.EqualFold(f.Name, string(name)) {
				return library.Code, f
			}
		}
	}
	return "", nil
}

var errNoFunction = failure("ERR Function not found")

// planGuardedCall runs a function as a script, because only a script can be
// kept from keys that it does not declare and would not find.
func (b *batch) planGuardedCall(r *request, shard int) {
	code, f := findFunction(b.libraries, r.Args[1])
	for restored := false; f == nil; restored = true {
		ctx, cancel := context.WithTimeout(b.session.server.ctx, b.session.settings.Limits.BackendTimeout)
		libraries, err := listLibraries(ctx, b.links.free(shard))
		if cancel(); redis.HasErrorPrefix(err, "unknown command") {
			b.add(r, shard, &r.Command) // a server without functions words the error
			return
		} else if err != nil {
			b.refuse(r, string(resp.Text(clientReply(b.epoch, shard, err))))
			return
		}
		b.libraries = libraries
		if code, f = findFunction(libraries, r.Args[1]); f == nil && (restored || !b.restoreFunction(shard, r.Args[1])) {
			r.reply = errNoFunction
			return
		}
	}
	guard, ok := b.guard(r, strings.Contains(code, ".."))
	if !ok {
		return
	}
	body := guard.Wrap(asScript(code, f))
	args := append(words(strings.Replace(r.Spec.Name, "fcall", "eval", 1), body), r.Args[2:]...)
	sent := &dualwrite.Command{Request: resp.Request{Args: args}, Spec: r.Spec, Keys: r.Keys}
	b.addAs(r, b.laneFor(shard, sent), &r.Command, sent)
	r.merge = func(_ *batch, _ *request, parts []part) []byte {
		if !resp.IsError(parts[0].reply) {
			return parts[0].reply
		}
		return []byte(strings.NewReplacer(resp.NewScript(body).SHA, f.Name, "user_script:", "user_function:").Replace(string(parts[0].reply)))
	}
}

// asScript returns a script that loads a library and calls one function.
func asScript(library string, f *redis.Function) string {
	_, code, _ := strings.Cut(library, "\n")
	return fmt.Sprintf("#!lua flags=%s\nlocal registered = {} redis.register_function = function(name, callback) "+
		"if type(name) == 'table' then name, callback = name.function_name, name.callback end registered[name] = callback end; "+
		"(function() %s\nend)() return registered['%s'](KEYS, ARGV)", strings.Join(f.Flags, ","), code, f.Name)
}
