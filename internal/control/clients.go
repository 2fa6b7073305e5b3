package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/operator"
)

// client is a line of CLIENT LIST.
type client struct {
	id, addr, name, user, flags, cmd string
	db                               int
	idle                             time.Duration
	// From the name of one of this pool's connections; otherwise empty.
	proxy, use string
}

// clients lists a server's connections, without replicas and subscribers.
func (n *node) clients(ctx context.Context) ([]client, error) {
	text, err := n.do(ctx, "CLIENT", "LIST", "TYPE", "normal").Text()
	ours := NamePrefix + n.pool.poolID() + ":"
	var list []client
	for line := range strings.Lines(text) {
		var c client
		for field := range strings.FieldsSeq(line) {
			switch name, value, _ := strings.Cut(field, "="); name {
			case "id":
				c.id = value
			case "addr":
				c.addr = value
			case "name":
				c.name = value
			case "user":
				c.user = value
			case "flags":
				c.flags = value
			case "cmd":
				c.cmd = value
			case "db":
				c.db, _ = strconv.Atoi(value)
			case "idle":
				seconds, _ := strconv.Atoi(value)
				c.idle = time.Duration(seconds) * time.Second
			}
		}
		if rest, ok := strings.CutPrefix(c.name, ours); ok {
			c.proxy, c.use, _ = strings.Cut(rest, ":")
		}
		list = append(list, c)
	}
	return list, err
}

// olderThan reports whether c is a fenced connection of an earlier version.
func (c client) olderThan(version uint64) bool {
	own, err := strconv.ParseUint(c.use, 10, 64)
	return err == nil && own < version
}

func (c client) isBell() bool { return strings.HasPrefix(c.use, useBell+":") }

// Proxy is a proxy that is connected to the pool.
type Proxy struct {
	ID string
	// Addr is where it listens, as it gave that in Options.
	Addr string
	// From is the address from which a shard sees it connect.
	From    string
	Version uint64
}

// proxySilence is how long a proxy may miss its polls and still count as live.
const proxySilence = 3 * time.Second

// Proxies lists the live proxies, this one among them, by ID.
func (p *Pool) Proxies(ctx context.Context) ([]Proxy, error) {
	e := p.Current()
	nodes := healthy(e.nodes)
	lists := make([][]client, len(nodes))
	errs := each(nodes, func(i int, n *node) (err error) {
		lists[i], err = n.clients(ctx)
		return err
	})
	if len(nodes) > 0 && !slices.Contains(errs, nil) {
		return nil, fmt.Errorf("%s: %w", nodes[0], errs[0])
	}
	found := map[string]Proxy{}
	for _, c := range slices.Concat(lists...) {
		if c.isBell() && c.idle <= proxySilence {
			text, addr, _ := strings.Cut(strings.TrimPrefix(c.use, useBell+":"), ":")
			version, _ := strconv.ParseUint(text, 10, 64)
			found[c.proxy] = Proxy{ID: c.proxy, Addr: addr, From: c.addr, Version: max(version, found[c.proxy].Version)}
		}
	}
	found[p.id] = Proxy{ID: p.id, Addr: p.listen, From: found[p.id].From, Version: e.record.Version}
	return slices.SortedFunc(maps.Values(found), func(a, b Proxy) int { return cmp.Compare(a.ID, b.ID) }), nil
}

// Outsider is a connection that uses a shard's data without going through hashfold.
type Outsider struct {
	Shard            string
	Addr, Name, User string
	Command          string // its latest
	Idle             time.Duration
}

func (o Outsider) String() string {
	who := o.Addr
	if o.Name != "" {
		who += " (" + keyspace.Text(o.Name) + ")"
	}
	return fmt.Sprintf("%s ran %s on shard %s %v ago", who, strings.ToUpper(o.Command), keyspace.Text(o.Shard), o.Idle)
}

// outsiderIdle is how long a connection must be quiet to count as idle.
const outsiderIdle = 30 * time.Second

// harmless holds the commands that monitoring tools run. They touch no key's value.
var harmless = strings.Fields(`NULL acl auth bgrewriteaof bgsave client cluster command commandlog config dbsize echo hello
	info lastsave latency memory module monitor ping psync publish pubsub quit readonly replconf replicaof reset role save
	select slaveof slowlog sync time`)

// Outsiders lists the other clients that are using the shards' data. Redis shows
// only each connection's latest command, so one that connects briefly is missed.
func (p *Pool) Outsiders(ctx context.Context) ([]Outsider, error) {
	nodes := p.Current().nodes
	found := make([][]Outsider, len(nodes))
	err := all(nodes, func(i int, n *node) error {
		list, err := n.clients(ctx)
		for _, c := range list {
			command, _, _ := strings.Cut(c.cmd, "|")
			switch {
			case strings.HasPrefix(c.name, NamePrefix), strings.HasPrefix(c.name, "sentinel-"):
			case strings.ContainsAny(c.flags, "MOS"): // a master, a monitor or a replica
			case c.idle > outsiderIdle && !strings.Contains(c.flags, "b"):
			case slices.Contains(harmless, command):
			case p.db != 0 && c.db != p.db:
			default:
				found[i] = append(found[i], Outsider{n.Name, c.addr, c.name, c.user, c.cmd, c.idle})
			}
		}
		return err
	})
	if denied(err) {
		err = &RightsError{Missing: []string{"CLIENT LIST"}}
	}
	return slices.Concat(found...), err
}

// RightsError refuses a change because the backends deny commands that it needs.
type RightsError struct{ Missing []string }

func (e *RightsError) Error() string { return e.Unwrap().Error() }

// Unwrap returns the error as an operator's refusal.
func (e *RightsError) Unwrap() error {
	grants := ""
	for _, command := range e.Missing {
		grants += " +" + strings.ToLower(strings.ReplaceAll(command, " ", "|"))
	}
	return operator.Refuse("the backends deny "+strings.Join(e.Missing, ", ")+", which changes to the pool need", "grant hashfold's user"+grants)
}

// rights holds, for each command that changes need, a call that has no effect.
var rights = []struct {
	name string
	call []any
}{
	{"CLIENT LIST", []any{"CLIENT", "LIST", "TYPE", "master"}},
	{"CLIENT KILL", []any{"CLIENT", "KILL", "ID", int64(1) << 62}},
	{"INFO", []any{"INFO", "cluster"}},
	{"RESTORE", []any{"RESTORE", keyspace.Prefix + ":probe", 0, "no payload"}},
}

// CheckRights returns a [*RightsError] if some shard denies a command that a
// change needs. Shards that are down are passed over.
func (p *Pool) CheckRights(ctx context.Context) error {
	return checkRights(ctx, healthy(p.Current().nodes))
}

// MissingRights names the commands for which [Pool.CheckRights] refuses.
func (p *Pool) MissingRights(ctx context.Context) ([]string, error) {
	err := p.CheckRights(ctx)
	if lack, ok := errors.AsType[*RightsError](err); ok {
		return lack.Missing, nil
	}
	return nil, err
}

func checkRights(ctx context.Context, nodes []*node) error {
	lack := new(RightsError)
	for _, right := range rights {
		errs := each(nodes, func(_ int, n *node) error { return n.do(ctx, right.call...).Err() })
		for i, err := range errs {
			if err != nil && !refused(err) {
				return fmt.Errorf("%s: %w", nodes[i], err)
			}
		}
		if slices.ContainsFunc(errs, denied) {
			lack.Missing = append(lack.Missing, right.name)
		}
	}
	if lack.Missing != nil {
		return lack
	}
	return nil
}
