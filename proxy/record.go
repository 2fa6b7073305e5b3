package proxy

import (
	"math"
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/resp"
	"github.com/hashfold/hashfold/internal/stats"
)

func init() {
	handle(map[string]handler{
		"slowlog|get":   (*session).slowlog,
		"slowlog|len":   func(s *session, _ *request) []byte { return integer(s.server.stats.SlowlogLen()) },
		"slowlog|reset": func(s *session, _ *request) []byte { s.server.stats.ResetSlowlog(); return okReply },
		"slowlog|help":  help("SLOWLOG"),
	})
}

// record counts answered requests, and returns the size of their replies. b may be nil.
func (s *session) record(requests []request, b *batch, start time.Duration) (size int) {
	now := s.server.now()
	counts := s.server.stats.Open(int(s.id), now-start)
	in := 0
	for i := range requests {
		r := &requests[i]
		if in, size = in+r.size, size+len(r.reply); r.Spec == nil {
			continue
		}
		counts.Command(r.Spec.ID, len(r.reply) > 0 && r.reply[0] == '-')
		if r.Spec.Single() && len(r.Args) > 1 && !r.answered {
			counts.Key(r.db, r.Args[1], max(r.size, len(r.reply)))
		}
	}
	if b != nil {
		for _, l := range b.lanes {
			counts.Shard(l.shard, b.epoch.Shard(l.shard).Name, l.parts, l.failures)
		}
	}
	counts.Bytes(in, size)
	counts.Close()
	s.lastActive.Store(int64(now))
	if last := requests[len(requests)-1].Spec; last != s.lastCommand.Load() {
		s.lastCommand.Store(last)
	}
	if s.server.stats.Slow(now - start) {
		s.logSlow(requests, now-start)
	}
	return size
}

// logSlow blames the largest request of a slow batch, since they all waited together.
func (s *session) logSlow(requests []request, elapsed time.Duration) {
	r := slices.MaxFunc(requests, func(a, b request) int { return a.size + len(a.reply) - b.size - len(b.reply) })
	if r.Spec == nil {
		return
	}
	args := r.Args
	if slices.Contains([]string{"auth", "hello", "config|set", "hashfold"}, r.Spec.Name) || r.Spec.Kind == command.Refused {
		args = [][]byte{args[0], []byte("(redacted)")}
	}
	s.server.stats.AddSlow(stats.SlowEntry{Time: time.Now(), Duration: elapsed, Args: args, Addr: s.addr(), Name: s.name})
}

func (s *session) slowlog(r *request) []byte {
	count := int64(10)
	if len(r.Args) > 3 {
		return errSyntax
	} else if len(r.Args) == 3 {
		var ok bool
		if count, ok = resp.ParseInt(r.Args[2]); !ok || count < -1 {
			return failure("ERR count should be greater than or equal to -1")
		}
	}
	entries := s.server.stats.Slowlog(int(min(count, math.MaxInt32)))
	out := redcon.AppendArray(nil, len(entries))
	for _, e := range entries {
		out = redcon.AppendInt(redcon.AppendArray(out, 6), e.ID)
		out = redcon.AppendInt(redcon.AppendInt(out, e.Time.Unix()), e.Duration.Microseconds())
		out = redcon.AppendArray(out, len(e.Args))
		for _, arg := range e.Args {
			out = redcon.AppendBulk(out, arg)
		}
		out = redcon.AppendBulkString(redcon.AppendBulkString(out, e.Addr), e.Name)
	}
	return out
}
