package proxy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/redcon"

	"github.com/hashfold/hashfold/internal/resp"
)

// The CLIENT commands concern the proxy's own clients.
func init() {
	handle(map[string]handler{
		"client|id":       func(s *session, _ *request) []byte { return integer(s.id) },
		"client|getname":  (*session).getName,
		"client|setname":  (*session).setName,
		"client|setinfo":  (*session).setInfo,
		"client|info":     func(s *session, r *request) []byte { return s.describe(r, []*session{s}) },
		"client|list":     (*session).listClients,
		"client|kill":     (*session).killClients,
		"client|unblock":  (*session).unblockClient,
		"client|reply":    (*session).setReplies,
		"client|no-evict": (*session).noEvict,
		"client|help":     help("CLIENT"),
	})
}

type replyMode uint8

const (
	replyOn replyMode = iota
	replyOff
	replySkip
)

var errClientName = failure("ERR Client names cannot contain spaces, newlines or special characters.")

func printable(name []byte) bool {
	return !slices.ContainsFunc(name, func(c byte) bool { return c < '!' || c > '~' })
}

func (s *session) getName(*request) []byte {
	if s.name == "" {
		return s.protocol.Null(nil)
	}
	return redcon.AppendBulkString(nil, s.name)
}

func (s *session) setName(r *request) []byte {
	if !printable(r.Args[2]) {
		return errClientName
	}
	s.edit(func(p *profile) { p.name = string(r.Args[2]) })
	return okReply
}

func (s *session) setInfo(r *request) []byte {
	attribute, value := r.Args[2], r.Args[3]
	target := &s.libName
	if resp.Is(attribute, "lib-ver") {
		target = &s.libVersion
	} else if !resp.Is(attribute, "lib-name") {
		return failure(fmt.Sprintf("ERR Unrecognized option '%s'", clip(attribute, 128)))
	}
	if !printable(value) {
		return failure(fmt.Sprintf("ERR %s cannot contain spaces, newlines or special characters.", attribute))
	}
	s.edit(func(*profile) { *target = string(value) })
	return okReply
}

func (s *session) setReplies(r *request) []byte {
	switch mode := r.Args[2]; {
	case resp.Is(mode, "on"):
		s.replies = replyOn
		return okReply
	case resp.Is(mode, "off"):
		s.replies = replyOff
	case !resp.Is(mode, "skip"):
		return errSyntax
	case s.replies != replyOff:
		s.replies = replySkip
	}
	return nil
}

// noEvict agrees, because the proxy never evicts a client for a backend's memory.
func (s *session) noEvict(r *request) []byte {
	if !resp.Is(r.Args[2], "on") && !resp.Is(r.Args[2], "off") {
		return errSyntax
	}
	return okReply
}

func (s *session) snapshot() profile {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.profile
}

// describe keeps the buffer fields that the proxy has no figure for, because client libraries require them.
func (s *session) describe(r *request, clients []*session) []byte {
	s.lastCommand.Store(r.Spec)
	var b strings.Builder
	for _, c := range clients {
		p, flags, last := c.snapshot(), "", "NULL"
		for i, on := range []bool{p.subscriptions != [topicKinds]int{}, p.queued >= 0, c.blocked.Load() != nil} {
			if on {
				flags += "Pxb"[i : i+1]
			}
		}
		if flags == "" {
			flags = "N"
		}
		if spec := c.lastCommand.Load(); spec != nil {
			last = spec.Name
		}
		fmt.Fprintf(&b, "id=%d addr=%s laddr=%s fd=-1 name=%s age=%d idle=%d flags=%s db=%d sub=%d psub=%d ssub=%d multi=%d "+
			"qbuf=0 qbuf-free=0 argv-mem=0 obl=0 oll=0 omem=%d tot-mem=%d cmd=%s user=%s redir=-1 resp=%d lib-name=%s lib-ver=%s\n",
			c.id, c.addr(), c.conn.LocalAddr(), p.name, (s.server.now()-c.born)/time.Second, c.idle()/time.Second, flags, p.db,
			p.subscriptions[channels], p.subscriptions[patterns], p.subscriptions[shardChannels], p.queued,
			c.conn.Backlog(), c.conn.Backlog(), last, p.user, p.protocol, p.libName, p.libVersion)
	}
	return s.protocol.Verbatim(nil, b.String())
}

// clientFilter returns the test for one option of CLIENT KILL or LIST.
func (s *session) clientFilter(option, value []byte) (test func(*session) bool, refusal []byte) {
	text := string(value)
	number, isNumber := resp.ParseInt(value)
	switch strings.ToLower(string(option)) {
	case "id":
		if !isNumber || number < 1 {
			return nil, failure("ERR client-id should be greater than 0")
		}
		return func(c *session) bool { return c.id == number }, nil
	case "maxage":
		if !isNumber {
			return nil, errInteger
		}
		return func(c *session) bool { return int64((s.server.now()-c.born)/time.Second) >= number }, nil
	case "addr":
		return func(c *session) bool { return c.addr() == text }, nil
	case "laddr":
		return func(c *session) bool { return c.conn.LocalAddr().String() == text }, nil
	case "user":
		return func(c *session) bool { return c.snapshot().user == text }, nil
	case "type":
		kind := strings.ToLower(text)
		if !slices.Contains([]string{"normal", "pubsub", "master", "replica", "slave"}, kind) {
			return nil, failure(fmt.Sprintf("ERR Unknown client type '%s'", clip(value, 128)))
		}
		return func(c *session) bool {
			if c.snapshot().subscriptions != [topicKinds]int{} {
				return kind == "pubsub"
			}
			return kind == "normal"
		}, nil
	}
	return nil, errSyntax
}

func (s *session) listClients(r *request) []byte {
	clients, options := s.server.allSessions(), r.Args[2:]
	switch {
	case len(options) == 2 && resp.Is(options[0], "type"):
		test, refusal := s.clientFilter(options[0], options[1])
		if refusal != nil {
			return refusal
		}
		clients = slices.DeleteFunc(clients, func(c *session) bool { return !test(c) })
	case len(options) > 1 && resp.Is(options[0], "id"):
		clients = nil
		for _, arg := range options[1:] {
			id, ok := resp.ParseInt(arg)
			if !ok {
				return failure("ERR Invalid client ID")
			}
			if c := s.server.session(id); c != nil {
				clients = append(clients, c)
			}
		}
	case len(options) > 0:
		return errSyntax
	}
	return s.describe(r, clients)
}

func (s *Server) session(id int64) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sessions[id]
}

func (s *session) killClients(r *request) []byte {
	options, oldForm := r.Args[2:], len(r.Args) == 3
	if oldForm {
		options = words("addr", string(options[0]), "skipme", "no")
	}
	clients, skipMe := s.server.allSessions(), true
	for option := range slices.Chunk(options, 2) {
		if len(option) < 2 {
			return errSyntax
		}
		if resp.Is(option[0], "skipme") && (resp.Is(option[1], "yes") || resp.Is(option[1], "no")) {
			skipMe = resp.Is(option[1], "yes")
			continue
		}
		test, refusal := s.clientFilter(option[0], option[1])
		if refusal != nil {
			return refusal
		}
		clients = slices.DeleteFunc(clients, func(c *session) bool { return !test(c) })
	}
	clients = slices.DeleteFunc(clients, func(c *session) bool { return c == s && skipMe || c.killed.Load() })
	for _, c := range clients {
		if c == s {
			s.quitting = true
		} else {
			c.kill()
		}
	}
	switch {
	case !oldForm:
		return integer(len(clients))
	case len(clients) == 0:
		return failure("ERR No such client")
	}
	return okReply
}

func (s *session) unblockClient(r *request) []byte {
	why := errTimeUp
	switch {
	case len(r.Args) > 4:
		return errSyntax
	case len(r.Args) == 4 && resp.Is(r.Args[3], "error"):
		why = errUnblocked
	case len(r.Args) == 4 && !resp.Is(r.Args[3], "timeout"):
		return failure("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")
	}
	id, ok := resp.ParseInt(r.Args[2])
	if !ok {
		return errInteger
	}
	if c := s.server.session(id); c != nil {
		if b := c.blocked.Load(); b != nil && b.onKeys {
			b.cancel(why)
			<-b.done
			return integer(1)
		}
	}
	return integer(0)
}
