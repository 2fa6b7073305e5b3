package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/router"
)

// cluster follows a Redis Cluster. It is also the pool's one keeper: the record
// and the state are ordinary keys, which migrate and fail over with their slots.
type cluster struct {
	pool     *Pool
	seeds    []Shard
	tls      bool
	topology atomic.Pointer[topology]
	// informant is the host:port to ask first. Keeping to one node stops the
	// topology from flapping while news spreads.
	informant atomic.Pointer[string]
	reloading sync.Mutex
}

// topology is one node's view of the cluster. It is immutable.
type topology struct {
	shards   []Shard // the masters, named by host:port and sorted
	slots    []router.SlotRange
	names    map[string]string // each master's name, by every host:port that it goes by
	replicas []string
	troubled bool // the node has lost touch with the owner of some slot
}

// Cluster reports whether the backend is a Redis Cluster. Its masters are then
// the shards, and Record shows their slots as the routing.
func (e *Epoch) Cluster() bool { return e.cluster != nil }

// ShardAt returns the master at the host:port of a MOVED or ASK reply.
func (e *Epoch) ShardAt(addr string) (int, bool) {
	if e.cluster == nil {
		return 0, false
	}
	i := e.record.Index(e.cluster.names[addr])
	return max(i, 0), i >= 0
}

// Redirect reports the host:port of a MOVED reply, or of an ASK that ShardAt does
// not know. It does not block. If the topology has changed, the epoch soon ends.
func (p *Pool) Redirect(addr string) {
	if p.cluster != nil {
		p.cluster.informant.Store(&addr)
	}
	p.Refresh()
}

// fill returns r with the cluster's shards and routing.
func (t *topology) fill(r Record) *Record {
	r.Shards = t.shards
	r.Routing = router.Spec{Scheme: router.Slots, Slots: t.slots}
	for _, s := range t.shards {
		r.Routing.Shards = append(r.Routing.Shards, router.Shard{Name: s.Name})
	}
	return &r
}

func (c *cluster) shardAt(hostPort string) Shard {
	// Redis writes IPv6 addresses without brackets.
	if i := strings.LastIndexByte(hostPort, ':'); i >= 0 && !strings.HasPrefix(hostPort, "[") {
		hostPort = net.JoinHostPort(hostPort[:i], hostPort[i+1:])
	}
	return Shard{Name: hostPort, Addr: endpoint.Addr{Host: hostPort, TLS: c.tls}.String()}
}

// reload asks for the topology, and starts a new epoch if that has changed.
func (c *cluster) reload(ctx context.Context) error {
	c.reloading.Lock()
	defer c.reloading.Unlock()
	old, informant := c.topology.Load(), c.informant.Load()
	var sources []Shard
	if informant != nil {
		sources = append(sources, c.shardAt(*informant))
	}
	if old != nil {
		sources = append(sources, old.shards...)
		for _, replica := range old.replicas {
			sources = append(sources, c.shardAt(replica))
		}
	}
	nodes := c.pool.nodesOf(append(sources, c.seeds...))
	var err error
	for _, n := range append(healthy(nodes), nodes...) {
		var t *topology
		if t, err = c.ask(ctx, n); err != nil {
			continue
		}
		next := n.addr.Host
		if t.troubled {
			// It may be the informant that is cut off, and would never hear of a failover.
			next = t.shards[rand.IntN(len(t.shards))].Name
		}
		if next != "" {
			c.informant.CompareAndSwap(informant, &next)
		}
		c.topology.Store(t)
		if old != nil && (!slices.Equal(t.shards, old.shards) || !slices.Equal(t.slots, old.slots)) {
			c.pool.log.Debug("the cluster's topology changed", "masters", len(t.shards))
			c.pool.renew()
		}
		return nil
	}
	return fmt.Errorf("cannot read the cluster's topology: %w", err)
}

func (c *cluster) ask(ctx context.Context, n *node) (*topology, error) {
	text, err := n.do(ctx, "CLUSTER", "NODES").Text()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", n.Addr, err)
	}
	host, _, _ := net.SplitHostPort(n.addr.Host)
	return c.parse(text, cmp.Or(host, "127.0.0.1"))
}

// parse reads CLUSTER NODES, which unlike CLUSTER SLOTS lists masters that have
// no slot yet. ownHost stands in for the host that a lone node leaves empty.
func (c *cluster) parse(text, ownHost string) (*topology, error) {
	t := &topology{names: map[string]string{}}
	for line := range strings.Lines(text) {
		// id ip:port@bus[,hostname] flags master ping pong epoch link slots...
		fields := strings.Fields(line)
		if len(fields) < 8 {
			continue
		}
		addr, rest, _ := strings.Cut(fields[1], "@")
		flags, slots := strings.Split(fields[2], ","), fields[8:]
		colon := strings.LastIndexByte(addr, ':')
		if colon < 0 || slices.Contains(flags, "noaddr") || slices.Contains(flags, "handshake") {
			continue
		}
		port := addr[colon:]
		aliases := []string{cmp.Or(addr[:colon], ownHost) + port, addr}
		if extra := strings.Split(rest, ","); len(extra) > 1 && extra[1] != "" {
			if aliases = append(aliases, extra[1]+port); c.tls {
				aliases[0] = extra[1] + port // certificates name hosts
			}
		}
		if !slices.Contains(flags, "master") {
			t.replicas = append(t.replicas, aliases[0])
			continue
		}
		if len(slots) == 0 && slices.Contains(flags, "fail") {
			continue
		}
		s := c.shardAt(aliases[0])
		t.shards = append(t.shards, s)
		for _, alias := range append(aliases, s.Name) {
			t.names[alias] = s.Name
		}
		for _, span := range slots {
			from, to, _ := strings.Cut(span, "-")
			first, err := strconv.Atoi(from) // fails for a slot in migration, which is in brackets
			if end, _ := strconv.Atoi(cmp.Or(to, from)); err == nil {
				t.slots = append(t.slots, router.SlotRange{First: first, Last: end, Shard: s.Name})
				t.troubled = t.troubled || strings.Contains(fields[2], "fail")
			}
		}
	}
	if len(t.slots) == 0 {
		return nil, errors.New("no slot is assigned: set the cluster up with redis-cli --cluster create")
	}
	slices.SortFunc(t.shards, func(a, b Shard) int { return cmp.Compare(a.Name, b.Name) })
	t.shards = slices.Compact(t.shards)
	// Each range takes in the unassigned slots after it: any master can tell a
	// client that a slot is not served.
	slices.SortFunc(t.slots, func(a, b router.SlotRange) int { return a.First - b.First })
	t.slots[0].First = 0
	for i, next := len(t.slots)-1, router.SlotCount; i >= 0; i-- {
		t.slots[i].Last, next = next-1, t.slots[i].First
	}
	return t, nil
}

func (c *cluster) String() string { return "the cluster" }
func (c *cluster) up() bool       { return true }
func (c *cluster) shard() Shard   { return Shard{} }

// call follows redirections, none of which means that the command has run.
func (c *cluster) call(ctx context.Context, key string, args ...any) (cmd *redis.Cmd) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	slots := c.topology.Load().slots
	i, _ := slices.BinarySearchFunc(slots, router.Slot([]byte(key)), func(r router.SlotRange, slot int) int { return r.Last - slot })
	target, asking := slots[i].Shard, false
	for start := time.Now(); ; {
		pipe := c.pool.node(c.shardAt(target)).admin.Pipeline()
		if asking {
			pipe.Do(ctx, "ASKING")
		}
		cmd = pipe.Do(ctx, args...)
		if _, err := pipe.Exec(ctx); err != nil && cmd.Err() == nil {
			cmd.SetErr(err)
		}
		switch err := cmd.Err(); {
		case refused(err, "MOVED ", "ASK "):
			words := strings.Fields(err.Error())
			target, asking = words[len(words)-1], words[0] == "ASK"
		case !refused(err, "TRYAGAIN"):
			return cmd
		}
		if !clock.Sleep(ctx, backoff(start)) {
			return cmd
		}
	}
}
