package proxy

import (
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/resp"
)

func init() {
	plan(map[string]planner{"scan": planScan})
	handle(map[string]handler{"scan": (*session).scan})
}

// cursor is where a scan has got to. It holds everything, so any proxy can go on from it.
//
//	63          20 19       11   10    9     0
//	[ backend's  ] [ version ] [again] [shard]
type cursor struct {
	backend uint64
	version uint64 // the epoch's era, mod 512
	again   bool   // this is the second pass
	shard   int
}

const versions = 512

func parseCursor(n uint64) cursor {
	return cursor{backend: n >> 20, version: n >> 11 % versions, again: n>>10&1 == 1, shard: int(n % 1024)}
}

func (c cursor) number() uint64 {
	n := c.backend<<20 | c.version<<11 | uint64(c.shard)
	if c.again {
		n |= 1 << 10
	}
	return n
}

// in returns the cursor to use in an epoch. After a change keys may be
// anywhere, so the scan starts again; SCAN is allowed to repeat keys.
func (c cursor) in(ep *control.Epoch) cursor {
	if version := ep.Era() % versions; c.version != version || c.shard >= ep.NumShards() {
		return cursor{version: version}
	}
	return c
}

// after returns the next cursor, given the backend's. A job moves or folds each
// key once, so a second pass finds those that slipped past the first.
func (c cursor) after(backend uint64, ep *control.Epoch) cursor {
	switch c.backend = backend; {
	case backend != 0:
	case c.shard+1 < ep.NumShards():
		c.shard++
	case !c.again && (ep.Moving() || len(ep.Record().Jobs) > 0):
		c.shard, c.again = 0, true
	default:
		return cursor{}
	}
	return c
}

type scanOptions struct {
	pattern string
	count   int64
	kind    []byte
}

func parseScan(args [][]byte) (o scanOptions, refusal []byte) {
	o = scanOptions{pattern: "*", count: 10}
	for option := range slices.Chunk(args, 2) {
		var ok bool
		switch {
		case len(option) < 2:
			return o, errSyntax
		case resp.Is(option[0], "match"):
			o.pattern = string(option[1])
		case resp.Is(option[0], "type"):
			o.kind = option[1]
		case !resp.Is(option[0], "count"):
			return o, errSyntax
		default:
			if o.count, ok = resp.ParseInt(option[1]); !ok {
				return o, errInteger
			} else if o.count < 1 {
				return o, errSyntax
			}
		}
	}
	return o, nil
}

// planScan reads one page of one shard.
func planScan(b *batch, r *request) {
	n, err := strconv.ParseUint(string(r.Args[1]), 10, 64)
	if err != nil {
		r.reply = failure("ERR invalid cursor")
		return
	}
	o, refusal := parseScan(r.Args[2:])
	if r.reply = refusal; refusal != nil {
		return
	}
	at := parseCursor(n).in(b.epoch)
	c := standIn(r, "SCAN", itoa(at.backend))
	c.Args = append(c.Args, r.Args[2:]...)
	if b.rules.In(r.db) && (o.kind == nil || resp.Is(o.kind, "string")) {
		c = standIn(r, "EVAL", b.rules.ListScript(r.db), "0", "scan", o.pattern, itoa(at.backend), itoa(uint64(o.count)), strconv.Itoa(min(len(o.kind), 1)))
	}
	b.add(r, at.shard, c)
	r.merge = func(b *batch, _ *request, parts []part) []byte {
		if resp.IsError(parts[0].reply) {
			return parts[0].reply
		}
		next, page := resp.Cut(resp.Inside(parts[0].reply))
		backend, _ := strconv.ParseUint(string(resp.Text(next)), 10, 64)
		return scanReply(at.after(backend, b.epoch).number(), visible(nil, page, o.pattern))
	}
}

func scanReply(cursor uint64, names [][]byte) []byte {
	return join(redcon.AppendArray(redcon.AppendBulkString(redcon.AppendArray(nil, 2), itoa(cursor)), len(names)), names)
}

// scan goes on to the next shard when one ends with the page unfilled, so that
// a small keyspace comes in one call, as it would from one Redis.
func (s *session) scan(r *request) []byte {
	o, _ := parseScan(r.Args[2:])
	step := request{Command: made(slices.Clone(r.Args)...)}
	var names [][]byte
	for {
		reply := s.do(&step)
		if resp.IsError(reply) {
			return reply
		}
		next, page := resp.Cut(resp.Inside(reply))
		names, step.Args[1] = slices.AppendSeq(names, resp.Elements(page)), resp.Text(next)
		if n, _ := strconv.ParseUint(string(step.Args[1]), 10, 64); n == 0 || parseCursor(n).backend != 0 || int64(len(names)) >= o.count {
			return scanReply(n, names)
		}
	}
}
