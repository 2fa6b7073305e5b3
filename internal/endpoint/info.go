package endpoint

import (
	"strconv"
	"strings"
)

// Info holds the fields of a server's INFO.
type Info map[string]string

// ParseInfo reads a reply to INFO.
func ParseInfo(text string) Info {
	info := Info{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			info[name] = value
		}
	}
	return info
}

// Int returns a number, or 0 if the server gave none.
func (i Info) Int(name string) int64 {
	n, _ := strconv.ParseInt(i[name], 10, 64)
	return n
}

// Part returns one value from a line such as "db0:keys=1,expires=0".
func (i Info) Part(name, part string) string {
	for pair := range strings.SplitSeq(i[name], ",") {
		if value, ok := strings.CutPrefix(pair, part+"="); ok {
			return value
		}
	}
	return ""
}
