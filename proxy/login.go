package proxy

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"slices"

	"github.com/tidwall/redcon"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/config"
	"github.com/hashfold/hashfold/internal/resp"
)

const defaultUser = "default"

func init() {
	handle(map[string]handler{
		"auth":       (*session).auth,
		"hello":      (*session).hello,
		"acl|whoami": func(s *session, _ *request) []byte { return redcon.AppendBulkString(nil, s.user) },
	})
}

var errWrongPass = failure("WRONGPASS invalid username-password pair or user is disabled.")

func (s *Settings) account(name string) *config.Account {
	if i := slices.IndexFunc(s.Accounts, func(a config.Account) bool { return a.Name == name }); i >= 0 {
		return &s.Accounts[i]
	}
	return nil
}

// shutOutBy reports whether settings take away the user of a session that has one, or bring in passwords.
func (s *session) shutOutBy(settings *Settings) bool {
	return len(settings.Accounts) > 0 && (s.anonymous || settings.account(s.user) == nil)
}

// checkLogin sets what the session may do from its user and the settings.
func (s *session) checkLogin() {
	switch {
	case len(s.settings.Accounts) == 0:
		s.edit(func(p *profile) { p.user = defaultUser })
		s.role = config.Operator
	case s.user == "":
		s.role = ""
	case s.shutOutBy(s.settings):
		s.quitting = true
	default:
		s.role = s.settings.account(s.user).Role
	}
	s.anonymous = len(s.settings.Accounts) == 0
	s.parser.Stranger = s.role == ""
	s.denied = map[config.Role]command.Flags{config.ReadOnly: command.Mutates | command.Operator, config.ReadWrite: command.Operator}[s.role]
	if s.tx != nil && slices.ContainsFunc(s.tx.requests, func(r request) bool { return r.Spec.Flags&s.denied != 0 }) {
		s.tx.dirty = true
	}
}

func (s *session) logIn(user, password []byte) bool {
	if s.anonymous {
		return string(user) == defaultUser
	}
	account := s.settings.account(string(user))
	if account == nil {
		return false
	}
	// Digests have one length, so the comparison shows nothing of the password's.
	given, want := sha256.Sum256(password), sha256.Sum256([]byte(account.Password))
	if subtle.ConstantTimeCompare(given[:], want[:]) != 1 {
		return false
	}
	s.edit(func(p *profile) { p.user = account.Name })
	s.checkLogin()
	return true
}

func (s *session) auth(r *request) []byte {
	user := r.Args[1]
	switch {
	case len(r.Args) > 3:
		return errSyntax
	case len(r.Args) == 2 && s.anonymous:
		return failure("ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?")
	case len(r.Args) == 2:
		user = []byte(defaultUser)
	}
	if !s.logIn(user, r.Args[len(r.Args)-1]) {
		return errWrongPass
	}
	return okReply
}

func (s *session) hello(r *request) []byte {
	protocol, options := s.protocol, r.Args[1:]
	if len(options) > 0 {
		n, ok := resp.ParseInt(options[0])
		if !ok {
			return failure("ERR Protocol version is not an integer or out of range")
		} else if n != 2 && n != 3 {
			return failure("NOPROTO unsupported protocol version")
		}
		protocol, options = resp.Protocol(n), options[1:]
	}
	var login, name [][]byte
	for len(options) > 0 {
		switch {
		case resp.Is(options[0], "auth") && len(options) > 2:
			login, options = options[1:3], options[3:]
		case resp.Is(options[0], "setname") && len(options) > 1:
			if name, options = options[1:2], options[2:]; !printable(name[0]) {
				return errClientName
			}
		default:
			return failure(fmt.Sprintf("ERR Syntax error in HELLO option '%s'", clip(options[0], 128)))
		}
	}
	if login != nil && !s.logIn(login[0], login[1]) {
		return errWrongPass
	}
	if s.parser.Stranger {
		return failure("NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> <pass> " +
			"option can be used to authenticate the client and select the RESP protocol version at the same time")
	}
	id, err := s.identify()
	if err != nil {
		return err
	}
	s.edit(func(p *profile) {
		if p.protocol = protocol; name != nil {
			p.name = string(name[0])
		}
	})
	out := protocol.Map(nil, 7)
	out = bulks(out, "server", id.server, "version", id.version, "proto")
	out = bulks(redcon.AppendInt(out, int64(protocol)), "id")
	out = bulks(redcon.AppendInt(out, s.id), "mode", "standalone", "role", "master", "modules")
	return redcon.AppendArray(out, 0)
}

func bulks(out []byte, texts ...string) []byte {
	for _, text := range texts {
		out = redcon.AppendBulkString(out, text)
	}
	return out
}

// identity is what the backends call themselves. Clients choose their commands by it.
type identity struct {
	server, version string
	record          uint64 // the version at which it was learned
}

var backendHello = dualwrite.Command{Request: resp.Request{Args: words("HELLO")}, Spec: command.Must("time")}

func (s *session) identify() (id *identity, refusal []byte) {
	version := s.server.pool.Current().Record().Version
	if id = s.server.identity.Load(); id != nil && id.record == version {
		return id, nil
	}
	reply := s.try(backendHello, attempt{})
	if resp.IsError(reply) {
		if id != nil {
			return id, nil
		}
		return nil, reply
	}
	id = &identity{server: string(resp.Text(field(reply, "server"))), version: string(resp.Text(field(reply, "version"))), record: version}
	s.server.identity.Store(id)
	return id, nil
}

// field returns a value of a map, in either protocol, or a null.
func field(reply []byte, name string) []byte {
	for pair := range slices.Chunk(slices.Collect(resp.Elements(reply)), 2) {
		if len(pair) == 2 && string(resp.Text(pair[0])) == name {
			return pair[1]
		}
	}
	return resp.V3.Null(nil)
}
