package control

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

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
// ARGV: the command, its mode, the database to run it in, and the revision at
// which alone to flush, if any. That stops a proxy that froze in mid-change.
// A user who may not SELECT is in database 0 already.
const flushScript = `
local home = %d
redis.pcall('SELECT', home)
if ARGV[4] ~= '' and redis.call('HGET', ARGV[5], 'rev') ~= ARGV[4] then
	return 0
end
local kept = {}
if tonumber(ARGV[3]) ~= home then
	redis.call('SELECT', ARGV[3])
else
	for i = 5, #ARGV do
		kept[ARGV[i]] = redis.pcall('HGETALL', ARGV[i])
	end
end
local reply = redis.pcall(ARGV[1], ARGV[2])
if not reply.err then
	for key, fields in pairs(kept) do
		for i = 1, #fields, 2 do
			redis.call('HSET', key, fields[i], fields[i + 1])
		end
	end
end
return reply`

// FlushCommand returns what [Epoch.Flush] sends to each shard. It can run in any
// database and inside MULTI, and its reply is that of FLUSHDB or FLUSHALL.
func (p *Pool) FlushCommand(db int, async bool) []string { return p.flushCommand(flush{db, async}, "") }

func (p *Pool) flushCommand(f flush, rev string) []string {
	command, mode := "FLUSHDB", "SYNC"
	if f.DB == AllDatabases && p.db == 0 {
		command = "FLUSHALL"
	}
	if f.Async {
		mode = "ASYNC"
	}
	return []string{
		"EVAL", fmt.Sprintf(flushScript, p.db), "0", command, mode, strconv.Itoa(p.db + max(f.DB, 0)), rev,
		keyspace.Control, keyspace.State, keyspace.Scripts,
	}
}

// run sends a command whose reply matters only if it is an error.
func run(ctx context.Context, client *redis.Client, words []string) error {
	args := make([]any, len(words))
	for i, word := range words {
		args[i] = word
	}
	return client.Do(ctx, args...).Err()
}

// Flush empties one database, or AllDatabases, on every shard, and keeps what
// hashfold stores there. It is wrong while keys move; see [Pool.Flush].
// A server's refusal can be had from the error with errors.As and redis.Error.
func (e *Epoch) Flush(ctx context.Context, db int, async bool) error {
	// Connecting first makes it unlikely that only some shards are flushed.
	if err := all(e.nodes, func(i int, _ *node) error { return e.Client(i, 0).Ping(ctx).Err() }); err != nil {
		return err
	}
	command := e.pool.FlushCommand(db, async)
	return all(e.nodes, func(i int, _ *node) error { return run(ctx, e.Client(i, 0), command) })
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
	return run(ctx, n.admin, p.flushCommand(*doc.Pending.Flush, strconv.FormatUint(doc.rev(), 10)))
}
