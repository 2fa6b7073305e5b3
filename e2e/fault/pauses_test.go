package fault

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/control"
	"github.com/hashfold/hashfold/internal/keyspace"
)

// Chance seldom stops a proxy at the worst moment, so these two wait for it.
// Every seed has both, one for each saboteur.
var pauses = []fault{{"freeze", onProxy((*saboteur).freeze)}, {"stall", onProxy((*saboteur).stall)}}

// freeze lasts until the pool has changed behind the proxy's back, if that is
// soon. Some keys are then used through another proxy, and this one wakes to
// commands on the same keys, with a record that is out of date.
func (s *saboteur) freeze(p *proxy) error {
	c := s.client
	defer c.hangUp()
	if c.dialTo(p); c.conn == nil {
		return errors.New("the proxy accepts no connections")
	}
	c.send(s.assorted(s.someKeys())...) // so that it has links open
	toSleeper := c.conn
	c.conn = nil
	if err := p.process().Freeze(); err != nil {
		return err
	}
	before := s.latestRecord().Version
	if s.await(2*time.Second, func() bool { return s.latestRecord().Version > before }) {
		s.outcomes.add("changes behind a frozen proxy", 1)
	}
	keys := s.someKeys()
	s.sendAround(p, s.assorted(keys))

	thawed := make(chan error, 1)
	time.AfterFunc(10*time.Millisecond, func() { thawed <- p.process().Thaw() })
	if c.conn = toSleeper; c.conn != nil {
		c.send(s.assorted(keys)...)
	}
	return <-thawed
}

func (s *saboteur) someKeys() []key {
	return slices.Concat(keysOf(s.IntN(activeIDs)), keysOf(s.IntN(activeIDs)), keysOf(s.IntN(activeIDs)))
}

func (s *saboteur) assorted(keys []key) (commands []command) {
	for _, k := range keys {
		commands = append(commands, onKey(s.client.dice, k, s.client.fresh()))
	}
	return commands
}

// stall freezes a proxy that may have read some keys on their old shard, and
// deletes those keys before it can write them to the new one.
func (s *saboteur) stall(p *proxy) error {
	const lag = 25 // milliseconds for each step of a move
	s.await(time.Second, func() bool { return s.latestRecord().From != nil })
	heal := s.delayAll(lag * time.Millisecond)
	s.await(400*time.Millisecond, func() bool { return len(s.keysInTransit()) > 0 })
	s.hold(lag/2, 2*lag)
	err := p.process().Freeze()
	keys := s.keysInTransit()
	if heal(); err != nil {
		return err
	}

	var deletes, checks []command
	for _, k := range keys {
		deletes = append(deletes, write(k, del, "DEL", k.name()))
		checks = append(checks, readAll(k), create(k, s.client.fresh()))
	}
	s.sendAround(p, deletes)
	s.outcomes.add("keys deleted in transit", len(keys))
	s.hold(0, 100)
	err = p.process().Thaw()
	s.hold(50, 100)
	s.sendAround(p, checks)
	return err
}

func (s *saboteur) await(limit time.Duration, cond func() bool) bool {
	soon, cancel := context.WithTimeout(s.storm, limit)
	defer cancel()
	for !cond() {
		if !clock.Sleep(soon, 15*time.Millisecond) {
			return false
		}
	}
	return true
}

func (s *saboteur) delayAll(d time.Duration) (heal func()) {
	var slowed []*shard
	for _, victim := range s.shards {
		if victim.relayFault.TryLock() {
			victim.relay.Delay(d)
			slowed = append(slowed, victim)
		}
	}
	return func() {
		for _, victim := range slowed {
			victim.relay.Heal()
			victim.relayFault.Unlock()
		}
	}
}

// sendAround sends commands through a proxy other than p.
func (s *saboteur) sendAround(p *proxy, commands []command) {
	defer s.client.hangUp()
	for _, other := range s.proxies {
		if other != p && !other.broken.Load() && len(commands) > 0 {
			if s.client.dialTo(other); s.client.conn != nil {
				s.client.send(commands...)
				return
			}
		}
	}
}

// latestRecord returns the newest record on the servers that are up.
func (s *saboteur) latestRecord() (latest control.Record) {
	for _, shard := range s.shards {
		text, err := shard.server.Client().HGet(s.t.Context(), keyspace.Control, "record").Bytes()
		var record control.Record
		if err == nil && json.Unmarshal(text, &record) == nil && record.Version > latest.Version {
			latest = record
		}
	}
	return latest
}

// keysInTransit returns the keys that a mover has claimed, under their own names or their hash's.
func (s *saboteur) keysInTransit() []key {
	var claimed []string
	for _, shard := range s.shards {
		claimed = append(claimed, shard.server.Client().HKeys(s.t.Context(), keyspace.Tickets).Val()...)
	}
	if len(claimed) == 0 {
		return nil
	}
	return slices.DeleteFunc(allKeys(), func(k key) bool {
		return !slices.Contains(claimed, k.name()) && !slices.Contains(claimed, k.owner)
	})
}
