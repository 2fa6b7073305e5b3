package move

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
)

const (
	// replicaWait is one WAIT. After it, the replicas are counted again.
	replicaWait = 200 * time.Millisecond
	// replicaLag is the silence, in seconds, after which a replica is not waited for.
	replicaLag = 2
)

// mark writes and leaves nothing, even with memory full. WAIT covers only what
// came before its own connection's last write, so one is needed.
const mark = `redis.call('HDEL', KEYS[1], KEYS[1])
redis.call('HSET', KEYS[1], KEYS[1], 1)
return redis.call('HDEL', KEYS[1], KEYS[1])`

// side is one end of a route.
type side struct {
	ep       *control.Epoch
	name     string
	client   *redis.Client
	replicas *replicas // nil unless Sentinel can fail the shard over
}

// replicas remembers how many replicas keep up with a master.
type replicas struct {
	mu      sync.Mutex
	live    int64
	counted time.Time
}

func newSide(ep *control.Epoch, shard, db int) side {
	s := side{ep: ep, name: ep.Shard(shard).Name, client: ep.Client(shard, db)}
	if addr, err := endpoint.Parse(ep.Shard(shard).Addr); err == nil && addr.Group != "" {
		s.replicas = &replicas{}
	}
	return s
}

// fault names the shard in an error, unless the cause is the epoch's end.
func (s side) fault(err error) error {
	if stale := ending(s.ep); stale != nil {
		return stale
	}
	return fmt.Errorf("shard %s: %w", s.name, err)
}

// replicate waits until the shard's live replicas have all that it has.
func (s side) replicate(ctx context.Context) error {
	if s.replicas == nil {
		return nil
	}
	for {
		want, err := s.replicas.count(ctx, s.client)
		if err != nil {
			return s.fault(err)
		}
		if want == 0 {
			return nil
		}
		pipe := s.client.Pipeline()
		pipe.Eval(ctx, mark, []string{keyspace.Tickets})
		wait := pipe.Do(ctx, "WAIT", want, replicaWait.Milliseconds())
		if _, err := pipe.Exec(ctx); err != nil {
			return s.fault(fmt.Errorf("waiting for replicas: %w", err))
		}
		if got, _ := wait.Int64(); got >= want {
			return nil
		}
		if err := ending(s.ep); err != nil {
			return err
		}
	}
}

func (r *replicas) count(ctx context.Context, c *redis.Client) (int64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.counted) < replicaWait {
		return r.live, nil
	}
	info, err := job.ReadInfo(ctx, c, "replication")
	if err != nil {
		return 0, err
	}
	r.live, r.counted = 0, time.Now()
	for i := range info.Int("connected_slaves") {
		line := "slave" + strconv.FormatInt(i, 10)
		if lag, _ := strconv.Atoi(info.Part(line, "lag")); info.Part(line, "state") == "online" && lag <= replicaLag {
			r.live++
		}
	}
	return r.live, nil
}
