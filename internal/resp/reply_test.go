package resp_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/resp"
)

var replies = []string{
	"+OK\r\n", "-ERR " + strings.Repeat("long ", 20) + "\r\n", ":-12\r\n", "$-1\r\n", "*-1\r\n", "_\r\n", "$0\r\n\r\n", "$4\r\n\r\n\r\n\r\n", "*0\r\n",
	"*3\r\n:1\r\n*1\r\n:2\r\n:3\r\n", "%2\r\n+a\r\n#t\r\n,1.5\r\n(123\r\n", "~1\r\n=7\r\ntxt:abc\r\n", ">2\r\n$1\r\na\r\n!3\r\nERR\r\n",
	"|1\r\n+k\r\n+v\r\n:7\r\n", "*2\r\n|1\r\n+k\r\n+v\r\n:7\r\n*0\r\n", "$120\r\n" + strings.Repeat("x", 120) + "\r\n",
}

// ends returns where each reply ends, when input arrives step bytes at a time.
func ends(t *testing.T, input string, step int) (found []int, err error) {
	var s resp.Scanner
	for at, end := 0, 0; end < len(input); {
		end = min(end+step, len(input))
		for done := true; done && at < end; {
			var n int
			if n, done, err = s.Scan([]byte(input[at:end])); err != nil {
				return found, err
			}
			if at += n; done {
				found = append(found, at)
			}
		}
		if end-at > resp.MaxHeader {
			t.Fatalf("%d bytes were left unread", end-at)
		}
	}
	return found, nil
}

func TestScannerFindsEveryEnd(t *testing.T) {
	var want []int
	all := ""
	for _, reply := range replies {
		all += reply
		want = append(want, len(all))
	}
	for step := 1; step <= len(all); step++ {
		if got, err := ends(t, all, step); err != nil || !slices.Equal(got, want) {
			t.Fatalf("step %d: %v, %v; want %v", step, got, err, want)
		}
	}
}

func TestScannerRejectsOtherProtocols(t *testing.T) {
	for _, input := range []string{"HTTP/1.1 400 Bad Request\r\n", "$-2\r\n", "*x\r\n", "$" + strings.Repeat("9", 40)} {
		if _, err := ends(t, input, 3); err == nil {
			t.Errorf("%q was accepted", input)
		}
	}
}

func FuzzScanner(f *testing.F) {
	for _, reply := range replies {
		f.Add(reply+reply, uint8(0))
	}
	f.Fuzz(func(t *testing.T, input string, step uint8) {
		whole, wholeErr := ends(t, input, len(input))
		cut, cutErr := ends(t, input, int(step)+1)
		if !slices.Equal(whole, cut) || (wholeErr == nil) != (cutErr == nil) {
			t.Fatalf("whole: %v, %v; cut: %v, %v", whole, wholeErr, cut, cutErr)
		}
	})
}
