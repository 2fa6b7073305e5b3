package fault

import (
	"strconv"
	"strings"

	"github.com/hashfold/hashfold/internal/redistest"
)

const (
	ok   = "+OK\r\n"
	null = "$-1\r\n"
	// someTime stands for any positive reply to TTL.
	someTime = ":positive\r\n"
)

func integer(n int) string { return ":" + strconv.Itoa(n) + "\r\n" }

func boolean(b bool) string {
	if b {
		return integer(1)
	}
	return integer(0)
}

func (v value) exists() bool { return v.text != "" }

func get(v value) (value, string) {
	if !v.exists() {
		return v, null
	}
	return v, redistest.Bulk(v.text)
}

func exists(v value) (value, string) { return v, boolean(v.exists()) }

func strlen(v value) (value, string) { return v, integer(len(v.text)) }

func del(v value) (value, string) { return value{}, boolean(v.exists()) }

func ttl(v value) (value, string) {
	switch {
	case !v.exists():
		return v, integer(-2)
	case !v.expires:
		return v, integer(-1)
	}
	return v, someTime
}

func expire(v value) (value, string) { return value{v.text, v.exists()}, boolean(v.exists()) }

func persist(v value) (value, string) { return value{text: v.text}, boolean(v.expires) }

func set(next value) effect { return func(value) (value, string) { return next, ok } }

// swap replies with the old value.
func swap(next value) effect {
	return func(v value) (value, string) {
		_, old := get(v)
		return next, old
	}
}

func hset(text string) effect {
	return func(v value) (value, string) { return value{text: text}, boolean(!v.exists()) }
}

func setIfMissing(text string) effect {
	return func(v value) (value, string) {
		if v.exists() {
			return v, integer(0)
		}
		return value{text: text}, integer(1)
	}
}

// setIfStill is a transaction that watched the key while GET replied seen.
func setIfStill(seen, text string) effect {
	return func(v value) (value, string) {
		if _, now := get(v); now != seen {
			return v, aborted
		}
		return value{text: text}, ok
	}
}

func add(n int) effect {
	return func(v value) (value, string) {
		old, _ := strconv.Atoi(v.text) // a missing key counts as 0
		return value{strconv.Itoa(old + n), v.expires}, integer(old + n)
	}
}

func extend(text string) effect {
	return func(v value) (value, string) {
		return value{v.text + text, v.expires}, integer(len(v.text + text))
	}
}

// A list's text has a space after each element.
func push(element string) effect {
	return func(v value) (value, string) {
		return value{text: v.text + element + " "}, integer(strings.Count(v.text, " ") + 1)
	}
}

func pop(v value) (value, string) {
	first, rest, _ := strings.Cut(v.text, " ")
	_, reply := get(value{text: first})
	return value{text: rest}, reply
}

func elements(v value) (value, string) { return v, redistest.Encode(strings.Fields(v.text)...) }
