package discover

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// mostWords is how many different words one position may hold before they
	// are taken for ids, as in user:alice:name.
	mostWords = 16
	// A word that starts this many keys is a word even among ids.
	commonWord = 200
	// leastKeys keeps stray keys from being proposed as rules.
	leastKeys = 4
	// mostSegments bounds the work on names that are not structured at all.
	mostSegments = 12
)

// A shape is a rule's template, and how many of the sampled keys it fits.
type shape struct {
	template string
	keys     int
	// flat says that only the field varies, so that all keys share one hash.
	flat bool
}

// infer finds the templates that a sample of string keys' names follow, the
// commonest first. The last segment of each is taken for the field.
func infer(names []string) []shape {
	bySize := map[int][][]string{}
	for _, name := range names {
		segments := strings.Split(name, ":")
		if n := len(segments); n > 1 && n <= mostSegments && !slices.Contains(segments, "") {
			bySize[n] = append(bySize[n], segments)
		}
	}
	var shapes []shape
	for _, keys := range bySize {
		shapes = split(shapes, keys, nil, 0)
	}
	slices.SortFunc(shapes, func(a, b shape) int {
		return cmp.Or(b.keys-a.keys, strings.Compare(a.template, b.template))
	})
	return shapes
}

// split divides keys, which agree on the segments in head, by their next one.
// ids counts the placeholders in head.
func split(shapes []shape, keys [][]string, head []string, ids int) []shape {
	at := len(head)
	if len(keys) < leastKeys {
		return shapes
	}
	if at == len(keys[0])-1 {
		return append(shapes, shape{strings.Join(head, ":") + ":<field>", len(keys), ids == 0})
	}
	groups := map[string][][]string{}
	for _, key := range keys {
		groups[key[at]] = append(groups[key[at]], key)
	}
	words := 0
	for segment := range groups {
		if isWord(segment) {
			words++
		}
	}
	var rest [][]string
	for segment, group := range groups {
		common := len(group) >= commonWord
		if isWord(segment) && (words <= mostWords || common) || len(groups) == 1 && isLiteral(segment) && common {
			shapes = split(shapes, group, append(slices.Clip(head), segment), ids)
		} else {
			rest = append(rest, group...)
		}
	}
	if len(rest) == 0 {
		return shapes
	}
	return split(shapes, rest, append(slices.Clip(head), placeholder(rest, at, ids)), ids+1)
}

func placeholder(keys [][]string, at, ids int) string {
	name := "id"
	if ids > 0 {
		name += strconv.Itoa(ids + 1)
	}
	for _, key := range keys {
		if strings.Trim(key[at], "0123456789") != "" {
			return "<" + name + ">"
		}
	}
	return "<" + name + ":int>"
}

// isWord reports whether a segment reads as a word that a programmer chose,
// such as "user", "oauth2" or "v1", and not as an id.
func isWord(segment string) bool {
	digits := 0
	for _, r := range segment {
		if r >= '0' && r <= '9' {
			digits++
		}
	}
	return isLiteral(segment) && digits <= 1 && digits < len(segment) && !strings.ContainsAny(segment, "@{")
}

// isLiteral reports whether a segment can stand in a template as it is.
func isLiteral(segment string) bool {
	return utf8.ValidString(segment) && !strings.ContainsFunc(segment, func(r rune) bool {
		return r == '<' || r == '>' || !strconv.IsPrint(r)
	})
}
