package reshard

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/move"
	"github.com/hashfold/hashfold/internal/operator"
)

// replaceKind waits for a replica and promotes it. Its argument is the shard, with its new address.
const replaceKind = "replace"

// closeBehind is how many bytes a replica may lag when clients are held for it.
const closeBehind = 1 << 20

func (s service) replace(ctx context.Context, q Request) (Response, error) {
	addr, err := s.parse(q.Addr)
	if err != nil {
		return Response{}, err
	}
	name, heir := keyspace.Text(q.Name), control.Shard{Name: q.Name, Addr: addr.String()}
	title := fmt.Sprintf("replace shard %s with %s", name, heir.Addr)
	rec, underWay, err := s.begin(ctx, q, title)
	if err != nil {
		return Response{}, err
	}
	i := rec.Index(q.Name)
	if i < 0 {
		return Response{}, noSuchShard(q.Name)
	}
	if rec.Shards[i] == heir {
		return note("Shard %s is at %s already.", name, heir.Addr), nil
	}
	old, err := endpoint.Parse(rec.Shards[i].Addr)
	if err != nil {
		return Response{}, err
	}
	if !s.answers(ctx, old) {
		return s.replaceGone(ctx, q, addr)
	}
	if underWay.Notes != nil {
		return underWay, nil
	}
	if old.Group != "" || addr.Group != "" {
		return Response{}, operator.Refuse("Sentinel decides which of its servers is the master",
			"use SENTINEL FAILOVER, or add a shard and remove this one")
	}
	for _, j := range job.In(rec) {
		if other, _ := job.ArgsOf[control.Shard](j); j.Kind == replaceKind && other.Name == q.Name {
			return Response{}, operator.Refuse(fmt.Sprintf("job %d is replacing this shard already", j.ID), "wait for it, or cancel it")
		}
	}
	if err := move.Idle(rec); err != nil {
		return Response{}, err
	}
	candidate, err := s.inspect(ctx, addr)
	if err != nil {
		return Response{}, err
	}
	terms, err := move.Outsiders(ctx, s.Pool)
	if err != nil {
		return Response{}, err
	}
	terms = append(terms, s.loginTerms(addr)...)
	if !q.DryRun {
		if err := operator.Ask(ctx, terms...); err != nil {
			return Response{}, err
		}
	}
	if candidate.Hello.Role == "master" {
		if err := s.follow(ctx, addr, old, q.DryRun); err != nil {
			return Response{}, err
		}
	}
	if q.DryRun {
		return Response{Notes: append(terms, fmt.Sprintf("%s would copy %s as its replica, and then take over as shard %s.", addr, old, name))}, nil
	}
	id, err := s.Jobs.Start(ctx, title, 0, job.NewStage(replaceKind, heir))
	return Response{Job: id}, err
}

// answers reports whether a server is there, even if only to say that it is busy.
func (s service) answers(ctx context.Context, addr endpoint.Addr) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*endpoint.DialTimeout)
	defer cancel()
	c := s.Pool.FreeClient(addr, 0)
	defer c.Close()
	err := c.Ping(ctx).Err()
	_, replied := errors.AsType[redis.Error](err)
	return err == nil || replied
}

// replaceGone takes the new server as it is: empty, or a copy of the lost one.
func (s service) replaceGone(ctx context.Context, q Request, addr endpoint.Addr) (Response, error) {
	if _, err := s.inspect(ctx, addr); err != nil {
		return Response{}, err
	}
	name := keyspace.Text(q.Name)
	terms := append(s.loginTerms(addr), fmt.Sprintf(
		"Shard %s does not answer, so nothing can be copied from it. %s takes its place as it is, and keys that it lacks are lost.", name, addr))
	if q.DryRun {
		return Response{Notes: terms}, nil
	}
	if err := operator.Ask(ctx, terms...); err != nil {
		return Response{}, err
	}
	newcomer := s.Pool.FreeClient(addr, 0)
	defer newcomer.Close()
	err := job.Inside(ctx, s.Pool, func(ep *control.Epoch) error {
		for i := range ep.NumShards() {
			if ep.Shard(i).Name != q.Name && ep.Healthy(i) {
				return copyCode(ctx, ep.Client(i, 0), newcomer, false)
			}
		}
		return nil
	})
	if err == nil {
		_, err = s.Pool.Replace(ctx, q.Name, addr, false)
	}
	return note("Shard %s is now at %s.", name, addr), err
}

// follow makes an empty server a replica of old.
func (s service) follow(ctx context.Context, addr, old endpoint.Addr, dryRun bool) error {
	byHand := fmt.Sprintf("make %s a replica of %s yourself, then run this again", addr, old)
	c := s.Pool.FreeClient(addr, 0)
	defer c.Close()
	// The record changes on a server that joins the pool. Watching it means that
	// a request which stalls here cannot demote what has since become the shard.
	return c.Watch(ctx, func(tx *redis.Tx) error {
		if _, err := s.inspect(ctx, addr); err != nil {
			return err
		}
		if err := s.checkEmpty(ctx, addr, c, true); err != nil {
			return err
		}
		host, port, err := net.SplitHostPort(old.Host)
		if err != nil {
			return operator.Refuse("a replica cannot connect to a Unix socket", byHand)
		}
		if dryRun {
			return nil
		}
		_, err = tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
			if login := s.Dialer.Credentials(old); login.Password != "" {
				pipe.ConfigSet(ctx, "masteruser", login.User)
				pipe.ConfigSet(ctx, "masterauth", login.Password)
			}
			pipe.Do(ctx, "REPLICAOF", host, port)
			return nil
		})
		if err != nil {
			// The server's words are left out, since they can quote the password.
			return operator.Refuse(fmt.Sprintf("%s did not accept CONFIG SET masterauth or REPLICAOF", addr), byHand)
		}
		return nil
	}, keyspace.Control)
}

func (s service) replaceWork(heir control.Shard) job.Work {
	return job.Work{
		Lanes: func(context.Context, *control.Epoch) ([]job.Lane, error) { return nil, nil },
		// The new server is asked from outside the epoch, where it can hold nobody up.
		Finish: func(ctx context.Context, _ *job.Result) error { return s.caughtUp(ctx, heir) },
		End: func(rec *control.Record, _ job.Result) (*job.Stage, error) {
			i := rec.Index(heir.Name)
			if i < 0 || rec.Shards[i] == heir {
				return nil, job.Fail(errors.New("the shard was removed or replaced in another way"))
			}
			rec.Shards[i] = heir
			return nil, nil
		},
		Options: []control.ChangeOption{control.Replace(heir.Name, true)},
	}
}

// caughtUp returns nil once the new server is close behind the old, and otherwise why not.
func (s service) caughtUp(ctx context.Context, heir control.Shard) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	rec := s.Pool.Current().Record()
	i := rec.Index(heir.Name)
	if i < 0 || rec.Shards[i] == heir {
		return nil // End says so
	}
	var infos [2]endpoint.Info
	for side, text := range []string{rec.Shards[i].Addr, heir.Addr} {
		addr, err := endpoint.Parse(text)
		if err != nil {
			return job.Fail(err)
		}
		c := s.Pool.FreeClient(addr, 0)
		infos[side], err = job.ReadInfo(ctx, c, "replication")
		if c.Close(); err != nil {
			return fmt.Errorf("%s: %w", text, err)
		}
	}
	master, replica := infos[0], infos[1]
	switch lag := master.Int("master_repl_offset") - replica.Int("master_repl_offset"); {
	case replica["role"] == "master":
		return job.Fail(fmt.Errorf("%s is no longer a replica: empty it, and run the command again", heir.Addr))
	case replica["master_sync_in_progress"] == "1":
		return fmt.Errorf("%s is loading the shard's data", heir.Addr)
	case replica["master_link_status"] != "up":
		return fmt.Errorf("%s is connecting to %s:%s; if this lasts, see its log", heir.Addr, replica["master_host"], replica["master_port"])
	case replica["master_replid"] != master["master_replid"]:
		return job.Fail(fmt.Errorf("%s is a replica of another server, %s:%s", heir.Addr, replica["master_host"], replica["master_port"]))
	case lag > closeBehind:
		return fmt.Errorf("%s is %d bytes behind", heir.Addr, lag)
	}
	return nil
}
