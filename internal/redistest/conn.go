package redistest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

// Conn is a raw RESP2 and RESP3 connection that returns replies byte for byte.
// It shares no code with the proxy's framer, so that it can judge it. Methods
// that return no error fail the test, and belong to the test's goroutine.
type Conn struct {
	// Socket is the underlying connection. Reading from it skips Conn's buffer.
	Socket net.Conn
	// Timeout bounds each read and write.
	Timeout time.Duration

	t testing.TB
	r *bufio.Reader
}

// Dial connects to host:port, or to a Unix socket's absolute path.
func Dial(t testing.TB, addr string) *Conn {
	t.Helper()
	network := "tcp"
	if strings.HasPrefix(addr, "/") {
		network = "unix"
	}
	conn, err := net.DialTimeout(network, addr, Timeout)
	check(t, err)
	return NewConn(t, conn)
}

// NewConn wraps a connection that is already open, such as a TLS one.
func NewConn(t testing.TB, conn net.Conn) *Conn {
	t.Cleanup(func() { conn.Close() })
	return &Conn{Socket: conn, Timeout: Timeout, t: t, r: bufio.NewReader(conn)}
}

// Encode returns a command as an array of bulk strings.
func Encode(args ...string) string {
	var b strings.Builder
	fmt.Fprintf(&b, "*%d\r\n", len(args))
	for _, arg := range args {
		b.WriteString(Bulk(arg))
	}
	return b.String()
}

// Bulk returns s as a bulk string.
func Bulk(s string) string { return "$" + strconv.Itoa(len(s)) + "\r\n" + s + "\r\n" }

// Do sends a command and returns its reply.
func (c *Conn) Do(args ...string) string {
	c.t.Helper()
	c.Send(args...)
	return c.Read()
}

// Expect sends a command and fails the test unless the reply is want.
func (c *Conn) Expect(want string, args ...string) {
	c.t.Helper()
	if got := c.Do(args...); got != want {
		c.t.Fatalf("%.200q: got %.500q, want %.500q", args, got, want)
	}
}

// Send sends a command without waiting for its reply.
func (c *Conn) Send(args ...string) {
	c.t.Helper()
	c.Write(Encode(args...))
}

// Write sends raw as it is.
func (c *Conn) Write(raw string) {
	c.t.Helper()
	check(c.t, c.TryWrite(raw))
}

// TryWrite is Write for callers that expect a failure or run in another goroutine.
func (c *Conn) TryWrite(raw string) error {
	if err := c.Socket.SetWriteDeadline(time.Now().Add(c.Timeout)); err != nil {
		return err
	}
	_, err := io.WriteString(c.Socket, raw)
	return err
}

// Read returns the next reply or push message, with any attributes before it.
func (c *Conn) Read() string {
	c.t.Helper()
	reply, err := c.TryRead()
	if err != nil {
		c.t.Fatalf("read a reply: %v, after %.200q", err, reply)
	}
	return reply
}

// TryRead is Read for callers that expect a failure or run in another
// goroutine. With an error it returns the part of the reply that came.
func (c *Conn) TryRead() (string, error) {
	if err := c.Socket.SetReadDeadline(time.Now().Add(c.Timeout)); err != nil {
		return "", err
	}
	var reply strings.Builder
	for values := 1; values > 0; values-- {
		nested, err := c.readElement(&reply)
		if err != nil {
			return reply.String(), err
		}
		values += nested
	}
	return reply.String(), nil
}

// The first bytes of values that are one line, and of those whose line gives a size.
const oneLineKinds, sizedKinds = "+-:_,#(", "$=!*~>%|"

// readElement copies a scalar or an aggregate's header, and returns the number
// of values that belong to it.
func (c *Conn) readElement(reply *strings.Builder) (int, error) {
	line, err := c.r.ReadString('\n')
	reply.WriteString(line)
	if err != nil {
		return 0, err
	}
	kind := line[0]
	if !strings.HasSuffix(line, "\r\n") || strings.IndexByte(oneLineKinds+sizedKinds, kind) < 0 {
		return 0, fmt.Errorf("malformed line %.100q", line)
	}
	if strings.IndexByte(oneLineKinds, kind) >= 0 || line == "$-1\r\n" || line == "*-1\r\n" {
		return 0, nil
	}
	size, err := strconv.ParseUint(line[1:len(line)-2], 10, 31)
	if err != nil {
		return 0, fmt.Errorf("malformed length %.100q", line)
	}
	n := int(size)
	switch kind {
	case '*', '~', '>':
		return n, nil
	case '%':
		return 2 * n, nil
	case '|':
		return 2*n + 1, nil
	}
	if _, err := io.CopyN(reply, c.r, int64(n)+2); err != nil {
		return 0, err
	}
	if !strings.HasSuffix(reply.String(), "\r\n") {
		return 0, errors.New("bulk string does not end in CRLF")
	}
	return 0, nil
}

// Close closes the connection.
func (c *Conn) Close() { c.Socket.Close() }

// Closed reports whether the peer closes the connection, within Timeout and
// without sending anything more.
func (c *Conn) Closed() bool {
	err := c.peek(c.Timeout)
	return err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
}

// Silent reports whether the connection stays open for d with nothing to read.
func (c *Conn) Silent(d time.Duration) bool { return errors.Is(c.peek(d), os.ErrDeadlineExceeded) }

func (c *Conn) peek(d time.Duration) error {
	if err := c.Socket.SetReadDeadline(time.Now().Add(d)); err != nil {
		return err
	}
	_, err := c.r.Peek(1)
	return err
}
