package differential

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// In a pattern, K is a key, L another that shares its shard, A any key, V a
// value, N a number, I an index, T a lifetime and W a Unix time.
var (
	hot = []string{
		"GET K", "GET K", "GET K", "SET K V", "SET K V", "SET K V", "MGET A A A K", "MSET A V K V A V", "DEL K", "DEL A K K",
		"UNLINK A K", "EXISTS K", "EXISTS A K K", "TOUCH A K", "INCR K", "DECR K", "INCRBY K N", "DECRBY K N", "TTL K", "PTTL K",
	}
	general = []string{
		"SET K V EX T", "SET K V PX T000", "SET K V NX", "SET K V XX", "SET K V GET", "SET K V KEEPTTL", "SET K V EXAT W",
		"SET K V EX 0", "SET K V EX x", "SET K V NX XX", "SETEX K T V", "PSETEX K T000 V", "SETEX K -1 V", "SETNX K V", "GETSET K V",
		"GETDEL K", "GETEX K", "GETEX K EX T", "GETEX K PERSIST", "APPEND K V", "STRLEN K", "GETRANGE K I I", "SETRANGE K I V",
		"INCRBYFLOAT K 1.5", "SETBIT K I 1", "GETBIT K I", "BITCOUNT K", "BITPOS K 1", "BITFIELD K INCRBY u8 0 3",
		"EXPIRE K T", "PEXPIRE K T000", "EXPIREAT K W", "PEXPIREAT K W000", "EXPIRE K -1", "EXPIRE K T GT", "PERSIST K", "PEXPIRETIME K",
		"TYPE K", "PFADD K V", "PFCOUNT K", "LPUSH K V", "RPOP K", "LRANGE K 0 -1", "LLEN K", "SADD K I", "SMEMBERS K", "SREM K I",
		"HSET K f V", "HGETALL K", "HDEL K f", "ZADD K I m", "ZPOPMIN K", "ZSCORE K m", "SORT K ALPHA", "get K", "GET K K", "MSET K V A",
		"GETRANGE K x y", "INCRBY K x",
	}
	joined = []string{
		"RENAME K L", "RENAMENX K L", "COPY K L", "COPY K L REPLACE", "MSETNX K V L V", "BITOP XOR K K L", "RPOPLPUSH K L",
		"SUNIONSTORE K L", "PFMERGE K L", "SMOVE K L I",
	}
	scripted = []string{
		"EVAL return(redis.pcall('INCR',KEYS[1])~=nil) 1 K",
		"EVAL redis.call('SET',KEYS[1],ARGV[1])return(redis.call('EXISTS',KEYS[2])) 2 K L V",
		"EVAL return{redis.call('TYPE',KEYS[1]),redis.call('DEL',KEYS[2])} 2 K L",
	}
	values = []string{
		"", "0", "7", "-3", "007", "1.5", "alice", "a\r\nb\x00\xff", " 1", "9007199254740993", "9223372036854775807", "-9223372036854775808",
		strings.Repeat("long", 30),
	}
	numbers = []string{"1", "5", "-2", "0", "9007199254740992", "9223372036854775807", "-9223372036854775808"}
	fields  = []string{"name", "age", "n", "x"}
)

const users = 24

// generator makes commands over few keys, so that they meet often.
type generator struct {
	*rand.Rand
	// tagsOnly keeps commands that join keys to users with a hash tag, whose keys
	// share a shard with or without the rule.
	tagsOnly bool
	// simple leaves out transactions and scripts.
	simple bool
}

func newGenerator(seed uint64) *generator { return &generator{Rand: rand.New(rand.NewPCG(seed, 0))} }

func (g *generator) pick(from []string) string { return from[g.IntN(len(from))] }

func userName(n int) string {
	if n%2 == 0 {
		return fmt.Sprintf("user:{%d}", n)
	}
	return fmt.Sprintf("user:%d", n)
}

func (g *generator) anyKey() string {
	if g.IntN(8) == 0 {
		return fmt.Sprint("plain", g.IntN(6))
	}
	return userName(g.IntN(users)) + ":" + g.pick(fields)
}

func (g *generator) fill(pattern, user string, anyKey func() string) []string {
	args := strings.Fields(pattern)
	for i, word := range args {
		switch word {
		case "K", "L":
			args[i] = user + ":" + g.pick(fields)
		case "A":
			args[i] = anyKey()
		case "V":
			args[i] = g.pick(values)
		case "N":
			args[i] = g.pick(numbers)
		case "I":
			args[i] = fmt.Sprint(g.IntN(12))
		case "T", "T000":
			args[i] = fmt.Sprint(100_000*(1+g.IntN(1_000_000))) + word[1:]
		case "W", "W000":
			args[i] = g.pick([]string{"1000", "4000000000", "5000000000", "80000000000000"}) + word[1:]
		}
	}
	return args
}

// next returns a command, or a whole transaction.
func (g *generator) next() [][]string {
	n, roll := g.IntN(users), g.IntN(100)
	if roll >= 88 && g.tagsOnly {
		n -= n % 2
	}
	user := userName(n)
	switch {
	case roll < 45:
		return [][]string{g.fill(g.pick(hot), user, g.anyKey)}
	case roll < 88:
		return [][]string{g.fill(g.pick(general), user, g.anyKey)}
	case roll < 96 || g.simple:
		return [][]string{g.fill(g.pick(joined), user, g.anyKey)}
	case roll < 98:
		return [][]string{g.fill(g.pick(scripted), user, g.anyKey)}
	}
	commands := [][]string{{"MULTI"}}
	for range 1 + g.IntN(5) {
		pattern := g.pick([][]string{hot, general, joined, scripted}[g.IntN(4)])
		// Only a backend can tell that it is too old for a command, which it does at EXEC.
		if !strings.HasSuffix(pattern, " GT") && !strings.HasPrefix(pattern, "PEXPIRETIME") {
			commands = append(commands, g.fill(pattern, user, func() string { return user + ":" + g.pick(fields) }))
		}
	}
	return append(commands, []string{"EXEC"})
}

func (g *generator) pipeline() (commands [][]string) {
	for n := 1 + g.IntN(200); len(commands) < n; {
		commands = append(commands, g.next()...)
	}
	return commands
}
