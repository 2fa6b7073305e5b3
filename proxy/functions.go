package proxy

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/resp"
)

// Every shard has every library. The control record's spare is one too, which clients do not see.
func init() {
	plan(map[string]planner{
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
