package endpoint

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/tidwall/redcon"
)

// Conn is a connection that has logged in.
type Conn struct {
	// Conn is the socket itself, unless it was wrapped or uses TLS.
	net.Conn
	// Target is the host:port or path dialed: for a Sentinel group, its master.
	Target string
	// Hello is what the server said of itself.
	Hello Hello

	socket net.Conn // beneath TLS
	raw    net.Conn // beneath Wrap
}

// Hello is a server's reply to HELLO.
type Hello struct {
	Server       string // "redis" or "valkey"
	Major, Minor int
	Mode         string // "standalone", "cluster" or "sentinel"
	Role         string // "master" or "replica"
}

// AtLeast reports whether the server's version is major.minor or later.
func (h Hello) AtLeast(major, minor int) bool {
	return h.Major > major || h.Major == major && h.Minor >= minor
}

func parseHello(words []string) Hello {
	fields := map[string]string{}
	for i := 0; i+1 < len(words) && words[i] != "modules"; i += 2 {
		fields[words[i]] = words[i+1]
	}
	h := Hello{Server: fields["server"], Mode: fields["mode"], Role: fields["role"]}
	_, _ = fmt.Sscanf(fields["version"], "%d.%d", &h.Major, &h.Minor) // unreadable counts as old
	return h
}

// Abort closes the socket at once, without TLS's farewell, which can block.
func (c *Conn) Abort() { _ = c.socket.Close() }

// Closed reports whether this side has closed the connection.
func (c *Conn) Closed() bool {
	raw, err := c.raw.(syscall.Conn).SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}

// Refusal is an error reply from a server.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// RedisError marks a Refusal as go-redis marks its error replies.
func (Refusal) RedisError() {}

// explainLogin rewords replies to HELLO that mislead, or that echo the password.
func explainLogin(err error) error {
	var refusal Refusal
	switch {
	case !errors.As(err, &refusal):
		return err
	case strings.HasPrefix(string(refusal), "NOAUTH"):
		return Refusal("NOAUTH the server needs a password")
	case strings.Contains(string(refusal), "unknown command"):
		return Refusal("ERR the server lacks HELLO: Redis 6.2 or later is needed")
	}
	return err
}

// Send writes a command and does not wait for its reply.
func (c *Conn) Send(args ...string) error {
	out := redcon.AppendArray(nil, len(args))
	for _, arg := range args {
		out = redcon.AppendBulkString(out, arg)
	}
	_, err := c.Write(out)
	return err
}

// Call runs one command on an otherwise quiet connection, and returns the
// scalars of its reply in order, a null as "". It suits small replies only.
// After any error but a Refusal the connection is useless.
func (c *Conn) Call(ctx context.Context, args ...string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, DialTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = c.raw.SetDeadline(time.Unix(1, 0)) })
	var words []string
	err := c.Send(args...)
	if err == nil {
		words, err = readReply(bufio.NewReaderSize(c.Conn, 1024))
	}
	if !stop() {
		return nil, fmt.Errorf("no reply to %s: %w", args[0], ctx.Err())
	}
	return words, err
}

var errNotRedis = errors.New("the reply is not in Redis's protocol")

func readReply(r *bufio.Reader) ([]string, error) {
	const most = 1 << 20
	var words []string
	for due := 1; due > 0; due-- {
		line, err := r.ReadSlice('\n')
		if err != nil {
			return nil, err
		}
		kind, text := line[0], strings.TrimRight(string(line[1:]), "\r\n")
		n, err := strconv.Atoi(text)
		switch {
		case kind == '-':
			return nil, Refusal(text)
		case kind == '+' || kind == ':' || kind == '_':
			words = append(words, text)
		case err != nil || n > most || due > most:
			return nil, errNotRedis
		case n < 0:
			words = append(words, "")
		case kind == '*':
			due += n
		case kind == '%':
			due += 2 * n
		case kind == '$':
			body := make([]byte, n+2)
			if _, err := io.ReadFull(r, body); err != nil {
				return nil, err
			}
			words = append(words, string(body[:n]))
		default:
			return nil, errNotRedis
		}
	}
	return words, nil
}
