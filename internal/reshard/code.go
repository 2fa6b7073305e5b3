package reshard

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/keyspace"
)

// copyCode gives a new shard the code that applications have loaded into another.
func copyCode(ctx context.Context, from, to *redis.Client, overwrite bool) error {
	if err := copyFunctions(ctx, from, to, overwrite); err != nil {
		return err
	}
	if err := copyScripts(ctx, from, to); err != nil {
		return fmt.Errorf("copying scripts to the new shard: %w", err)
	}
	return nil
}

// copyScripts copies the bodies given to SCRIPT LOAD, which would otherwise
// leave the pool with the last of the shards that were there at the time.
func copyScripts(ctx context.Context, from, to *redis.Client) error {
	for cursor := uint64(0); ; {
		pairs, next, err := from.HScan(ctx, keyspace.Scripts, cursor, "", 100).Result()
		if err == nil && len(pairs) > 0 {
			err = to.HSet(ctx, keyspace.Scripts, pairs).Err()
		}
		if redis.IsOOMError(err) {
			return nil // clients load a missing script again, so it is not worth a wait
		}
		if cursor = next; err != nil || cursor == 0 {
			return err
		}
	}
}

// copyFunctions gives a new shard the applications' FUNCTION libraries.
func copyFunctions(ctx context.Context, from, to *redis.Client, overwrite bool) error {
	libraries, err := from.FunctionList(ctx, redis.FunctionListQuery{WithCode: true}).Result()
	if redis.HasErrorPrefix(err, "unknown command") || redis.HasErrorPrefix(err, "NOPERM") {
		return nil // then no client can have loaded one through the proxy
	} else if err != nil {
		return fmt.Errorf("listing functions: %w", err)
	}
	load := to.FunctionLoad
	if overwrite {
		load = to.FunctionLoadReplace
	}
	for _, library := range libraries {
		if keyspace.Reserved(library.Name) {
			continue
		}
		if err := load(ctx, library.Code).Err(); err != nil && (overwrite || !strings.Contains(err.Error(), "already exists")) {
			return fmt.Errorf("copying the function library %s to the new shard: %w", keyspace.Text(library.Name), err)
		}
	}
	return nil
}
