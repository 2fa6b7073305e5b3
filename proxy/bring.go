package proxy

import (
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/control"
)

// need notes every name that r can touch, to be brought to its new shard first.
func (b *batch) need(r *request) {
	if b.needed == nil {
		b.needed = map[int][][]byte{}
	}
	for i := range r.Keys {
		k, db := &r.Keys[i], r.db
		if i == 1 {
			db = targetDB(r)
		}
		if b.needed[db] = append(b.needed[db], k.Name); k.Legacy() {
			b.needed[db] = append(b.needed[db], k.Home)
		}
		if dualwrite.Deletes(&r.Command, k) {
			b.doomed = append(b.doomed, *k)
		}
	}
	b.needed[r.db] = append(b.needed[r.db], dualwrite.Mirrored(&r.Command)...)
}

func (b *batch) bring() error {
	if b.needed == nil {
		return nil
	}
	for db, keys := range b.needed {
		if err := b.bringKeys(db, keys); err != nil {
			return err
		}
	}
	// Deleting a hash deletes its fields' strings, which must not stay behind.
	for _, hash := range b.doomed {
		shard := b.epoch.Place(hash.Name)
		fields, err := b.epoch.Client(shard, hash.Rule.DB).HKeys(b.session.server.ctx, string(hash.Name)).Result()
		switch {
		case err == nil || redis.HasErrorPrefix(err, "WRONGTYPE"):
		case ended(b.epoch):
			return control.ErrStale
		default:
			return fmt.Errorf("shard %s is unavailable: %w", b.epoch.Shard(shard).Name, err)
		}
		var keys [][]byte
		for _, field := range fields {
			if key, ok := hash.Rule.Join(hash.Name, []byte(field)); ok {
				keys = append(keys, key)
			}
		}
		if err := b.bringKeys(hash.Rule.DB, keys); err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) bringKeys(db int, keys [][]byte) error {
	if len(keys) == 0 {
		return nil
	}
	server := b.session.server
	err := server.options.Bring(server.ctx, b.epoch, db, keys)
	if err != nil && !control.Stale(err) {
		return fmt.Errorf("cannot bring the key to its new shard: %w", err)
	}
	return err
}
