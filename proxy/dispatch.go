package proxy

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tidwall/redcon"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/resp"
)

// request is one command on its way through a session.
type request struct {
	dualwrite.Command
	db   int
	size int
	// answered says that reply was known without routing.
	answered bool
	reply    []byte

	// Set by the plan: its parts in the batch, and how to make one reply of theirs.
	first, parts int32
	merge        merger
	owners       int32 // where its keys start in the batch's owners
}

// A handler serves a command by itself, between batches. It returns the reply,
// or nil if it has seen to that.
type handler func(s *session, r *request) []byte

// A planner adds a command's parts to a batch.
type planner func(b *batch, r *request)

// By command id. A command with neither is planned by its kind.
var (
	handlers [command.MaxID]handler
	planners [command.MaxID]planner
)

func handle(table map[string]handler) {
	for name, h := range table {
		handlers[command.Must(name).ID] = h
	}
}

func plan(table map[string]planner) {
	for name, p := range table {
		planners[command.Must(name).ID] = p
	}
}

var (
	okReply = []byte(resp.OK)
	pong    = []byte("+PONG\r\n")

	errSyntax  = failure("ERR syntax error")
	errInteger = failure("ERR value is not an integer or out of range")

	ping, echo = command.Must("ping"), command.Must("echo")
)

func failure(text string) []byte { return redcon.AppendError(nil, text) }

func arityError(name string) []byte {
	return failure("ERR wrong number of arguments for '" + name + "' command")
}

func integer[T int | int64](n T) []byte { return redcon.AppendInt(nil, int64(n)) }

// dispatch decides how r is served. It returns r's handler, or nil if r joins the batch.
func (s *session) dispatch(r *request) handler {
	spec := command.Lookup(r.Args[0])
	if spec != nil && spec.Kind <= command.Script && spec.Flags&(s.denied|command.Blocking) == 0 &&
		spec.ArityOK(len(r.Args)) && !spec.Container() && !s.parser.Stranger && s.tx == nil && s.subscriber == nil && s.watch == nil {
		r.Spec = spec
		return nil
	}
	refusal := s.resolve(r, spec)
	switch spec = r.Spec; {
	case spec != nil && spec.Flags.Has(command.Hangup):
		return func(s *session, _ *request) []byte { s.kill(); return nil }
	case refusal != nil && s.tx != nil:
		return s.refuseQueued(r, refusal)
	case refusal != nil:
		r.answered, r.reply = true, refusal
	case s.tx != nil && !actsAtOnce(spec):
		return (*session).enqueue
	case spec == ping || spec == echo:
		r.answered, r.reply = true, s.greet(r)
	case handlers[spec.ID] != nil:
		return handlers[spec.ID]
	case spec.Flags.Has(command.Blocking) && timeoutAt(&r.Command) > 0:
		return (*session).block
	case spec.Kind == command.AllShards:
		return (*session).do
	case s.watch != nil && spec.Type == command.Hash:
		return (*session).watchFields
	}
	return nil
}

// resolve sets r.Spec if the command is known, and returns any refusal, as Redis orders them.
func (s *session) resolve(r *request, spec *command.Spec) []byte {
	if spec == nil {
		if spec = s.learn(r.Args[0]); spec == nil {
			return unknownCommand(r.Args)
		}
	}
	if r.Spec = spec.Resolve(r.Args); r.Spec == nil {
		return failure(fmt.Sprintf("ERR unknown subcommand '%s'. Try %s HELP.", clip(r.Args[1], 128), spec.Title()))
	}
	switch spec = r.Spec; {
	case !spec.ArityOK(len(r.Args)):
		return arityError(spec.Name)
	case s.parser.Stranger && !spec.Flags.Has(command.NoAuth):
		return failure("NOAUTH Authentication required.")
	case spec.Flags&s.denied != 0:
		return failure(fmt.Sprintf("NOPERM this user has no permissions to run the '%s' command: its role is %s", spec.Name, s.role))
	case s.tx != nil && !queueable(spec):
		return failure("ERR Command not allowed inside a transaction")
	case spec.Kind == command.Refused:
		return failure(spec.Refusal())
	case s.listening() && !whileListening(spec):
		return failure("ERR Can't execute '" + spec.Name + "': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context")
	}
	return nil
}

func unknownCommand(args [][]byte) []byte {
	var quoted []byte
	for _, arg := range args[1:] {
		if len(quoted) >= 128 {
			break
		}
		quoted = fmt.Appendf(quoted, "'%s' ", clip(arg, 128-len(quoted)))
	}
	return failure(fmt.Sprintf("ERR unknown command '%s', with args beginning with: %s", clip(args[0], 128), quoted))
}

// clip shortens text as C's %.*s does.
func clip(text []byte, most int) []byte {
	text, _, _ = bytes.Cut(text[:min(len(text), most)], []byte{0})
	return text
}

// greet answers PING and ECHO.
func (s *session) greet(r *request) []byte {
	switch stuck := s.server.stuckReply(); {
	case stuck != nil:
		return stuck
	case len(r.Args) > 2:
		return arityError("ping")
	case s.listening():
		return redcon.AppendBulk([]byte("*2\r\n$4\r\npong\r\n"), bytes.Join(r.Args[1:], nil))
	case len(r.Args) == 1:
		return pong
	}
	return redcon.AppendBulk(nil, r.Args[1])
}

// learner holds the commands that only the backends know.
type learner struct {
	known command.Learned
	mu    sync.Mutex // held while asking
	asked time.Time
}

// learn looks for a command that the table lacks. A module can be loaded at
// any time, so a miss asks a backend again, but not often.
func (s *session) learn(name []byte) *command.Spec {
	l := &s.server.learner
	if spec := l.known.Lookup(name); spec != nil || s.parser.Stranger {
		return spec
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.asked) > 10*time.Second {
		ctx, cancel := context.WithTimeout(s.server.ctx, time.Second)
		defer cancel()
		pool := s.server.linksOf(s.server.pool.Current())
		if err := l.known.Load(ctx, pool.free(pool.anyShard())); err != nil {
			s.server.log.Warn("cannot learn the backend's commands", "err", err)
		}
		l.asked = time.Now()
	}
	return l.known.Lookup(name)
}
