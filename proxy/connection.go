package proxy

import (
	"context"
	"strings"

	"github.com/tidwall/redcon"

	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/resp"
)

func init() {
	agreed := func(*session, *request) []byte { return okReply }
	handle(map[string]handler{
		"ping": (*session).greet, "echo": (*session).greet,
		"quit":     func(s *session, _ *request) []byte { s.quitting = true; return okReply },
		"reset":    (*session).reset,
		"select":   (*session).selectDB,
		"readonly": agreed, "readwrite": agreed,
		"role":     func(*session, *request) []byte { return []byte("*3\r\n$6\r\nmaster\r\n:0\r\n*0\r\n") },
		"hashfold": (*session).operate,
	})
}

var errDatabase = failure("ERR DB index is out of range")

func (s *session) database(arg []byte) (db int, refusal []byte) {
	n, ok := resp.ParseInt(arg)
	switch {
	case !ok:
		return 0, errInteger
	case n < 0 || n >= int64(s.server.pool.Current().Databases()):
		return 0, errDatabase
	}
	return int(n), nil
}

func (s *session) selectDB(r *request) []byte {
	db, refusal := s.database(r.Args[1])
	if refusal != nil {
		return refusal
	}
	s.edit(func(p *profile) { p.db = db })
	return okReply
}

func (s *session) reset(*request) []byte {
	s.endTransaction()
	if s.subscriber != nil {
		s.subscriber.close()
		s.subscriber = nil
	}
	s.edit(func(p *profile) {
		*p = profile{protocol: resp.V2, queued: -1, libName: p.libName, libVersion: p.libVersion}
	})
	s.replies = replyOn
	s.checkLogin()
	return []byte("+RESET\r\n")
}

// operate runs an operator's command, which can take long.
func (s *session) operate(r *request) []byte {
	verb, body := string(r.Args[1]), append([]byte(nil), r.Args[2]...)
	s.background(false, func(ctx context.Context) []byte {
		reply, err := s.server.options.Operate(ctx, verb, body)
		if err != nil {
			return failure("ERR " + err.Error())
		}
		return redcon.AppendBulk(nil, reply)
	})
	return nil
}

// help lists the subcommands that the proxy serves.
func help(container string) handler {
	return func(*session, *request) []byte {
		lines := []string{container + " <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"}
		for _, spec := range command.All() {
			if sub, ok := strings.CutPrefix(spec.Title(), container+" "); ok && spec.Kind != command.Refused {
				lines = append(lines, sub)
			}
		}
		out := redcon.AppendArray(nil, len(lines))
		for _, line := range lines {
			out = redcon.AppendString(out, line)
		}
		return out
	}
}
