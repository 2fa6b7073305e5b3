package control

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/keyspace"
)

// The spare is a copy of the record inside a function library, where neither
// FLUSHALL nor eviction reaches it. Servers before 7.0 have none.

// LibraryPrefix starts the name of the spare's library, and of its one function.
// The pool's backend database follows, since pools may share servers.
const LibraryPrefix = keyspace.Prefix + "control_"

// Library returns the name of this pool's spare.
func (p *Pool) Library() string { return LibraryPrefix + strconv.Itoa(p.db) }

// LibrarySource returns the spare as FUNCTION LOAD takes it. The pool puts a
// lost spare back by itself, within seconds.
func (p *Pool) LibrarySource() string { return p.spareSource(p.Current().doc) }

func (p *Pool) spareSource(doc *document) string {
	return fmt.Sprintf(`#!lua name=%[1]s
redis.register_function{function_name='%[1]s', flags={'no-writes'}, callback=function() return '%[2]s' end}`,
		p.Library(), base64.StdEncoding.EncodeToString([]byte(doc.encode())))
}

// readSpare returns "" if there is no spare.
func (p *Pool) readSpare(ctx context.Context, k keeper) (string, error) {
	coded, err := k.call(ctx, keyspace.Control, "FCALL_RO", p.Library(), 0).Text()
	if denied(err) || refused(err, "ERR") || errors.Is(err, redis.Nil) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	text, err := base64.StdEncoding.DecodeString(coded)
	return string(text), err
}

// keepSpares brings the spares of nodes up to a committed document, as far as
// they allow.
func (p *Pool) keepSpares(ctx context.Context, nodes []*node, doc *document) {
	each(nodes, func(_ int, n *node) error {
		if t := n.traits.Load(); !n.up() || t != nil && !t.ExpireTime {
			return nil // functions came with the same release as PEXPIRETIME
		}
		text, err := p.readSpare(ctx, n)
		if err != nil {
			return err
		}
		if held, err := decode(text); errors.Is(err, ErrTooNew) || err == nil && (held.Pool != doc.Pool || held.rev() >= doc.rev()) {
			return nil
		}
		err = n.do(ctx, "FUNCTION", "LOAD", "REPLACE", p.spareSource(doc)).Err()
		if text != "" && refused(err, "OOM") {
			// No spare is better than an old one.
			err = n.do(ctx, "FUNCTION", "DELETE", p.Library()).Err()
		}
		return err
	})
}

// forgetting tells an operator how to take a server out of its pool by hand.
func (p *Pool) forgetting() string {
	return fmt.Sprintf("run DEL %s %s in database %d, and FUNCTION DELETE %s", keyspace.Control, keyspace.State, p.db, p.Library())
}
