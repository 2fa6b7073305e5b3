package differential

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/redistest"
)

// A layout is a rule, and the names of some of its keys.
type layout struct {
	rule  dualwrite.Rule
	flags string // for the rule's options
	key   string // a format for an id and a field
}

// layouts are in force together, in database 1.
var layouts = []layout{
	{dualwrite.Rule{Template: "user:<id:int>:<field>", Except: []string{"bio"}}, "--except bio", "user:%d:%s"},
	{dualwrite.Rule{Template: "cart.<field>.<id>", Hash: "carts.<id>", Fields: []string{"[a-n]*", "?"}},
		"--hash carts.<id> --fields [a-n]*,?", "cart.%[2]s.\x00\r\n%%*%[1]d"},
	{dualwrite.Rule{Template: "session:<field>", Buckets: 3}, "--buckets 3", "session:%d%s"},
}

var oddFields = []string{"name", "bio", "\xff", "f\x00[\r\n"}

// In these patterns H is a hash, and F one of its fields.
var (
	newer = []string{
		"SET K V IFEQ V", "SET K V IFNE V GET", "DELEX K", "DELEX K IFEQ V", "DELEX K IFNE V", "DELIFEQ K V", "DIGEST K",
		"MSETEX 2 K V L V EX T", "MSETEX 2 K V L V NX", "MSETEX 2 K V L V XX KEEPTTL", "INCREX K", "MOVE K 2", "COPY K L DB 2 REPLACE",
		"DUMP K", "LCS K L",
	}
	onFields = []string{
		"HSET H F V", "HSET H F V F V", "HSET H F V F", "HMSET H F V", "HSETNX H F V", "HDEL H F F", "HGET H F", "HMGET H F F F",
		"HEXISTS H F", "HSTRLEN H F", "HINCRBY H F I", "HINCRBY H F x", "HINCRBYFLOAT H F 1.5",
	}
	onExpiries = []string{
		"HEXPIRE H T FIELDS 2 F F", "HEXPIRE H T NX FIELDS 2 F F", "HEXPIRE H 0 FIELDS 1 F", "HPEXPIREAT H 4000000000000 GT FIELDS 1 F",
		"HPERSIST H FIELDS 2 F F", "HGETEX H FIELDS 2 F F", "HGETEX H PERSIST FIELDS 1 F", "HGETEX H EX T FIELDS 1 F",
		"HGETDEL H FIELDS 2 F F", "HSETEX H FIELDS 1 F V", "HSETEX H FNX EX T FIELDS 2 F V F V", "HSETEX H KEEPTTL FIELDS 1 F V",
		"HSETEX H FXX FIELDS 1 F V", "HEXPIRE H T FIELDS 3 F F", "HTTL H FIELDS 2 F F",
	}
)

// asHash runs a hash command on a server that has only strings. ARGV has whether
// fields can expire, the field of each key, and the command.
const asHash = `
local call, expires, far = redis.call, ARGV[1] == 'true', 2^46 - 1
local command, was = {unpack(ARGV, #KEYS + 2)}, {}
for _, k in ipairs(KEYS) do
  if type(redis.pcall('GET', k)) == 'table' then return {err = 'WRONGTYPE'} end
end
for i, k in ipairs(KEYS) do
  local v = call('GET', k)
  if v then call('HSET', command[2], ARGV[i + 1], v) end
  if v and expires and call('PTTL', k) > 0 and redis.pcall('HPEXPIREAT', command[2], call('PEXPIRETIME', k), 'FIELDS', 1, ARGV[i + 1]).err then
    call('HPEXPIREAT', command[2], far, 'FIELDS', 1, ARGV[i + 1])
  end
end
local reply = redis.pcall(unpack(command))
if command[1] == 'HINCRBY' and type(reply) == 'number' then reply = call('HGET', command[2], command[3]) end -- a double would round it
local replaces = command[1] == 'HSET' or command[1] == 'HMSET'
for i, k in ipairs(type(reply) == 'table' and reply.err and {} or KEYS) do
  local v = call('HGET', command[2], ARGV[i + 1])
  local at = expires and call('HPEXPIRETIME', command[2], 'FIELDS', 1, ARGV[i + 1])[1]
  if not v then call('DEL', k)
  elseif at == far or not at and not replaces then call('SET', k, v, 'KEEPTTL')
  elseif at and at > 0 then call('SET', k, v, 'PXAT', at)
  else call('SET', k, v) end
end
call('DEL', command[2])
return reply`

// mixed is a pair whose commands come from old and new code, under several rules.
type mixed struct {
	*pair
	*generator
	rules       *dualwrite.Rules
	keys        []string
	fieldExpiry bool
}

func startMixed(t *testing.T, v redistest.Version) *mixed {
	servers := redistest.StartN(t, 3, redistest.WithVersion(v))
	proxy := redistest.StartProxy(t, redistest.BackendArgs(servers[1:]...)...)
	m := &mixed{generator: newGenerator(5), pair: &pair{
		t: t, plain: servers[0], oracle: redistest.Dial(t, servers[0].Addr),
		proxies: []*redistest.Proxy{proxy}, conns: []*redistest.Conn{redistest.Dial(t, proxy.Addr)},
	}}
	var rules []dualwrite.Rule
	for _, l := range layouts {
		rules = append(rules, l.rule)
		for n := range 3 * len(oddFields) {
			m.keys = append(m.keys, fmt.Sprintf(l.key, n%3, oddFields[n/3]))
		}
	}
	m.rules, _ = dualwrite.Compile(rules)
	m.fieldExpiry = m.oracle.Do("HTTL", "h", "FIELDS", "1", "f")[0] != '-'
	m.run([][]string{{"SELECT", "1"}})
	return m
}

func (m *mixed) classify(name string) (k dualwrite.Key) {
	m.rules.Classify(&k, 0, []byte(name), new([]byte))
	return k
}

// siblings returns some keys that share a hash, or one that has none.
func (m *mixed) siblings() []string {
	home := string(m.classify(m.pick(m.keys)).Home)
	return slices.DeleteFunc(slices.Clone(m.keys), func(k string) bool { return string(m.classify(k).Home) != home })
}

func (m *mixed) oldCode() {
	m.t.Helper()
	keys, pattern := m.siblings(), m.pick([][]string{hot, hot, general, general, joined, newer}[m.IntN(6)])
	args := m.fill(pattern, "", func() string { return m.pick(m.keys) })
	for i, word := range strings.Fields(pattern) {
		if word == "K" || word == "L" {
			args[i] = m.pick(keys)
		}
	}
	got := m.conns[0].Do(args...)
	if strings.HasPrefix(got, "-CROSSSLOT") {
		return
	}
	m.compare(args, keys, got, m.oracle.Do(args...))
}

func (m *mixed) newCode() {
	m.t.Helper()
	keys, pattern := m.siblings(), m.pick(onFields)
	if m.fieldExpiry && m.IntN(2) == 0 {
		pattern = m.pick(onExpiries)
	}
	args := m.fill(pattern, "", nil)
	var named, fields []string
	for i, word := range strings.Fields(pattern) {
		switch k := m.classify(m.pick(keys)); {
		case !k.Legacy():
			return
		case word == "H":
			args[i] = string(k.Home)
		case word == "F":
			args[i], named, fields = string(k.Field), append(named, string(k.Name)), append(fields, string(k.Field))
		}
	}
	got := m.conns[0].Do(args...)
	if strings.HasPrefix(got, "-WRONGTYPE") || strings.HasPrefix(got, "-ERR unknown command") {
		return
	}
	if args[0] == "HINCRBY" && got[0] == ':' {
		got = redistest.Bulk(strings.TrimSpace(got[1:]))
	}
	script := slices.Concat([]string{"EVAL", asHash, fmt.Sprint(len(named))}, named, []string{fmt.Sprint(m.fieldExpiry)}, fields, args)
	m.compare(args, keys, got, m.oracle.Do(script...))
}

func (m *mixed) compare(args, keys []string, got, want string) {
	m.t.Helper()
	if got != want && !sameButForTime(strings.TrimPrefix(args[0], "H"), got, want) {
		m.t.Fatalf("%q: got %q, want %q", args, got, want)
	}
	m.sameKeys(m.conns[0], keys, args)
}

// sameKeys compares what c and the oracle have under the keys.
func (m *mixed) sameKeys(c *redistest.Conn, keys []string, after any) {
	m.t.Helper()
	var raw string
	for _, key := range keys {
		raw += redistest.Encode("GET", key) + redistest.Encode("TTL", key)
	}
	c.Write(raw)
	m.oracle.Write(raw)
	for i := range 2 * len(keys) {
		if got, want := c.Read(), m.oracle.Read(); got != want && !sameButForTime("TTL", got, want) {
			m.t.Fatalf("after %q, %q has %q, want %q", after, keys[i/2], got, want)
		}
	}
}

func (m *mixed) traffic(open bool) {
	m.t.Helper()
	for range 150 {
		if m.oldCode(); open {
			m.newCode()
		}
	}
	listed := func(c *redistest.Conn) []string { return slices.Sorted(strings.SplitSeq(c.Do("KEYS", "*"), "\r\n")) }
	if got, want := listed(m.conns[0]), listed(m.oracle); !slices.Equal(got, want) {
		m.t.Fatalf("KEYS lists %q, want %q", got, want)
	}
}

func (m *mixed) step(verb string, flags ...string) {
	m.t.Helper()
	for _, l := range layouts {
		args := append([]string{"migrate", verb, l.rule.Template, "--db", "1", "--yes"}, flags...)
		if verb == "start" {
			args = append(args, strings.Fields(l.flags)...)
		}
		m.proxies[0].MustRun(args...)
	}
	if verb != "retire" {
		m.sameKeys(m.conns[0], m.keys, verb)
	}
}

// export loads the rules' files into an empty server, and compares what they set.
func (m *mixed) export(v redistest.Version) {
	m.t.Helper()
	spare := redistest.Start(m.t, redistest.WithVersion(v))
	for _, l := range layouts {
		path := filepath.Join(m.t.TempDir(), "strings.resp")
		m.proxies[0].MustRun("migrate", "rollback", l.rule.Template, "--db", "1", "--to-file", path)
		file, err := os.Open(path)
		if err != nil {
			m.t.Fatal(err)
		}
		cli := exec.CommandContext(m.t.Context(), redistest.Tool(m.t, "redis-cli"), "-u", "redis://"+spare.Addr, "--pipe")
		cli.Stdin = file
		if out, err := cli.CombinedOutput(); file.Close() != nil || err != nil {
			m.t.Fatalf("%v: %s", err, out)
		}
	}
	c := redistest.Dial(m.t, spare.Addr)
	c.Do("SELECT", "1")
	set := slices.DeleteFunc(slices.Clone(m.keys), func(key string) bool { return c.Do("EXISTS", key) == ":0\r\n" })
	if m.sameKeys(c, set, "the export"); len(set) == 0 {
		m.t.Error("the export is empty")
	}
}

func TestOldAndNewCodeUnderSeveralRules(t *testing.T) {
	eachMode(t, func(t *testing.T, v redistest.Version, flags []string) {
		m := startMixed(t, v)
		m.traffic(false)
		for _, adopt := range []bool{false, true} {
			m.step("start", append(flags, fmt.Sprint("--adopt=", adopt))...)
			m.traffic(adopt)
			m.step("verify")
			m.step("cutover")
			m.traffic(true)
			m.step("verify")
			m.step("finish")
			m.traffic(true)
			m.step("verify")
			m.export(v)
			if adopt {
				m.step("retire")
				m.step("start", append(flags, "--adopt")...)
			}
			m.step("rollback")
			if !adopt { // adopted hashes stay
				m.traffic(false)
			}
			m.speak("3")
		}
	})
}
