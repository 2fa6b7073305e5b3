package control

import (
	"context"
	"errors"
	"time"

	"github.com/hashfold/hashfold/internal/keyspace"
)

// AllDatabases makes a flush a FLUSHALL.
const AllDatabases = -1

// flush is the action that empties the pool while keys move.
type flush struct {
	DB    int  `json:"db"`
	Async bool `json:"async,omitempty"`
}

// flushScript flushes, and puts the hashes named in ARGV[5...] back. It declares
// no keys, because in a cluster each master has only some of them, or none.
//
// ARGV: the command, its mode, the database to flush, and the revision at which
// alone to flush, if any. That stops a proxy that froze in mid-change.
const flushScript = `
if ARGV[4] ~= '' and redis.call('HGET', ARGV[5], 'rev') ~= ARGV[4] then
	return 0
end
local kept = {}
if ARGV[3] ~= '' then
	redis.call('SELECT', ARGV[3])
else
	for i = 5, #ARGV do
		kept[ARGV[i]] = redis.pcall('HGETALL', ARGV[i])
	end
end
local reply = redis.pcall(ARGV[1], ARGV[2])
if reply.err then
	return reply
end
for key, fields in pairs(kept) do
	for i = 1, #fields, 2 do
		redis.call('HSET', key, fields[i], fields[i + 1])
	end
end
return 1`

// flushArgs returns the script's call, for a connection to the pool's first database.
func (p *Pool) flushArgs(f flush, rev any) []any {
	command, mode, other := "FLUSHDB", "SYNC", any("")
	switch {
	case f.DB == AllDatabases && p.db == 0:
		command = "FLUSHALL"
	case f.DB > 0:
		other = p.db + f.DB
	}
	if f.Async {
		mode = "ASYNC"
	}
	return []any{"EVAL", flushScript, 0, command, mode, other, rev, keyspace.Control, keyspace.State, keyspace.Scripts}
}

// Flush empties one database, or AllDatabases, on every shard, and keeps what
// hashfold stores there. It is wrong while keys move; see [Pool.Flush].
// A server's refusal can be had from the error with errors.As and redis.Error.
func (e *Epoch) Flush(ctx context.Context, db int, async bool) error {
	// Connecting first makes it unlikely that only some shards are flushed.
	if err := all(e.nodes, func(i int, _ *node) error { return e.Client(i, 0).Ping(ctx).Err() }); err != nil {
		return err
	}
	args := e.pool.flushArgs(flush{db, async}, "")
	return all(e.nodes, func(i int, _ *node) error { return e.Client(i, 0).Do(ctx, args...).Err() })
}

// Flush is [Epoch.Flush] for a caller that is outside any epoch. While keys move
// it flushes behind a fence, so that no mover can bring a key back.
func (p *Pool) Flush(ctx context.Context, db int, async bool) error {
	for {
		e, err := p.Enter(ctx, 0)
		if err != nil {
			return err
		}
		if e.Moving() {
			e.Leave(0)
			_, err := p.Change(ctx, func(*Record) error { return nil }, func(c *pending) { c.Flush = &flush{db, async} })
			return err
		}
		err = e.Flush(ctx, db, async)
		if e.Leave(0); !errors.Is(err, ErrStale) {
			return err
		}
	}
}

// flushTimeout leaves room to free a large shard.
const flushTimeout = time.Minute

func (p *Pool) flushFenced(ctx context.Context, n *node, doc *document) error {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	return n.admin.Do(ctx, p.flushArgs(*doc.Pending.Flush, doc.rev())...).Err()
}
