package reshard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/endpoint"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/operator"
)

func (s service) parse(text string) (endpoint.Addr, error) {
	addr, err := endpoint.Parse(text)
	if err != nil {
		return addr, operator.Refuse(err.Error(), "give host:port, a socket's path or a URL")
	}
	if addr.DB != 0 && addr.DB != s.Pool.DB() {
		return addr, operator.Refuse(fmt.Sprintf("every shard of this pool uses database %d", s.Pool.DB()), "leave the database out of the URL")
	}
	return addr, nil
}

// inspect refuses a server that cannot stand in for a shard.
func (s service) inspect(ctx context.Context, addr endpoint.Addr) (control.Candidate, error) {
	c, err := s.Pool.Inspect(ctx, addr)
	if err != nil {
		return c, operator.Refuse(err.Error(), "give the address of a plain server that is running and in no pool")
	}
	if want := s.Pool.DB() + s.Pool.Current().Databases(); c.Databases < want {
		return c, operator.Refuse(fmt.Sprintf("%s has %d databases, and the pool uses %d", addr, c.Databases, want),
			"start it with `databases "+strconv.Itoa(want)+"`")
	}
	return c, nil
}

// loginTerms warns of a password that only this process would know.
func (s service) loginTerms(addr endpoint.Addr) []string {
	first, err := endpoint.Parse(s.Pool.Current().Shard(0).Addr)
	if err != nil || s.Dialer.Credentials(addr) == s.Dialer.Credentials(first) {
		return nil
	}
	return []string{"This server has a login of its own, and the pool stores none. Every proxy must have its URL among " +
		"its configured backends, or it cannot reach the shard."}
}

// checkEmpty refuses a server with keys in the pool's databases, or in any if everywhere is set.
func (s service) checkEmpty(ctx context.Context, addr endpoint.Addr, c *redis.Client, everywhere bool) error {
	info, err := job.ReadInfo(ctx, c, "keyspace")
	if err != nil {
		return fmt.Errorf("%s: %w", addr, err)
	}
	for _, line := range slices.Sorted(maps.Keys(info)) {
		db, err := strconv.Atoi(strings.TrimPrefix(line, "db"))
		if err != nil || !everywhere && s.Pool.DB() != 0 && db != s.Pool.DB() {
			continue
		}
		if key, found, err := s.firstKey(ctx, addr, db); err != nil {
			return fmt.Errorf("%s: %w", addr, err)
		} else if found {
			return operator.Refuse(fmt.Sprintf("%s is not empty: database %d holds %s", addr, db, keyspace.Text(key)),
				"use an empty server, or flush this one if its keys are of no use")
		}
	}
	return nil
}

func (s service) firstKey(ctx context.Context, addr endpoint.Addr, backendDB int) (key string, found bool, err error) {
	c := s.Pool.FreeClient(addr, backendDB-s.Pool.DB())
	defer c.Close()
	keys := c.Scan(ctx, 0, "", 100).Iterator()
	for key := range keys.Vals(ctx) {
		if !keyspace.Reserved(key) {
			return key, true, nil
		}
	}
	return "", false, keys.Err()
}

// checkAlone refuses if another pool lives in one of this pool's databases. A
// move would take its keys along, and that pool would never learn where to.
func (s service) checkAlone(ctx context.Context) error {
	return job.Inside(ctx, s.Pool, func(ep *control.Epoch) error {
		lanes, err := job.Everywhere(ctx, ep)
		for _, lane := range lanes {
			if lane.DB == 0 {
				continue
			}
			// The name is empty on a server that has left that pool.
			name, err := ep.Client(ep.Record().Index(lane.Shard), lane.DB).HGet(ctx, keyspace.Control, "shard").Result()
			if name != "" {
				return operator.Refuse(
					fmt.Sprintf("database %d of shard %s belongs to another pool, whose keys would be moved too", lane.DB, keyspace.Text(lane.Shard)),
					"move that pool to servers of its own with `hashfold shard add` and `remove`; if it is gone for good, flush that database")
			} else if err != nil && !errors.Is(err, redis.Nil) {
				return err
			}
		}
		return err
	})
}
