package resp_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
	"github.com/hashfold/hashfold/internal/resp"
)

// parse frames input, which arrives step bytes at a time.
func parse(input string, step int) (commands [][]string, err error) {
	p := resp.Parser{MaxArguments: 1 << 24, MaxValue: 512 << 20}
	in, start := []byte(input), 0
	for end := 0; end < len(in); {
		end = min(end+step, len(in))
		for {
			var req resp.Request
			n, err := p.Next(&req, in[start:end], new([][]byte))
			if err != nil {
				return commands, err
			} else if n == 0 {
				break
			}
			if start += n; len(req.Args) == 0 {
				continue
			}
			var args []string
			for _, arg := range req.Args {
				args = append(args, string(arg))
			}
			if req.Raw != nil && string(req.Raw) != redistest.Encode(args...) {
				return commands, fmt.Errorf("%q would be forwarded as it is", req.Raw)
			}
			commands = append(commands, args)
		}
	}
	return commands, nil
}

var requests = []string{
	"*2\r\n$4\r\nECHO\r\n$0\r\n\r\n", "*2\r\n$4\r\nECHO\r\n$12\r\nhello\r\nworld\r\n", redistest.Encode("ECHO", strings.Repeat("x", 300)),
	"*0\r\n*-1\r\n\r\n\n  \r\nECHO a\n", "ECHO\ta\r\n", `ECHO "a b\x41\n\q\xZZ"` + "\r\n", `ECHO 'it\'s \n'` + "\r\n", `ECHO a"b c"` + "\r\n", `ECHO ""` + "\r\n",
	`ECHO "a"b` + "\r\n", `ECHO "a` + "\r\n", `ECHO 'a` + "\r\n", `ECHO "a\` + "\r\n",
	"*1\r\n$9223372036854775807\r\n", "*9223372036854775807\r\n", "*1\r\n$-1\r\n", "*1\r\n$-2\r\n", "*+1\r\n", "*01\r\n", "*\r\n", "*1 \r\n",
	"*1\r\n$+4\r\nPING\r\n", "*1\r\n$04\r\nPING\r\n", "*1\r\n$\r\n\r\n", "*1\r\n:4\r\n", "*1\r\n\r\n", "*1\r\n$536870913\r\n",
	"ECHO first\r\n*x\r\n", strings.Repeat("a", 70_000), "*" + strings.Repeat("1", 70_000), "*1\r\n$" + strings.Repeat("1", 70_000),
}

func TestParserAgreesWithRedis(t *testing.T) {
	server := redistest.Start(t)
	for _, input := range requests {
		commands, err := parse(input, len(input))
		var want []string
		for _, args := range commands {
			want = append(want, redistest.Bulk(args[1]))
		}
		if err != nil {
			want = append(want, "-ERR "+strings.NewReplacer("\r", " ").Replace(err.Error())+"\r\n")
		}
		if len(want) == 0 {
			t.Errorf("%.40q gave nothing", input)
		}
		conn := redistest.Dial(t, server.Addr)
		conn.Write(input)
		for _, reply := range want {
			if got := conn.Read(); got != reply {
				t.Errorf("%.40q: Redis says %q, the parser %q", input, got, reply)
			}
		}
	}
}

func TestLooseLineEndsAreNotForwarded(t *testing.T) {
	for _, input := range []string{"*1\r\n$4\r\nPINGxx", "*1\rx$4\r\nPING\r\n", "*1\r\n$4\rxPING\r\n"} {
		if got, err := parse(input, 1); err != nil || len(got) != 1 || got[0][0] != "PING" {
			t.Errorf("%q: %q, %v", input, got, err)
		}
	}
}

func TestStrangersGetSmallLimits(t *testing.T) {
	for input, want := range map[string]resp.ProtocolError{
		"*11\r\n": "unauthenticated multibulk length", "*1\r\n$16385\r\n": "unauthenticated bulk length",
	} {
		p := resp.Parser{MaxArguments: 100, MaxValue: 1 << 20, Stranger: true}
		if _, err := p.Next(new(resp.Request), []byte(input), new([][]byte)); err == nil || err.Error() != want.Error() {
			t.Errorf("%q: %v, want %v", input, err, want)
		}
	}
}

// Wherever input is cut, the result is the same.
func FuzzParser(f *testing.F) {
	for _, input := range requests {
		if len(input) < 1000 {
			f.Add(input, uint8(0))
		}
	}
	f.Fuzz(func(t *testing.T, input string, step uint8) {
		if len(input) > 60_000 {
			return // how a line of over 64 KiB arrives decides its fate, in Redis too
		}
		whole, wholeErr := parse(input, len(input))
		cut, cutErr := parse(input, int(step)+1)
		if !slices.EqualFunc(whole, cut, slices.Equal) || fmt.Sprint(wholeErr) != fmt.Sprint(cutErr) {
			t.Fatalf("whole: %q, %v; cut: %q, %v", whole, wholeErr, cut, cutErr)
		}
		if wholeErr != nil && !strings.HasPrefix(wholeErr.Error(), "Protocol error") {
			t.Fatal(wholeErr)
		}
	})
}

func BenchmarkParser(b *testing.B) {
	in := bytes.Repeat([]byte(redistest.Encode("SET", "user:000000012345:name", "xxx")), 100)
	p := resp.Parser{MaxArguments: 100, MaxValue: 100}
	var req resp.Request
	var arena [][]byte
	for b.Loop() {
		arena = arena[:0]
		for at := 0; at < len(in); {
			n, _ := p.Next(&req, in[at:], &arena)
			at += n
		}
	}
}
