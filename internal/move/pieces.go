package move

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"
)

const (
	// pieceItems and pieceBytes are what one piece of a big key aims at.
	pieceItems = 1000
	pieceBytes = 128 << 10
	// commandArgs keeps a command within what Lua can unpack. It is even.
	commandArgs = 2000
)

// shape says how to take a type apart. Streams and modules' types have none:
// only DUMP keeps all of their state.
type shape struct {
	length string // the command that measures a value
	read   func(r *pieceReader, ctx context.Context, at uint64, p *piece) error
}

var shapes = map[string]shape{
	"string": {"STRLEN", (*pieceReader).text},
	"list":   {"LLEN", (*pieceReader).list},
	"set":    {"SCARD", (*pieceReader).set},
	"zset":   {"ZCARD", (*pieceReader).sortedSet},
	"hash":   {"HLEN", (*pieceReader).hash},
}

// piece is part of a value, as the commands that rebuild it.
type piece struct {
	commands []any  // in the form that piece.lua takes
	next     uint64 // 0 after the last piece
	bytes    int
}

func (p *piece) add(command string, args []string) {
	for some := range slices.Chunk(args, commandArgs) {
		p.commands = append(p.commands, 1+len(some), command)
		for _, arg := range some {
			p.commands = append(p.commands, arg)
			p.bytes += len(arg)
		}
	}
}

// pieceReader reads one big key from its source.
type pieceReader struct {
	client      *redis.Client
	key         string
	fieldExpiry bool
	count       int64 // items to ask for; follows their size
}

func (r *pieceReader) read(ctx context.Context, s shape, at uint64) (piece, error) {
	var p piece
	err := s.read(r, ctx, at, &p)
	r.count = max(1, min(pieceItems, 4*r.count, r.count*pieceBytes/int64(p.bytes+1)))
	return p, err
}

func (r *pieceReader) text(ctx context.Context, at uint64, p *piece) error {
	text, err := r.client.GetRange(ctx, r.key, int64(at), int64(at)+pieceBytes-1).Result()
	p.add("APPEND", []string{text})
	if len(text) == pieceBytes {
		p.next = at + pieceBytes
	}
	return err
}

func (r *pieceReader) list(ctx context.Context, at uint64, p *piece) error {
	items, err := r.client.LRange(ctx, r.key, int64(at), int64(at)+r.count-1).Result()
	p.add("RPUSH", items)
	if int64(len(items)) == r.count {
		p.next = at + uint64(r.count)
	}
	return err
}

func (r *pieceReader) set(ctx context.Context, at uint64, p *piece) error {
	members, next, err := r.client.SScan(ctx, r.key, at, "", r.count).Result()
	p.add("SADD", members)
	p.next = next
	return err
}

func (r *pieceReader) sortedSet(ctx context.Context, at uint64, p *piece) error {
	// Scores stay text, which loses no precision.
	pairs, err := r.client.Do(ctx, "ZRANGE", r.key, at, int64(at)+r.count-1, "WITHSCORES").StringSlice()
	for pair := range slices.Chunk(pairs, 2) {
		slices.Reverse(pair)
	}
	p.add("ZADD", pairs)
	if int64(len(pairs)) == 2*r.count {
		p.next = at + uint64(r.count)
	}
	return err
}

func (r *pieceReader) hash(ctx context.Context, at uint64, p *piece) error {
	pairs, next, err := r.client.HScan(ctx, r.key, at, "", r.count).Result()
	p.add("HSET", pairs)
	p.next = next
	if err != nil || !r.fieldExpiry || len(pairs) == 0 {
		return err
	}
	fields := make([]string, len(pairs)/2)
	for i := range fields {
		fields[i] = pairs[2*i]
	}
	expiries, err := r.client.HPExpireTime(ctx, r.key, fields...).Result()
	for i, expiry := range expiries {
		if expiry == gone {
			p.add("HDEL", fields[i:i+1])
		} else if expiry >= 0 {
			p.commands = append(p.commands, 5, "HPEXPIREAT", expiry, "FIELDS", 1, fields[i])
		}
	}
	return err
}
