package main

import (
	"errors"
	"time"
)

// The bare loops are the yardsticks for jobs: the least work that has the same
// effect, with no care for other clients or for failures.

// bareRate times loop on a server that holds the keys, and returns keys a second.
// The loop has the proxy's core, as a job does.
func (l *lab) bareRate(keys int, loop func(source *conn) error) (float64, error) {
	t, err := l.filled(startDirect, keys)
	if err != nil {
		return 0, err
	}
	source, err := t.dial()
	if err != nil {
		return 0, err
	}
	defer source.Close()
	if err := pinSelf(l.machine.proxyCPU); err != nil {
		return 0, err
	}
	start := time.Now()
	err = loop(source)
	rate := float64(keys) / time.Since(start).Seconds()
	return rate, errors.Join(err, pinSelf(l.machine.loadCPU))
}

func (l *lab) bareMove(keys int) (float64, error) {
	t, err := startDirect(l)
	if err != nil {
		return 0, err
	}
	destination, err := t.dial()
	if err != nil {
		return 0, err
	}
	defer destination.Close()
	return l.bareRate(keys, func(source *conn) error {
		return source.scan("*", func(page []reply) error {
			for _, key := range page {
				source.queue("DUMP", key.text)
			}
			dumps, err := source.exchange()
			if err != nil {
				return err
			}
			for i, key := range page {
				if dumps[i].text != "" { // SCAN may repeat a key
					destination.queue("RESTORE", key.text, "0", dumps[i].text)
					source.queue("DEL", key.text)
				}
			}
			if _, err := destination.exchange(); err != nil {
				return err
			}
			_, err = source.exchange()
			return err
		})
	})
}

const bareBackfillScript = `
local page = redis.call('SCAN', ARGV[1], 'MATCH', 'user:*:*', 'COUNT', 1000)
for _, key in ipairs(page[2]) do
	local hash, field = string.match(key, '^(user:[^:]+):([^:]+)$')
	redis.call('HSET', hash, field, redis.call('GET', key))
end
return page[1]`

func (l *lab) bareBackfill(keys int) (float64, error) {
	return l.bareRate(keys, func(source *conn) error {
		for cursor := "0"; ; {
			next, err := source.do("EVAL", bareBackfillScript, "0", cursor)
			if cursor = next.text; err != nil || cursor == "0" {
				return err
			}
		}
	})
}
