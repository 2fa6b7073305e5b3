package proxy

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/link"
	"github.com/hashfold/hashfold/internal/resp"
)

func init() { plan(map[string]planner{"fcall": planCall, "fcall_ro": planCall}) }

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
	default:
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
		switch reply := b.askLibraries(shard); {
		case bytes.HasPrefix(reply, []byte("-ERR unknown command")):
			b.add(r, shard, &r.Command) // a server without functions words the error
			return
		case resp.IsError(reply):
			b.refuse(r, string(resp.Text(reply)))
			return
		default:
			b.libraries = parseLibraries(reply)
		}
		if code, f = findFunction(b.libraries, r.Args[1]); f == nil && (restored || !b.restoreFunction(shard, r.Args[1])) {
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
	sent := withArgs(r, args)
	b.addAs(r, b.laneFor(shard, sent), &r.Command, sent)
	r.merge = func(_ *batch, _ *request, parts []part) []byte {
		if !resp.IsError(parts[0].reply) {
			return parts[0].reply
		}
		return []byte(strings.NewReplacer(resp.NewScript(body).SHA, f.Name, "user_script:", "user_function:").Replace(string(parts[0].reply)))
	}
}

// askLibraries uses the shared link, since any number of clients may be calling functions.
func (b *batch) askLibraries(shard int) []byte {
	l, err := b.links.link(shard)
	if b.stale = b.stale || control.Stale(err); err != nil {
		return unavailable(b.epoch, shard, err)
	}
	var call link.Call
	call.Command("FUNCTION", words("LIST", "WITHCODE")...)
	if l.Do(&call); call.Outcome != link.Answered {
		return unavailable(b.epoch, shard, call.Err)
	}
	return call.Replies.At(0)
}

func parseLibraries(reply []byte) (libraries []redis.Library) {
	for entry := range resp.Elements(reply) {
		library := redis.Library{Code: string(resp.Text(field(entry, "library_code")))}
		for function := range resp.Elements(field(entry, "functions")) {
			f := redis.Function{Name: string(resp.Text(field(function, "name")))}
			for flag := range resp.Elements(field(function, "flags")) {
				f.Flags = append(f.Flags, string(resp.Text(flag)))
			}
			library.Functions = append(library.Functions, f)
		}
		libraries = append(libraries, library)
	}
	return libraries
}

// asScript returns a script that loads a library and calls one function.
func asScript(library string, f *redis.Function) string {
	_, code, _ := strings.Cut(library, "\n")
	return fmt.Sprintf("#!lua flags=%s\nlocal registered = {} redis.register_function = function(name, callback) "+
		"if type(name) == 'table' then name, callback = name.function_name, name.callback end registered[name] = callback end; "+
		"(function() %s\nend)() return registered['%s'](KEYS, ARGV)", strings.Join(f.Flags, ","), code, f.Name)
}
