package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/redistest"
)

func inTestLab(t *testing.T, f func(*lab) error) error {
	if runtime.GOOS != "linux" {
		t.Skip("the benchmark runs only on Linux")
	}
	redistest.Tool(t, "redis-benchmark")
	return (&run{ctx: t.Context(), options: options{rounds: 1}}).inLab(f)
}

func TestTurnsAreMeasured(t *testing.T) {
	err := inTestLab(t, func(l *lab) error {
		results, err := l.compete(100*time.Millisecond,
			contender{"redis-benchmark", startDirect, command{keys: 100}.set()},
			contender{"dialogue", startDirect, fullScan(100)},
			contender{"fan-out", startDirect, fanOut{subscribers: 3, burst: 2}})
		for _, r := range results {
			if r.rate <= 0 || r.p50 <= 0 || r.p99 < r.p50 || r.backendCPU <= 0 || r.proxyCPU != 0 {
				t.Errorf("implausible result %+v", r)
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestFailingLoadsGiveNoFigure(t *testing.T) {
	nested := dialogue{clients: 1, keys: 1, step: func(c *conn) (int, error) {
		c.queue("MULTI")
		c.queue("LPOP", nameKey(0))
		_, err := c.do("EXEC")
		return 1, err
	}}
	for _, c := range []struct {
		want string
		contender
	}{
		{"WRONGTYPE", contender{direct, startDirect, command{args: []string{"LPOP", randomKey}, keys: 10}}},
		{"WRONGTYPE", contender{direct, startDirect, nested}},
		{"not folded", contender{folded, startDirect, command{keys: 10}.get()}},
	} {
		err := inTestLab(t, func(l *lab) error {
			_, err := l.compete(time.Millisecond, c.contender)
			return err
		})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
}

func TestSuitesAreWrittenApart(t *testing.T) {
	committed, err := os.ReadFile("../docs/performance.md")
	if err != nil {
		t.Fatal(err)
	}
	page := filepath.Join(t.TempDir(), "performance.md")
	if err := os.WriteFile(page, committed, 0o600); err != nil {
		t.Fatal(err)
	}
	svg := chart([]barGroup{{"a <load>", []result{{name: hashfold, proxyCPU: 1}}}})
	if err := xml.Unmarshal([]byte(svg), new(struct{})); err != nil {
		t.Errorf("the chart is not well-formed: %v", err)
	}
	for _, age := range []string{"stale-", "fresh-"} {
		for _, name := range suiteNames {
			s := section{name: name, chart: svg, sheets: []sheet{{header: []string{"Load"}, rows: [][]string{{age + name}}}}}
			if err := s.writeTo(page); err != nil {
				t.Fatal(err)
			}
		}
	}
	got, _ := os.ReadFile(page)
	if text := string(got); strings.Count(text, "fresh-") != len(suiteNames) || strings.Contains(text, "stale-") || !strings.Contains(text, "## Method") {
		t.Errorf("the page is now:\n%s", text)
	}
}

func TestRatiosShowLosses(t *testing.T) {
	got := peerRow{name: "GET", twemproxyGoal: 3, predixyGoal: 1.5}.ratios(
		result{proxyCPU: 2, outcome: outcome{rate: 90, p99: 1}},
		[]result{
			{name: twemproxy, proxyCPU: 8, outcome: outcome{rate: 50, p99: 2}},
			{name: predixy, proxyCPU: 1, outcome: outcome{rate: 100, p99: 4}},
		})
	want := "GET|4.00× (goal ≥ 3)|0.50× (misses ≥ 1.5)|0.90× (misses ≥ 1)|0.50× (goal ≤ 1)"
	if strings.Join(got, "|") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
