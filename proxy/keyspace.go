package proxy

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/resp"
)

// keyspaceCommands concern every key, so a transaction with one spans every shard.
var keyspaceCommands = []string{"keys", "scan", "dbsize", "randomkey", "flushdb", "flushall"}

func init() {
	plan(map[string]planner{
		"keys": planKeys, "dbsize": planSize, "randomkey": planRandomKey,
		"flushdb": planFlush, "flushall": planFlush,
	})
	handle(map[string]handler{"keys": (*session).keys, "flushdb": (*session).flushKeys, "flushall": (*session).flushKeys})
}

// sizeScript counts the keys of the current database, less those named in ARGV.
const sizeScript = `local n = redis.call('DBSIZE')
for _, k in ipairs(ARGV) do
  if redis.pcall('EXISTS', k) == 1 then n = n - 1 end
end
return n`

func planSize(b *batch, r *request) {
	b.everywhere(r, standIn(r, append([]string{"EVAL", sizeScript, "0"}, keyspace.Lasting...)...), sum)
}

func planRandomKey(b *batch, r *request) {
	b.everywhere(r, standIn(r, "EVAL", b.rules.RandomScript(r.db), "0"), func(b *batch, _ *request, parts []part) []byte {
		if err := firstError(parts); err != nil {
			return err
		}
		// Each shard's key is chosen in proportion to how many it has.
		chosen, total := b.session.protocol.Null(nil), int64(0)
		for _, p := range parts {
			size, key := resp.Cut(resp.Inside(p.reply))
			if n := resp.Int(size); n > 0 {
				if total += n; rand.Int64N(total) < n {
					chosen = key
				}
			}
		}
		return chosen
	})
}

func planKeys(b *batch, r *request) {
	c, pattern := &r.Command, string(r.Args[1])
	if b.rules.In(r.db) {
		c = standIn(r, "EVAL", b.rules.ListScript(r.db), "0", "keys", pattern)
	}
	b.everywhere(r, c, func(_ *batch, _ *request, parts []part) []byte {
		if err := firstError(parts); err != nil {
			return err
		}
		var names [][]byte
		for _, p := range parts {
			names = visible(names, p.reply, pattern)
		}
		return join(resp.AppendHeader(nil, '*', len(names)), names)
	})
}

// visible appends the names in an array that match pattern and are not reserved.
func visible(names [][]byte, array []byte, pattern string) [][]byte {
	for element := range resp.Elements(array) {
		if name := resp.Text(element); !keyspace.Reserved(name) && (pattern == "*" || keyspace.Match(pattern, name)) {
			names = append(names, element)
		}
	}
	return names
}

// keys asks twice while keys move. A key moves only once, so it cannot slip past both times.
func (s *session) keys(r *request) []byte {
	before := s.server.pool.Current()
	first := s.do(r)
	if resp.IsError(first) || !before.Moving() && !s.server.pool.Current().Moving() {
		return first
	}
	second := s.do(r)
	if resp.IsError(second) {
		return second
	}
	names := slices.AppendSeq(slices.Collect(resp.Elements(first)), resp.Elements(second))
	slices.SortFunc(names, slices.Compare)
	names = slices.CompactFunc(names, slices.Equal)
	return join(resp.AppendHeader(nil, '*', len(names)), names)
}

// flushTarget reads FLUSHDB and FLUSHALL.
func flushTarget(r *request) (db int, async, ok bool) {
	if db = r.db; r.Spec.Name == "flushall" {
		db = control.AllDatabases
	}
	async = len(r.Args) == 2 && resp.Is(r.Args[1], "async")
	return db, async, len(r.Args) == 1 || async || len(r.Args) == 2 && resp.Is(r.Args[1], "sync")
}

func (s *session) flushKeys(r *request) []byte {
	db, async, ok := flushTarget(r)
	if !ok {
		return errSyntax
	}
	err := s.server.pool.Flush(s.server.ctx, db, async)
	if reply := serverReply(err); reply != nil {
		return reply
	}
	return failure("ERR " + err.Error())
}

// serverReply returns OK for no error, a backend's own error, or else nil.
func serverReply(err error) []byte {
	if err == nil {
		return okReply
	}
	if refusal, ok := errors.AsType[redis.Error](err); ok {
		return failure(refusal.Error())
	}
	return nil
}

// planFlush serves a flush inside a transaction.
func planFlush(b *batch, r *request) {
	db, async, ok := flushTarget(r)
	switch {
	case !ok:
		r.reply = errSyntax
	case b.epoch.Moving():
		b.refuse(r, "ERR "+r.Spec.Title()+" cannot be in a transaction while keys move")
	default:
		b.everywhere(r, standIn(r, b.session.server.pool.FlushCommand(db, async)...), agree)
	}
}

func itoa(n uint64) string { return strconv.FormatUint(n, 10) }
