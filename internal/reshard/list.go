package reshard

import (
	"context"
	"sync"
	"time"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/operator"
	"github.com/hashfold/hashfold/router"
)

// askTimeout keeps a stalled shard from holding up a listing, or a change behind it.
const askTimeout = 900 * time.Millisecond

// Listing describes a pool.
type Listing struct {
	Pool    string        `json:"pool"`
	Version uint64        `json:"version"`
	Routing router.Scheme `json:"routing"`
	Moving  bool          `json:"moving"`
	Shards  []Shard       `json:"shards"`
	// Proxies is empty if the backends deny CLIENT LIST.
	Proxies []Proxy `json:"proxies"`
}

// Shard describes one shard.
type Shard struct {
	Name string `json:"name"`
	Addr string `json:"addr"`
	// Health is "up" or "down".
	Health string `json:"health"`
	// Change is "joining" or "leaving" while keys move for that reason.
	Change string `json:"change,omitempty"`
	// Share is the fraction of hashed keys that it should expect.
	Share     float64 `json:"share"`
	Keys      int64   `json:"keys"`
	Memory    int64   `json:"memory"`
	MaxMemory int64   `json:"max_memory,omitempty"`
	// Fault says why Keys and Memory are missing.
	Fault string `json:"fault,omitempty"`
}

// Proxy describes a live proxy.
type Proxy struct {
	ID      string `json:"id"`
	Listen  string `json:"listen"`
	From    string `json:"from"`
	Version uint64 `json:"version"`
}

func (s service) list(ctx context.Context, _ struct{}) (l Listing, err error) {
	err = job.Inside(ctx, s.Pool, func(ep *control.Epoch) error {
		rec := ep.Record()
		placement, err := router.New(rec.Routing)
		if err != nil {
			return err
		}
		shares := placement.Shares()
		l = Listing{Pool: rec.Pool, Version: rec.Version, Routing: rec.Routing.Scheme, Moving: ep.Moving(), Shards: make([]Shard, len(rec.Shards))}
		var asking sync.WaitGroup
		for i, listed := range rec.Shards {
			shard := &l.Shards[i]
			*shard = Shard{Name: listed.Name, Addr: listed.Addr, Health: "down"}
			if at := rec.Routing.Index(listed.Name); at >= 0 {
				shard.Share = shares[at]
				if ep.Moving() && rec.From.Routing.Index(listed.Name) < 0 {
					shard.Change = "joining"
				}
			} else if ep.Moving() {
				shard.Change = "leaving"
			}
			if ep.Healthy(i) {
				shard.Health = "up"
				asking.Go(func() {
					if err := shard.measure(ctx, ep, i); err != nil {
						shard.Fault = err.Error()
					}
				})
			}
		}
		asking.Wait()
		select {
		case <-ep.Done():
			return control.ErrStale
		default:
			return nil
		}
	})
	proxies, _ := s.Pool.Proxies(ctx) // the shards are worth listing without them
	l.Proxies = make([]Proxy, len(proxies))
	for i, p := range proxies {
		l.Proxies[i] = Proxy{ID: p.ID, Listen: p.Addr, From: p.From, Version: p.Version}
	}
	return l, err
}

func (s *Shard) measure(ctx context.Context, ep *control.Epoch, i int) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	lanes, err := job.OnShard(ctx, ep, i)
	if err != nil {
		return err
	}
	for _, lane := range lanes {
		var own int64
		if !ep.Cluster() { // where the names are not in one slot
			if own, err = ep.Client(i, lane.DB).Exists(ctx, keyspace.Lasting...).Result(); err != nil {
				return err
			}
		}
		s.Keys += max(lane.Total-own, 0)
	}
	info, err := job.ReadInfo(ctx, ep.Client(i, 0), "memory")
	s.Memory, s.MaxMemory = info.Int("used_memory"), info.Int("maxmemory")
	return err
}

// Key names a key to locate.
type Key struct {
	Key []byte `json:"key"`
	DB  int    `json:"db"`
}

// Location says where a key belongs.
type Location struct {
	Shard string `json:"shard"`
	Addr  string `json:"addr"`
	// Hash is the name by which a rule routes the key, as keyspace.Text shows it.
	Hash string `json:"hash,omitempty"`
	// From is the shard that may still hold the key, during a move.
	From string `json:"from,omitempty"`
}

func (s service) locate(_ context.Context, q Key) (Location, error) {
	ep := s.Pool.Current()
	if err := operator.CheckDatabase(q.DB, ep.Databases()); err != nil {
		return Location{}, err
	}
	at := ep.Locate(q.DB, q.Key, nil)
	l := Location{Shard: ep.Shard(at).Name, Addr: ep.Shard(at).Addr}
	if home := ep.Rules().Home(q.DB, q.Key, nil); string(home) != string(q.Key) {
		l.Hash = keyspace.Text(home)
	}
	if from := ep.Source(q.DB, q.Key, nil); from != at {
		l.From = ep.Shard(from).Name
	}
	return l, nil
}
