package dualwrite

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/keyspace"
)

// Reach is which keys a script may use without declaring them, besides the rules' limits.
type Reach string

// The reaches.
const (
	ReachAll      Reach = "all"      // there is one shard
	ReachKin      Reach = "kin"      // those that share a pin or a tag with a declared key
	ReachDeclared Reach = "declared" // none, since they may be moving
)

// Guard keeps a client's script from keys that it would not find, or must not touch.
type Guard struct {
	Rules *Rules
	DB    int
	Reach Reach
	// Pins and Tag, a tag's two delimiters or none, are the routing's.
	Pins []string
	Tag  string
	// Confined says that the servers' other databases are not the pool's.
	Confined bool
	// Parted says that a declared legacy key is away from the others of its tag or pin.
	Parted bool
	// Sandbox closes the other ways to the real redis table, where they could do harm.
	Sandbox bool
}

const (
	sandbox = "local _G = setmetatable({redis = redis, server = redis, getfenv = false, setfenv = false, load = false, loadstring = false}, " +
		"{__index = _G, __metatable = false}) _G._G = _G local getfenv, setfenv, load, loadstring; "

	banned  = " swapdb migrate slowlog cluster latency "
	listing = " keys scan randomkey dbsize flushdb flushall "
)

// simple reports whether a command reaches only the key that is its first argument.
func simple(spec *command.Spec) bool {
	return spec != nil && spec.Single() && spec.Name != "move" && spec.Name != "sort_ro"
}

// several lists the commands for which it is not enough to look at the first argument.
var several = func() string {
	names := []string{"select"}
	for _, spec := range command.All() {
		name, _, _ := strings.Cut(spec.Name, "|")
		if spec.Kind < command.Script && !simple(spec) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return " " + strings.Join(names, " ") + banned + listing[1:]
}()

// Parts reports whether a rule sends k away from the keys that share its tag or pin.
func (g Guard) Parts(k Key) bool { return k.Legacy() && g.family(k.Name) != g.family(k.Home) }

// family is guard.lua's function of that name.
func (g Guard) family(key []byte) string {
	name, pinned := string(key), ""
	for _, pin := range g.Pins {
		if len(pin) > len(pinned) && strings.HasPrefix(name, pin) {
			pinned = pin
		}
	}
	if pinned != "" {
		return "p" + pinned
	}
	if g.Tag != "" {
		_, rest, _ := strings.Cut(name, g.Tag[:1])
		if tag, _, closed := strings.Cut(rest, g.Tag[1:]); closed && tag != "" {
			return "t" + tag
		}
	}
	return "t" + name
}

var guardSource = lua("guard")

// Wrap returns the script with the guard before it. Its lines keep their numbers.
func (g Guard) Wrap(body string) string {
	pins := slices.SortedFunc(slices.Values(g.Pins), func(a, b string) int { return len(b) - len(a) })
	for i, pin := range pins {
		pins[i] = luaString(pin)
	}
	tag := "nil"
	if g.Tag != "" {
		first, last := luaLiteral(g.Tag[:1]), luaLiteral(g.Tag[1:])
		tag = luaString("^[^" + first + "]*" + first + "([^" + last + "]+)" + last)
	}
	guard := fmt.Sprintf("local redis = (function(real, confined, folding, parted, reach, pins, tag, several, banned, listing, lasting) %s%s end)"+
		"(redis, %t, %t, %t, %q, {%s}, %s, %q, %q, %q, %q) local server = redis; ", g.Rules.lua(g.DB).functions, guardSource,
		g.Confined || g.Rules != nil, g.Rules.In(g.DB), g.Parted, g.Reach, strings.Join(pins, ","), tag, several, banned, listing,
		strings.Join(keyspace.Lasting, " "))
	if g.Sandbox {
		guard += sandbox
	}
	if !strings.HasPrefix(body, "#!") {
		return guard + body
	}
	if shebang, rest, ok := strings.Cut(body, "\n"); ok {
		return shebang + "\n" + guard + rest
	}
	return body
}

var (
	declaredCall = regexp.MustCompile(`\b(?:redis|server)\.p?call\(\s*['"](\w+)['"]\s*,\s*KEYS\[\w+\]\s*[,)]`)
	harmless     = regexp.MustCompile(`\b(?:redis|server)\.(?:error_reply|status_reply|sha1hex|log|LOG_\w+|setresp|replicate_commands)\b|#KEYS\b|\bKEYS\[\w+\]\s*(?:==|[^\s=,]|$)`)
	suspect      = regexp.MustCompile(`\b(?:redis|server|KEYS|_G|[gs]etfenv|load|loadstring)\b`)
)

var listingName = regexp.MustCompile(`(?i)['"](?:keys|scan|dbsize|randomkey)['"]`)

// Lists reports whether a script seems to list or count keys, and so would meet
// hashfold's own without a guard.
func Lists(body string) bool { return listingName.MatchString(body) }

// Declares reports whether a script plainly uses only the keys that it is
// given, one to a call. Such a script needs no guard.
func Declares(body string) bool {
	body = declaredCall.ReplaceAllStringFunc(body, func(call string) string {
		if !simple(command.Lookup([]byte(declaredCall.FindStringSubmatch(call)[1]))) {
			return call
		}
		return " "
	})
	return !suspect.MatchString(harmless.ReplaceAllStringFunc(body, func(found string) string { return " " + found[len(found)-1:] }))
}
