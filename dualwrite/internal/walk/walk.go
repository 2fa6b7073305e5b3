// Package walk visits a rule's keys and fields a small page at a time, and runs
// Lua on them. It serves jobs, and requests that tour the whole pool.
package walk

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/keyspace"
)

// Entry is a legacy key and the place of its field.
type Entry struct {
	Key, Hash, Field []byte
}

// Entries returns those names that are legacy keys of a rule.
func Entries(rule *dualwrite.Mapping, names []string) []Entry {
	entries := make([]Entry, 0, len(names))
	var arena []byte
	for _, name := range names {
		key := []byte(name)
		if hash, field, ok := rule.Split(key, &arena); ok {
			entries = append(entries, Entry{key, hash, field})
		}
	}
	return entries
}

// Walk says what to look for in a database.
type Walk struct {
	// Match narrows the scan. It is optional.
	Match string
	// FieldsOf, if set, has the fields of this rule's hashes read as well.
	FieldsOf *dualwrite.Mapping
}

// Position is how far a walk has come on one shard. The zero value is the start.
type Position struct {
	// Cursor is SCAN's, for the page after the last.
	Cursor uint64 `json:"cursor,string"`
	// Open lists the last page's hashes that are yet to be read to their end.
	Open []openHash `json:"open,omitempty"`
	// Width is how many fields the last hashes had, on average.
	Width int `json:"width,omitempty"`
}

type openHash struct {
	Name   []byte `json:"name"`
	Cursor uint64 `json:"cursor,string"`
}

// Ended reports whether the step that returned p was the last.
func (p Position) Ended() bool { return p.Cursor == 0 && len(p.Open) == 0 }

// Page is what one step found. As with SCAN, whatever exists for the whole walk
// is found at least once.
type Page struct {
	// Names are keys of any kind, other than reserved ones.
	Names []string
	// Fields are those of the rule's hashes that stand for a legacy key.
	Fields []Entry
	// Foreign counts the fields that stand for none.
	Foreign int
	// Seen is about how many keys the server looked at.
	Seen int
	// Held is the longest time that one call took.
	Held time.Duration
}

// Step reads about size keys and size fields. A big hash takes many steps.
func (w Walk) Step(ctx context.Context, c *redis.Client, at Position, size int) (Page, Position, error) {
	var page Page
	if len(at.Open) == 0 {
		start := time.Now()
		names, next, err := c.Scan(ctx, at.Cursor, w.Match, int64(size)).Result()
		if err != nil {
			return page, at, fmt.Errorf("scanning: %w", err)
		}
		page = Page{Seen: len(names), Held: time.Since(start)}
		if w.Match != "" && next != 0 {
			page.Seen = max(page.Seen, size)
		}
		page.Names, at.Cursor, at.Open = slices.DeleteFunc(names, keyspace.Reserved[string]), next, nil
		for _, name := range page.Names {
			if w.FieldsOf != nil && w.FieldsOf.IsHash([]byte(name)) {
				at.Open = append(at.Open, openHash{Name: []byte(name)})
			}
		}
	}
	if len(at.Open) == 0 {
		return page, at, nil
	}
	at, err := w.readFields(ctx, c, at, size, &page)
	return page, at, err
}

func (w Walk) readFields(ctx context.Context, c *redis.Client, at Position, size int, page *Page) (Position, error) {
	n := 1
	if at.Width > 0 {
		n = min(max(size/at.Width, 1), len(at.Open))
	}
	pipe, scans := c.Pipeline(), make([]*redis.ScanCmd, n)
	for i, h := range at.Open[:n] {
		scans[i] = pipe.HScan(ctx, string(h.Name), h.Cursor, "", int64(max(size/n, 10)))
	}
	start := time.Now()
	_, _ = pipe.Exec(ctx) // each command holds its own error
	page.Held = max(page.Held, time.Since(start))

	var open []openHash
	for i, h := range at.Open[:n] {
		pairs, next, err := scans[i].Result()
		if WrongType(err) {
			continue
		} else if err != nil {
			return at, fmt.Errorf("scanning hash %s: %w", keyspace.Text(h.Name), err)
		}
		for field := range slices.Chunk(pairs, 2) {
			e := Entry{Hash: h.Name, Field: []byte(field[0])}
			var ok bool
			if e.Key, ok = w.FieldsOf.Join(e.Hash, e.Field); ok {
				page.Fields = append(page.Fields, e)
			} else {
				page.Foreign++
			}
		}
		if next != 0 {
			open = append(open, openHash{h.Name, next})
		}
	}
	// One page of small hashes says little about the next, so widths fall slowly.
	at.Width = max((len(page.Fields)+page.Foreign)/n, at.Width*3/4, 1)
	at.Open = append(open, at.Open[n:]...)
	return at, nil
}

// WrongType reports whether a key held another type than a command wanted.
func WrongType(err error) bool { return err != nil && redis.HasErrorPrefix(err, "WRONGTYPE") }
