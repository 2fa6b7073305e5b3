package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
)

const (
	none      = "–"
	chartFile = "performance.svg"
)

// A section is all that one suite reports. It has markers of its own in the
// page, so that suites can be run and written apart.
type section struct {
	name, caption string
	sheets        []sheet
	chart         string // SVG
	failed        []string
}

// A sheet is one table.
type sheet struct {
	title  string
	header []string
	rows   [][]string
}

func (s *sheet) add(cells ...string) { s.rows = append(s.rows, cells) }

func (s *sheet) writer() table.Writer {
	row := func(cells []string) (r table.Row) {
		for _, cell := range cells {
			r = append(r, cell)
		}
		return r
	}
	w := table.NewWriter()
	w.SetStyle(table.StyleLight)
	w.Style().Format.Header = text.FormatDefault
	w.AppendHeader(row(s.header))
	for _, cells := range s.rows {
		w.AppendRow(row(cells))
	}
	return w
}

func (s section) render(format func(table.Writer) string) string {
	var b strings.Builder
	for _, sh := range s.sheets {
		if len(sh.rows) > 0 {
			fmt.Fprintf(&b, "%s\n\n%s\n\n", sh.title, format(sh.writer()))
		}
	}
	if len(s.failed) > 0 {
		fmt.Fprintf(&b, "These rows failed, and have no figures: %s.\n\n", strings.Join(s.failed, "; "))
	}
	if b.Len() == 0 {
		return ""
	}
	return b.String() + s.caption + "\n\n"
}

func (s section) text() string { return s.render(table.Writer.Render) }

func (s section) writeTo(page string) error {
	old, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	begin, end := fmt.Sprintf("<!-- bench:%s -->\n", s.name), fmt.Sprintf("<!-- /bench:%s -->\n", s.name)
	head, rest, _ := strings.Cut(string(old), begin)
	_, tail, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s lacks the lines %q and %q", page, begin, end)
	}
	body := s.render(table.Writer.RenderMarkdown)
	if s.chart != "" {
		if err := os.WriteFile(filepath.Join(filepath.Dir(page), chartFile), []byte(s.chart), 0o644); err != nil {
			return err
		}
		body = fmt.Sprintf("![Commands per proxy CPU-second, for each load and proxy](%s)\n\n%s", chartFile, body)
	}
	return os.WriteFile(page, []byte(head+begin+"\n"+body+end+tail), 0o644)
}

var resultHeader = []string{"Load", "Target", "Ops/s", "p50, ms", "p99, ms", "Proxy µs/op", "Backend µs/op"}

func (r result) cells(load string) []string {
	proxy := none
	if r.proxyCPU > 0 {
		proxy = number(r.proxyCPU)
	}
	return []string{load, r.name, number(r.rate), number(r.p50), number(r.p99), proxy, number(r.backendCPU)}
}

// number keeps three significant digits, which is more than the runs agree on.
func number(v float64) string {
	if v <= 0 {
		return "0"
	}
	decimals := 2 - int(math.Floor(math.Log10(v)))
	if decimals > 0 {
		return strconv.FormatFloat(v, 'f', decimals, 64)
	}
	unit := math.Pow10(-decimals)
	return humanize.Comma(int64(math.Round(v/unit) * unit))
}

func times(ratio float64) string { return fmt.Sprintf("%.2f×", ratio) }

func atLeast(ratio, goal float64) string {
	return judged(times(ratio), fmt.Sprintf("≥ %g", goal), ratio >= goal)
}

func atMost(ratio, goal float64) string {
	return judged(times(ratio), fmt.Sprintf("≤ %g", goal), ratio <= goal)
}

func judged(figure, goal string, met bool) string {
	if met {
		return fmt.Sprintf("%s (goal %s)", figure, goal)
	}
	return fmt.Sprintf("%s (misses %s)", figure, goal)
}
