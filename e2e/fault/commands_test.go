package fault

import (
	"slices"
	"strconv"
	"strings"
)

// key is a legacy key, or one that no rule concerns.
type key struct {
	owner string // for a user's key, its hash's name
	field string
}

func (k key) name() string { return k.owner + ":" + k.field }

// A user's fields. Only token ever has an expiry, and queue is a list, which is never folded.
const (
	name   = "name"
	visits = "visits"
	token  = "token"
	queue  = "queue"
)

// keysOf returns the keys that carry one id. The first four are the user's.
func keysOf(id int) []key {
	n := strconv.Itoa(id)
	user := "user:" + n
	return []key{{user, name}, {user, visits}, {user, token}, {user, queue}, {"session", n}, {"plain", n}}
}

// command is what a client sends as a unit, and what that means for each key.
type command struct {
	// requests has one, or those of a transaction. The last one's reply counts.
	requests [][]string
	parts    []part
	// split returns each part's share of the reply, or "" if that says nothing of it.
	split func(reply string) []string
	reads bool // only
	// spans says that its keys may be on several shards, so it can fail in part.
	spans bool
}

type part struct {
	key      key
	effect   effect
	optional bool
}

func whole(reply string) []string { return []string{reply} }

func unspoken(parts int) func(string) []string {
	return func(string) []string { return make([]string, parts) }
}

// items splits an array of values that hold no line breaks.
func items(reply string) (list []string) {
	for lines := strings.SplitAfter(reply, "\r\n")[1:]; len(lines) > 1; {
		n := 1
		if lines[0][0] == '$' && lines[0] != null {
			n = 2
		}
		list, lines = append(list, strings.Join(lines[:n], "")), lines[n:]
	}
	return list
}

func write(k key, e effect, args ...string) command {
	return command{requests: [][]string{args}, parts: []part{{key: k, effect: e}}, split: whole}
}

func read(k key, e effect, args ...string) command {
	c := write(k, e, args...)
	c.reads = true
	return c
}

func transaction(k key, e effect, requests ...[]string) command {
	c := write(k, e)
	c.requests = slices.Concat([][]string{{"MULTI"}}, requests, [][]string{{"EXEC"}})
	c.split = func(reply string) []string { return items(reply)[:1] }
	return c
}

// create gives a missing key a value.
func create(k key, text string) command {
	switch k.field {
	case queue:
		return write(k, push(text), "RPUSH", k.name(), text)
	case token:
		return write(k, set(value{text, true}), "SET", k.name(), text, "EX", lifetime)
	}
	return write(k, set(value{text: text}), "SET", k.name(), text)
}

// readAll returns the command that shows a key's whole value.
func readAll(k key) command {
	if k.field == queue {
		return read(k, elements, "LRANGE", k.name(), "0", "-1")
	}
	return read(k, get, "GET", k.name())
}

func readExpiry(k key) command {
	c := read(k, ttl, "TTL", k.name())
	c.split = func(reply string) []string {
		if reply[1] != '-' {
			reply = someTime
		}
		return whole(reply)
	}
	return c
}

const (
	swapScript = `local old = redis.call('GET', KEYS[1]) redis.call('SET', KEYS[1], ARGV[1]) return old`
	// lifetime outlasts the test, so that no key expires.
	lifetime = "100000"
)

// onKey returns a command that uses k's own name. text is a number that is written nowhere else.
func onKey(d dice, k key, text string) command {
	n, fresh := k.name(), value{text: text}
	if k.field == queue {
		return pick(d, write(k, push(text), "RPUSH", n, text), write(k, pop, "LPOP", n), write(k, del, "DEL", n), readAll(k))
	}
	choices := []command{
		readAll(k), readAll(k), readAll(k), readAll(k),
		read(k, exists, "EXISTS", n), read(k, strlen, "STRLEN", n),
		write(k, set(fresh), "SET", n, text), write(k, set(fresh), "SET", n, text),
		write(k, del, "DEL", n), write(k, del, "UNLINK", n), write(k, swap(value{}), "GETDEL", n),
		write(k, swap(fresh), "GETSET", n, text), write(k, setIfMissing(text), "SETNX", n, text),
		write(k, swap(fresh), "EVAL", swapScript, "1", n, text),
		transaction(k, swap(fresh), []string{"GET", n}, []string{"SET", n, text}),
	}
	if k.field == visits {
		by := 1 + d.IntN(999)
		count := write(k, add(by), "INCRBY", n, strconv.Itoa(by))
		choices = append(choices, count, count, count, transaction(k, add(by), count.requests[0]))
	} else {
		choices = append(choices, write(k, extend(text), "APPEND", n, text))
	}
	if k.field != name && k.field != visits {
		choices = append(choices, readExpiry(k), write(k, set(value{text, true}), "SET", n, text, "EX", lifetime),
			write(k, expire, "EXPIRE", n, lifetime), write(k, persist, "PERSIST", n))
	}
	return pick(d, choices...)
}

// onKeys returns MGET, MSET or DEL, for strings that differ.
func onKeys(d dice, keys []key, text string) command {
	verb := pick(d, "MGET", "MGET", "MSET", "DEL")
	c, args := command{split: unspoken(len(keys)), spans: true}, []string{verb}
	for _, k := range keys {
		p := part{key: k, effect: del}
		switch args = append(args, k.name()); verb {
		case "MGET":
			p.effect, c.split, c.reads = get, items, true
		case "MSET":
			p.effect, args = set(value{text: text}), append(args, text)
		}
		c.parts = append(c.parts, p)
	}
	c.requests = [][]string{args}
	return c
}

// onHash returns a command that uses the name of a user's hash. Commands on a
// whole hash pass over keys that have no field: those with an expiry, and any
// whose field was evicted.
func onHash(d dice, id int, text string, evicts bool) command {
	keys := keysOf(id)[:3]
	k, by := pick(d, keys...), 1+d.IntN(999)
	hash := k.owner

	several := read(k, get, "HMGET", hash, name, visits, token)
	several.parts, several.split = []part{{key: keys[0], effect: get}, {key: keys[1], effect: get}, {key: keys[2], effect: get}}, items

	all := several
	all.requests = [][]string{{"HGETALL", hash}}
	all.split = func(reply string) []string {
		values, pairs := []string{null, null, ""}, items(reply)
		if evicts {
			clear(values)
		}
		for i := 0; i < len(pairs); i += 2 {
			values[slices.IndexFunc(keys, func(k key) bool { return strings.Fields(pairs[i])[1] == k.field })] = pairs[i+1]
		}
		return values
	}

	drop := write(k, del, "DEL", hash)
	drop.parts, drop.split = []part{{keys[0], del, evicts}, {keys[1], del, evicts}, {keys[2], del, true}}, unspoken(3)

	return pick(d, several, all, drop,
		read(k, get, "HGET", hash, k.field), read(k, exists, "HEXISTS", hash, k.field),
		write(k, hset(text), "HSET", hash, k.field, text), write(k, hset(text), "HSET", hash, k.field, text),
		write(k, setIfMissing(text), "HSETNX", hash, k.field, text), write(k, del, "HDEL", hash, k.field),
		write(keys[1], add(by), "HINCRBY", hash, visits, strconv.Itoa(by)))
}
