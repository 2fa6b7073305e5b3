package dualwrite

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	fieldName   = "field"
	maxHoles    = 8
	maxTemplate = 512
)

// values holds what a name has in place of each placeholder. The field is first.
type values [maxHoles][]byte

// A template is literal text with at most one placeholder in each segment:
//
//	user:{<id>}:<field>
//	└─────┘    ╵╵
//	 before after, and the next hole's before
type template struct {
	holes []hole
	tail  string
	sep   byte
}

type hole struct {
	before string // since the previous hole's segment ended
	after  string // to the end of this segment
	slot   int    // in values
	digits bool
}

var placeholder = regexp.MustCompile(`<(\w+)(:int)?>`)

// separator is the punctuation that parts the field from the rest of text.
func separator(text string) byte {
	at := max(strings.Index(text, "<field>"), strings.Index(text, "<field:int>"), 0)
	const marks = ":./|_-#@,;+~="
	before := placeholder.ReplaceAllString(text[:at], "x")
	if i := strings.LastIndexAny(before, marks); i >= 0 && i == len(before)-1 {
		return before[i]
	}
	rest := placeholder.ReplaceAllString(text[at:], "x")
	if before == "" && len(rest) > 1 && strings.IndexByte(marks, rest[1]) >= 0 {
		return rest[1]
	}
	return ':'
}

// parseTemplate adds the placeholders that it has not met before to names.
func parseTemplate(text string, sep byte, names *[]string) (template, error) {
	t := template{sep: sep}
	if len(text) > maxTemplate {
		return t, fmt.Errorf("it is longer than %d bytes", maxTemplate)
	}
	if strings.ContainsAny(placeholder.ReplaceAllString(text, ""), "<>") {
		return t, errors.New("a placeholder is written <name> or <name:int>")
	}
	for {
		m := placeholder.FindStringSubmatchIndex(text)
		if m == nil {
			t.tail = text
			return t, nil
		}
		name := text[m[2]:m[3]]
		h := hole{before: text[:m[0]], digits: m[4] >= 0, slot: slices.Index(*names, name)}
		if h.slot < 0 {
			h.slot, *names = len(*names), append(*names, name)
		}
		text = text[m[1]:]
		end := strings.IndexByte(text, sep)
		if end < 0 {
			end = len(text)
		}
		h.after, text = text[:end], text[end:]
		switch {
		case strings.Contains(h.after, "<"):
			return t, fmt.Errorf("placeholders must be parted by %q", sep)
		case h.slot >= maxHoles:
			return t, fmt.Errorf("it has more than %d placeholders", maxHoles)
		case t.find(h.slot) >= 0:
			return t, fmt.Errorf("<%s> appears twice", name)
		}
		t.holes = append(t.holes, h)
	}
}

func (t *template) find(slot int) int {
	return slices.IndexFunc(t.holes, func(h hole) bool { return h.slot == slot })
}

// withoutField returns text less the field's segment.
func withoutField(text string, sep byte) string {
	text = strings.Replace(text, "<field:int>", "<field>", 1)
	before, after, _ := strings.Cut(text, "<field>")
	// A colon inside <id:int> is no separator.
	hidden := func(s string) string { return strings.ReplaceAll(s, ":int>", "\x00int>") }
	start, end := strings.LastIndexByte(hidden(before), sep), strings.IndexByte(hidden(after), sep)
	switch {
	case start >= 0 && end >= 0:
		return before[:start] + after[end:]
	case start >= 0:
		return before[:start]
	case end >= 0:
		return after[end+1:]
	}
	return ""
}

func (t *template) match(name []byte, v *values) bool {
	for i := range t.holes {
		h := &t.holes[i]
		if len(name) <= len(h.before) || string(name[:len(h.before)]) != h.before {
			return false
		}
		name = name[len(h.before):]
		end := bytes.IndexByte(name, t.sep)
		if end < 0 {
			end = len(name)
		}
		n := end - len(h.after)
		if n < 1 || string(name[n:end]) != h.after || h.digits && !allDigits(name[:n]) {
			return false
		}
		v[h.slot], name = name[:n], name[end:]
	}
	return string(name) == t.tail
}

func (t *template) expand(dst []byte, v *values) []byte {
	for i := range t.holes {
		h := &t.holes[i]
		dst = append(append(append(dst, h.before...), v[h.slot]...), h.after...)
	}
	return append(dst, t.tail...)
}

// render spells the template with other words for its text and its holes.
func (t *template) render(text func(string) string, fill func(hole) string) string {
	var b strings.Builder
	for _, h := range t.holes {
		b.WriteString(text(h.before) + fill(h) + text(h.after))
	}
	return b.String() + text(t.tail)
}

func allDigits(b []byte) bool {
	for _, c := range b {
		if c < '0' || c > '9' {
			return false
		}
	}
	return true
}
