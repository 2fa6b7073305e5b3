package fault

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/redistest"
)

const (
	clientCount = 2 * proxyCount
	identities  = clientCount + 2 // each saboteur has a client too
	// Clients use the first activeIDs. The rest are left to the jobs until the end.
	activeIDs, allIDs = 24, 40
	// Clients crowd around one id and move on to the next after dwell, so they
	// keep meeting on keys that no job or proxy has got to yet.
	dwell = 60 * time.Millisecond

	unknownOutcome = "outcome is unknown"
	aborted        = "*-1\r\n"
)

// client is one connection at a time, and belongs to one goroutine.
type client struct {
	*world
	dice
	id, turn int
	written  int
	conn     *redistest.Conn // nil if it must dial
}

func (w *world) newClient(id int) *client {
	// Turns go on from those of the clients that had this id before.
	return &client{world: w, dice: w.dice('c', id), id: id, turn: int(w.now().Microseconds())}
}

// dial prefers the client's own proxy.
func (c *client) dial() bool {
	for i := 0; c.conn == nil && i < proxyCount; i++ {
		c.dialTo(c.proxies[(c.id+i)%proxyCount])
	}
	return c.conn != nil
}

func (c *client) dialTo(p *proxy) {
	if socket, err := net.DialTimeout("tcp", p.addr, redistest.Timeout); err == nil {
		c.conn = redistest.NewConn(c.t, socket)
	}
}

func (c *client) hangUp() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}

func (c *client) run(ctx context.Context) {
	for clock.Sleep(ctx, c.millis(0, 30)) {
		switch {
		case !c.dial():
		case c.oneIn(15):
			c.checkAndSet()
		case c.oneIn(100):
			c.hangUp() // to return to a proxy that was killed
		default:
			c.sendPipeline()
		}
	}
}

func (c *client) sendPipeline() {
	open := c.names.enter()
	if open {
		defer c.names.leave()
	}
	commands := make([]command, pick(c.dice, 1, 1, 2, 4, 10))
	for i := range commands {
		switch id := c.pickID(); {
		case open && c.oneIn(3):
			commands[i] = onHash(c.dice, id, c.fresh(), c.evicts)
			c.outcomes.add("on hash names", 1)
		case c.oneIn(8):
			keys := append(keysOf(id), keysOf((id+1)%activeIDs)...)
			keys = slices.DeleteFunc(keys, func(k key) bool { return k.field == queue })
			c.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
			commands[i] = onKeys(c.dice, keys[:3], c.fresh())
		default:
			commands[i] = onKey(c.dice, pick(c.dice, keysOf(id)...), c.fresh())
		}
	}
	c.send(commands...)
}

func (c *client) pickID() int {
	if c.oneIn(5) {
		return c.IntN(activeIDs)
	}
	return (int(c.now()/dwell) + c.IntN(2)) % activeIDs
}

// fresh returns a number that no other write uses, and that counting does not reach.
func (c *client) fresh() string {
	c.written++
	return strconv.Itoa((c.written*identities + c.id) * 100_000)
}

func (c *client) checkAndSet() {
	k, text := pick(c.dice, keysOf(c.pickID())...), c.fresh()
	if k.field == queue {
		return
	}
	replies := c.send(command{requests: [][]string{{"WATCH", k.name()}}, split: unspoken(0)}, readAll(k))
	if replies[0] != ok || replies[1] == "" {
		c.hangUp()
		return
	}
	time.Sleep(c.millis(0, 10))
	c.send(transaction(k, setIfStill(replies[1], text), []string{"SET", k.name(), text}))
}

// send writes commands as one pipeline, and records what became of them. It
// returns their replies, with "" for each that failed.
func (c *client) send(commands ...command) []string {
	var out strings.Builder
	for _, cmd := range commands {
		for _, request := range cmd.requests {
			out.WriteString(redistest.Encode(request...))
		}
	}
	start := c.now()
	err := c.conn.TryWrite(out.String())
	replies := make([]string, len(commands))
	for i, cmd := range commands {
		var reply string
		for range cmd.requests {
			if err == nil {
				reply, err = c.conn.TryRead()
			}
		}
		if err != nil {
			reply = "-" + unknownOutcome
		}
		if c.record(cmd, span{start, c.now()}, reply) {
			replies[i] = reply
		}
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Errorf("client %d had no reply for %v, from %.4f: %q", c.id, redistest.Timeout, start.Seconds(), &out)
	}
	if err != nil {
		c.hangUp()
	}
	return replies
}

// record adds a command to its keys' histories, and reports whether it succeeded.
func (c *client) record(cmd command, during span, reply string) bool {
	var words []string
	for _, request := range cmd.requests {
		words = append(words, request...)
	}
	c.turn++
	op := operation{span: during, text: strings.Join(words, " "), client: c.id, turn: c.turn}
	failed := reply[0] == '-' || strings.Contains(reply, "\r\n-")
	shares := make([]string, len(cmd.parts))
	switch {
	case failed && !excused(reply):
		c.t.Errorf("%s: no fault explains %q", &op, reply)
		fallthrough
	case strings.Contains(reply, unknownOutcome), failed && cmd.spans:
		if cmd.reads {
			c.outcomes.add("failed", 1)
			return false
		}
		c.outcomes.add("unknown", 1)
		op.end, op.turn = never, 0
	case failed, reply == aborted:
		c.outcomes.add("failed", 1)
		return false
	default:
		shares = cmd.split(reply)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, p := range cmd.parts {
		share := op
		share.effect, share.optional, share.reply = p.effect, p.optional, shares[i]
		c.histories[p.key] = append(c.histories[p.key], &share)
	}
	return !failed
}

func allKeys() (keys []key) {
	for id := range allIDs {
		keys = append(keys, keysOf(id)...)
	}
	return keys
}

// load gives every key a value, and some an expiry.
func (w *world) load() {
	var commands []command
	for i, k := range allKeys() {
		commands = append(commands, create(k, strconv.Itoa(i+1)))
	}
	w.newClient(0).sendUntilServed(commands)
}

func (c *client) sendUntilServed(commands []command) (replies []string) {
	defer c.hangUp()
	redistest.Eventually(c.t, "a proxy to serve every key", func() bool {
		if !c.dial() {
			return false
		}
		replies = c.send(commands...)
		return !slices.Contains(replies, "")
	})
	return replies
}

// readEverything ends each history with a read through each proxy, and holds
// the list of keys against those reads, so that no second copy goes unseen.
func (w *world) readEverything() {
	keys := allKeys()
	var commands []command
	for _, k := range keys {
		commands = append(commands, readAll(k), readExpiry(k))
	}
	commands = append(commands, command{requests: [][]string{{"KEYS", "*"}}, split: unspoken(0), reads: true})
	for id := range proxyCount {
		replies := w.newClient(id).sendUntilServed(commands)
		var read []string
		for i, k := range keys {
			if replies[2*i+1] != integer(-2) {
				read = append(read, redistest.Bulk(k.name()))
			}
		}
		listed := slices.Sorted(slices.Values(items(replies[len(replies)-1])))
		if diff := cmp.Diff(slices.Sorted(slices.Values(read)), listed); diff != "" {
			w.t.Errorf("keys that exist (-) and keys that KEYS lists (+):\n%s", diff)
		}
	}
}
