package main

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/tidwall/redcon"
)

const replyTimeout = 30 * time.Second

// conn is a bare RESP2 client. go-redis will not do: it opens with HELLO, on
// which twemproxy hangs up, and its own cost would flatter hashfold beside the bare loops.
type conn struct {
	net.Conn
	in      *bufio.Reader
	out     []byte
	pending int
}

type reply struct {
	text  string
	items []reply
}

func (t *target) dial() (*conn, error) {
	socket, err := net.Dial("tcp", t.addr)
	if err != nil {
		return nil, err
	}
	if t.tls != nil {
		socket = tls.Client(socket, t.tls)
	}
	return &conn{Conn: socket, in: bufio.NewReaderSize(socket, 32<<10)}, nil
}

// dialMany returns connections that have been answered once, so that no load
// times their set-up. The caller closes them, also after an error.
func (t *target) dialMany(n int) (conns []*conn, err error) {
	for range n {
		c, err := t.dial()
		if err != nil {
			return conns, err
		}
		conns = append(conns, c)
		if _, err := c.do("PING"); err != nil {
			return conns, err
		}
	}
	return conns, nil
}

func closeAll(conns []*conn) {
	for _, c := range conns {
		c.Close()
	}
}

// ask sends one command on a connection of its own. One left open on a shard
// would count as a client that bypasses hashfold.
func ask(addr string, args ...string) (reply, error) {
	c, err := (&target{addr: addr}).dial()
	if err != nil {
		return reply{}, err
	}
	defer c.Close()
	return c.do(args...)
}

func (c *conn) queue(args ...string) {
	c.out = redcon.AppendArray(c.out, len(args))
	for _, arg := range args {
		c.out = redcon.AppendBulkString(c.out, arg)
	}
	c.pending++
}

// exchange sends what is queued and returns the replies. An error reply, at any
// depth, is an error.
func (c *conn) exchange() (replies []reply, err error) {
	if err := c.SetDeadline(time.Now().Add(replyTimeout)); err != nil {
		return nil, err
	}
	if _, err := c.Write(c.out); err != nil {
		return nil, err
	}
	n := c.pending
	c.out, c.pending = c.out[:0], 0
	return c.readN(n)
}

// do sends args after whatever is queued, and returns the last reply.
func (c *conn) do(args ...string) (reply, error) {
	c.queue(args...)
	replies, err := c.exchange()
	if err != nil {
		return reply{}, fmt.Errorf("%s: %w", args[0], err)
	}
	return replies[len(replies)-1], nil
}

func (c *conn) readN(n int) (replies []reply, err error) {
	replies = make([]reply, n)
	for i := range replies {
		if replies[i], err = c.read(); err != nil {
			return nil, err
		}
	}
	return replies, nil
}

func (c *conn) read() (reply, error) {
	line, err := c.in.ReadSlice('\n')
	if err != nil {
		return reply{}, err
	}
	if len(line) < 3 {
		return reply{}, fmt.Errorf("malformed reply %q", line)
	}
	kind, text := line[0], string(line[1:len(line)-2])
	if kind == '+' || kind == ':' {
		return reply{text: text}, nil
	}
	n, err := strconv.Atoi(text)
	switch {
	case err != nil || kind != '$' && kind != '*':
		return reply{}, fmt.Errorf("the reply is %q", line)
	case n < 0:
		return reply{}, nil
	case kind == '*':
		items, err := c.readN(n)
		return reply{items: items}, err
	}
	body := make([]byte, n+2)
	_, err = io.ReadFull(c.in, body)
	return reply{text: string(body[:n])}, err
}

// scan passes each page of the keys that match to f.
func (c *conn) scan(match string, f func(keys []reply) error) error {
	for cursor := "0"; ; {
		page, err := c.do("SCAN", cursor, "MATCH", match, "COUNT", "1000")
		if err != nil {
			return err
		}
		if len(page.items) != 2 {
			return fmt.Errorf("SCAN's reply has %d items", len(page.items))
		}
		if err := f(page.items[1].items); err != nil {
			return err
		}
		if cursor = page.items[0].text; cursor == "0" {
			return nil
		}
	}
}
