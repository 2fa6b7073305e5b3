package sweep

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"
)

type verdict int

const (
	unjudged verdict = iota
	live
	expired
)

// Numbers are read as seconds or milliseconds by their size. Anything outside
// both ranges, such as 0 for "never" or 3600 for a duration, is not a time.
const (
	leastSeconds = 1e8  // 1973
	leastMillis  = 1e11 // 1973, or the year 5138 in seconds
	mostMillis   = 1e14
)

// judge says whether the time in a JSON object's field has passed.
func judge(value, field string, now time.Time) verdict {
	at, ok := parseTime(lookup([]byte(value), field))
	switch {
	case !ok:
		return unjudged
	case at.Before(now):
		return expired
	}
	return live
}

// lookup returns a field of a JSON object, or nil. A name with dots that the
// object lacks is tried as a path through nested objects.
func lookup(doc []byte, field string) json.RawMessage {
	var object map[string]json.RawMessage
	if json.Unmarshal(doc, &object) != nil {
		return nil
	}
	if value, ok := object[field]; ok {
		return value
	}
	if outer, inner, ok := strings.Cut(field, "."); ok {
		return lookup(object[outer], inner)
	}
	return nil
}

func parseTime(raw json.RawMessage) (time.Time, bool) {
	text := string(raw)
	if strings.HasPrefix(text, `"`) {
		if json.Unmarshal(raw, &text) != nil {
			return time.Time{}, false
		}
		if at, err := time.Parse(time.RFC3339, text); err == nil {
			// Go writes an unset time as the year 1.
			return at, at.Unix() >= leastSeconds
		}
	}
	n, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil:
		return time.Time{}, false
	case n >= leastSeconds && n < leastMillis:
		return time.UnixMilli(int64(n * 1000)), true
	case n >= leastMillis && n < mostMillis:
		return time.UnixMilli(int64(n)), true
	}
	return time.Time{}, false
}
