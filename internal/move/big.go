package move

import (
	"context"
	"crypto/sha256"
	_ "embed" // for the scripts
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/keyspace"
)

// copyPrefix starts the name of a big key's partial copy. The copy's cursor is
// kept among the tickets under the same name, so movers share one copy, and
// carry on where a dead one stopped.
const copyPrefix = keyspace.Prefix + ":part:"

func copyName(key string) string { return fmt.Sprintf("%s%x", copyPrefix, sha256.Sum256([]byte(key))) }

// copied is the cursor of a copy that has all its pieces.
const copied = "end"

var (
	//go:embed lua/piece.lua
	pieceText string
	//go:embed lua/adopt.lua
	adoptText string

	pieceScript = redis.NewScript(pieceText)
	adoptScript = redis.NewScript(adoptText)
)

// What can come of one attempt on a big key.
var (
	errVoid  = errors.New("the ticket is void")
	errWhole = errors.New("the key cannot be copied in pieces")
)

// carryAll takes keys of any size through steps 1 to 4.
func (r *route) carryAll(ctx context.Context, keys []string, h *haul) error {
	if err := r.carry(ctx, keys, h); err != nil {
		return err
	}
	for _, key := range h.big {
		moved, err := r.carryBig(ctx, key)
		if err != nil {
			return err
		}
		h.moved += moved
	}
	h.big = nil
	return nil
}

// carryBig takes one key through steps 1 to 4, without holding either server
// for long. It returns 1 if this proxy moved the key.
func (r *route) carryBig(ctx context.Context, key string) (int64, error) {
	var h haul
	_, err, _ := r.slow.Do(fmt.Sprint("key ", r.db, " ", key), func() (any, error) {
		ctx := context.WithoutCancel(ctx) // other callers may share the outcome
		for attempt := r.inPieces; ; {
			claimed, err := r.claim(ctx, []string{key}, &h)
			if err != nil {
				return nil, err
			}
			switch err = attempt(ctx, claimed[0], &h); {
			case errors.Is(err, errWhole):
				attempt = r.whole
			case !errors.Is(err, errVoid):
				return nil, err
			}
		}
	})
	if err != nil {
		return 0, fmt.Errorf("key %s: %w", keyspace.Text(key), err)
	}
	return h.moved, nil
}

// whole moves a key as one payload.
func (r *route) whole(ctx context.Context, p parcel, h *haul) (err error) {
	if p.expiry, err = r.expiry(ctx, p.key); err != nil || p.expiry == gone {
		return err
	}
	if p.payload, err = r.from.client.Dump(ctx, p.key).Result(); errors.Is(err, redis.Nil) {
		return nil
	} else if err != nil {
		return r.from.fault(err)
	}
	lacking, err := r.deliver(ctx, []parcel{p}, h)
	if err == nil && len(lacking) > 0 {
		return errVoid
	}
	return err
}

// inPieces builds a copy under a reserved name, then renames it. The pieces fit
// together because nothing writes to the source.
func (r *route) inPieces(ctx context.Context, p parcel, h *haul) error {
	keys := []string{keyspace.Tickets, copyName(p.key), p.key}
	typ, err := r.from.client.Type(ctx, p.key).Result()
	if err != nil {
		return r.from.fault(err)
	}
	if typ == "none" {
		return r.discard(ctx, keys[1])
	}
	shape, ok := shapes[typ]
	if !ok {
		return errWhole
	}
	if err := r.copyPieces(ctx, p, keys, shape); err != nil {
		return err
	}

	// The length is read first: a key that is still there afterwards was whole.
	length, err := r.from.client.Do(ctx, shape.length, p.key).Int64()
	if err != nil {
		return r.from.fault(err)
	}
	expiry, err := r.expiry(ctx, p.key)
	if err != nil {
		return err
	}
	if expiry == gone {
		return r.discard(ctx, keys[1])
	}
	switch outcome, err := adoptScript.Run(ctx, r.to.client, keys, p.ticket, expiry, shape.length, length).Text(); {
	case err != nil:
		return r.to.fault(err)
	case outcome == "void":
		return errVoid
	case outcome == "short": // the copy was evicted, fields expired, or the source failed over
		return errWhole
	}
	return r.release(ctx, []string{p.key}, h)
}

func (r *route) copyPieces(ctx context.Context, p parcel, keys []string, shape shape) error {
	// A copy from another epoch may be of an older value.
	stamp := fmt.Sprintf("%d:%s:", r.ep.Record().Version, p.ticket)
	reader := pieceReader{client: r.from.client, key: p.key, count: 4, fieldExpiry: r.ep.Server(r.source).FieldExpiry}
	var from, to string // the first call only asks for the cursor
	var commands []any
	for {
		cursor, err := pieceScript.Run(ctx, r.to.client, keys, append([]any{p.ticket, stamp, from, to}, commands...)...).Text()
		switch {
		case errors.Is(err, redis.Nil):
			return errVoid
		case err != nil:
			return r.to.fault(err)
		case cursor == copied:
			return nil
		}
		if err := ending(r.ep); err != nil {
			return err
		}
		if cursor != to && to != "" {
			// Another proxy is copying too. Leave the work to it while it advances.
			time.Sleep(20 * time.Millisecond)
			if cursor != from {
				from, to, commands = cursor, cursor, nil
				continue
			}
		}
		at, err := strconv.ParseUint(cursor, 10, 64)
		if err != nil {
			return errWhole
		}
		piece, err := reader.read(ctx, shape, at)
		if err != nil {
			return r.from.fault(err)
		}
		from, to, commands = cursor, strconv.FormatUint(piece.next, 10), piece.commands
		if piece.next == 0 {
			to = copied
		}
	}
}

// discard drops the partial copy of a key that the source no longer has.
func (r *route) discard(ctx context.Context, name string) error {
	pipe := r.to.client.Pipeline()
	pipe.HDel(ctx, keyspace.Tickets, name)
	pipe.Unlink(ctx, name)
	if _, err := pipe.Exec(ctx); err != nil {
		return r.to.fault(err)
	}
	return nil
}

// expiry returns a source key's expiry in Unix milliseconds, 0 for none, or gone.
func (r *route) expiry(ctx context.Context, key string) (int64, error) {
	exact := r.ep.Server(r.source).ExpireTime
	command := "PTTL"
	if exact {
		command = "PEXPIRETIME"
	}
	pipe := r.from.client.Pipeline()
	now, reply := pipe.Time(ctx), pipe.Do(ctx, command, key)
	if _, err := pipe.Exec(ctx); err != nil {
		return 0, r.from.fault(err)
	}
	switch n, _ := reply.Int64(); {
	case n == -1:
		return 0, nil
	case n < 0 || exact:
		return n, nil
	default:
		return now.Val().UnixMilli() + n, nil
	}
}
