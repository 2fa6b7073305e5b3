package control

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/keyspace"
)

// catchUpTimeout is the longest that clients are held for a replica.
const catchUpTimeout = 3 * time.Second

// replacement is the action that gives a shard a new server.
type replacement struct {
	Shard   string `json:"shard"`
	CatchUp bool   `json:"catch_up,omitempty"`
	// Gone means that the old server could not be reached, and is not fenced.
	Gone bool `json:"gone,omitempty"`
}

func (c *pending) promotes() bool { return c.Replace != nil && c.Replace.CatchUp }

// Replace is the option for a change that gives the named shard a new address.
//
// With catchUp, the new server must be a replica of the old, in sync. Behind the
// fence it takes the last writes and is promoted. If it cannot, the change fails
// and the old server stays. Without catchUp, the new server must be a master and
// is taken as it is, and the old one need not be reachable.
func Replace(shard string, catchUp bool) ChangeOption {
	return func(c *pending) { c.Replace = &replacement{Shard: shard, CatchUp: catchUp} }
}

// Replace moves the named shard to addr, by a change with the option [Replace].
func (p *Pool) Replace(ctx context.Context, shard string, addr endpoint.Addr, catchUp bool) (*Record, error) {
	p.learn(addr)
	return p.Change(ctx, func(r *Record) error {
		i := r.Index(shard)
		if i < 0 {
			return fmt.Errorf("there is no shard named %s: see `hashfold shard list`", keyspace.Text(shard))
		}
		if r.Shards[i].Addr == addr.String() {
			return ErrUnchanged
		}
		r.Shards[i].Addr = addr.String()
		return nil
	}, Replace(shard, catchUp))
}

// replaced returns the two servers of a pending replacement.
func (p *Pool) replaced(doc *document) (old, heir *node, err error) {
	name, next := doc.Pending.Replace.Shard, &doc.Pending.Next
	i, j := doc.Index(name), next.Index(name)
	if i < 0 || j < 0 || doc.Shards[i] == next.Shards[j] {
		return nil, nil, fmt.Errorf("the change gives shard %s no new address", keyspace.Text(name))
	}
	return p.node(doc.Shards[i]), p.node(next.Shards[j]), nil
}

// position is a server's place in a stream of replication.
type position struct {
	master, linked bool
	stream, parent string // parent is the stream that it followed before its promotion
	offset         int64
}

func (n *node) position(ctx context.Context) (position, error) {
	text, err := n.do(ctx, "INFO", "replication").Text()
	if err != nil {
		return position{}, fmt.Errorf("%s: %w", n.Addr, err)
	}
	info := endpoint.ParseInfo(text)
	return position{
		master: info["role"] == "master", linked: info["master_link_status"] == "up",
		stream: info["master_replid"], parent: info["master_replid2"], offset: info.Int("master_repl_offset"),
	}, nil
}

func (p *Pool) vetReplica(ctx context.Context, doc *document) error {
	old, heir, err := p.replaced(doc)
	if err != nil {
		return err
	}
	goal, err := old.position(ctx)
	if err != nil {
		return err
	}
	at, err := heir.position(ctx)
	if err == nil && (!at.linked || at.stream != goal.stream) {
		err = fmt.Errorf("%s is not a replica of %s that is in sync", heir.Addr, old)
	}
	return err
}

// promote waits until the new server has all that the old one took, and makes
// it a master. Both revisions and offsets only grow, so it can be repeated.
func (p *Pool) promote(ctx context.Context, doc *document, fenced []*node) error {
	old, heir, err := p.replaced(doc)
	if err != nil {
		return err
	}
	if !slices.Contains(fenced, old) {
		return fmt.Errorf("%s failed before its replica could catch up", old)
	}
	goal, err := old.position(ctx)
	if err != nil {
		return err
	}
	for start := time.Now(); time.Since(start) < catchUpTimeout && clock.Sleep(ctx, backoff(start)); {
		at, err := heir.position(ctx)
		switch {
		case err != nil:
			return err
		case at.master && at.parent == goal.stream:
			// Another proxy has promoted it, unless it was cut loose before the fence.
			if held, err := readStamp(ctx, heir); err == nil && held.rev >= doc.rev() {
				return nil
			}
			fallthrough
		case at.master:
			return fmt.Errorf("%s stopped replicating %s before it had caught up", heir.Addr, old)
		case at.stream == goal.stream && at.offset >= goal.offset:
			if err := heir.do(ctx, "REPLICAOF", "NO", "ONE").Err(); err != nil {
				return fmt.Errorf("cannot promote %s: %w", heir.Addr, err)
			}
			return nil
		}
	}
	return fmt.Errorf("%s did not catch up with %s within %v; nothing was changed, so try again", heir.Addr, old, catchUpTimeout)
}
