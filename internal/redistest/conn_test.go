package redistest

import (
	"io"
	"net"
	"strings"
	"testing"
)

func feed(t *testing.T, stream string) *Conn {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer ln.Close()
	c := Dial(t, ln.Addr().String())
	peer, err := ln.Accept()
	check(t, err)
	defer peer.Close()
	_, err = io.WriteString(peer, stream)
	check(t, err)
	return c
}

func TestConnSplitsReplies(t *testing.T) {
	replies := []string{
		"+OK\r\n", "-ERR no\r\n", ":-1\r\n", "$-1\r\n", "*-1\r\n", "*0\r\n", "$0\r\n\r\n", "$4\r\na\r\nb\r\n",
		"*2\r\n*1\r\n:1\r\n$1\r\nx\r\n", "_\r\n", ",1.5\r\n", "#t\r\n", "(1\r\n", "=5\r\ntxt:a\r\n", "!1\r\nE\r\n",
		"%1\r\n+k\r\n~1\r\n:1\r\n", ">2\r\n+a\r\n+b\r\n", "*1\r\n|1\r\n+k\r\n+v\r\n:7\r\n",
	}
	c := feed(t, strings.Join(replies, ""))
	for _, want := range replies {
		if got := c.Read(); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	if !c.Closed() {
		t.Error("the stream's end was not seen")
	}
}

func TestConnRefusesBadReplies(t *testing.T) {
	for _, bad := range []string{"OK\r\n", "+OK\n", "\r\n", "$-2\r\n", "$x\r\n", "$1\r\nab\r\n", "*2\r\n:1\r\n"} {
		if got, err := feed(t, bad).TryRead(); err == nil {
			t.Errorf("%q was read as %q", bad, got)
		}
	}
}
