package dropin

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/command"
)

// stormWords has no number that would make a server build a large value.
var stormWords = append(strings.Fields(`user:1:a user:1:b user:2:a user:1 user:2 {user:1}x k l a b
	0 0 1 1 2 2 3 -1 01 1.5 nan 99999999999999999999 * $ > + - # user:*:a
	db replace store by get limit count match type string streams group block fields ex px nx keepttl left min async id`),
	"", "\r\n", "\x00", "return 1", "return redis.call('GET', KEYS[1])")

// stormSpared end the connection, silence it, or keep the servers busy.
var stormSpared = []string{"quit", "wait", "client|reply", "client|kill", "save", "bgsave", "bgrewriteaof"}

func stormCommand(rng *rand.Rand, spec *command.Spec) []string {
	args := strings.Split(spec.Name, "|")
	n := max(spec.Arity, -spec.Arity)
	if spec.Arity < 0 || rng.IntN(10) == 0 {
		n += rng.IntN(5) - rng.IntN(2)
	}
	for len(args) < n {
		words := stormWords
		if len(args) < 3 && rng.IntN(2) == 0 {
			words = words[:16] // keys and counts
		}
		args = append(args, words[rng.IntN(len(words))])
	}
	return args
}

// Whatever its arguments, each command gets exactly one reply.
func TestStormOfCommands(t *testing.T) {
	eachMode(t, func(t *testing.T, p *pool) {
		rng := rand.New(rand.NewPCG(1, uint64(len(t.Name()))))
		for round := range 12 {
			c := p.dial()
			c.run([]string{"HELLO 2", "HELLO 3"}[round%2])
			for _, spec := range command.All() {
				if slices.Contains(stormSpared, spec.Name) || spec.Flags.Has(command.Hangup) || strings.HasSuffix(spec.Name, "subscribe") {
					continue
				}
				commands := [][]string{stormCommand(rng, spec)}
				if rng.IntN(3) == 0 || spec.Flags.Has(command.Blocking) {
					commands = [][]string{{"MULTI"}, commands[0], {"EXEC"}}
				}
				if rng.IntN(8) == 0 {
					commands = slices.Insert(commands, 0, stormCommand(rng, command.Must("watch")))
				}
				var raw string
				for _, args := range commands {
					raw += array(args...)
				}
				c.Write(raw + array("DISCARD") + array("ECHO", "end"))
				for i := range len(commands) + 2 {
					if reply, err := c.TryRead(); err != nil || i > len(commands) && reply != bulk("end") {
						t.Fatalf("%q: reply %d is %q (%v)", commands, i, reply, err)
					}
				}
			}
			c.Close()
		}
	})
}
