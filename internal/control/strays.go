package control

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashfold/hashfold/internal/keyspace"
)

const (
	// straySample is how many keys of each server a new pool is tried on.
	straySample = 200
	// A few strays are usual: a monitor's key, or what twemproxy wrote during an ejection.
	fewStrays  = 4
	strayOneIn = 20
)

// ErrStrays refuses a new pool whose routing would hide keys that its servers hold.
var ErrStrays = errors.New("this routing would hide keys that the backends hold")

// checkStrays catches a full server that is listed beside empty ones, and a
// routing other than the one that placed the keys.
func (p *Pool) checkStrays(ctx context.Context, nodes []*node, to *placement, allow bool) error {
	if len(nodes) < 2 {
		return nil
	}
	samples := make([][]string, len(nodes))
	each(nodes, func(i int, n *node) (err error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		samples[i], _, err = n.admin.Scan(ctx, 0, "", straySample).Result()
		return err // proxying needs no right to scan
	})
	var (
		keys, strays int
		example      string
	)
	for i, sample := range samples {
		for _, key := range sample {
			if keyspace.Reserved(key) {
				continue
			}
			keys++
			if at := to.place([]byte(key)); at != i {
				strays++
				example = fmt.Sprintf("%s is on %s, and would be sought on %s", keyspace.Text(key), nodes[i], nodes[at])
			}
		}
	}
	if !allow && strays > fewStrays && strays*strayOneIn > keys {
		return fmt.Errorf("%w, %d of a sample of %d: %s", ErrStrays, strays, keys, example)
	}
	if strays > 0 {
		p.log.Warn("clients cannot reach some keys that the backends hold", "strays", strays, "sample", keys, "example", example)
	}
	return nil
}
