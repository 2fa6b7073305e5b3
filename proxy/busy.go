package proxy

import (
	"context"
	"strings"
	"sync/atomic"
	"time"
)

// vigilEvery is how often a shard that runs scripts is asked whether one is stuck.
const vigilEvery = 50 * time.Millisecond

// A vigil notices a script that has outrun its shard's time limit. Redis then
// answers BUSY, but not on the link that the script came by, so the commands of
// other clients would wait there until the link timed out. It is safe for concurrent use.
type vigil struct {
	wanted, kept atomic.Bool
	busy         atomic.Bool // only a hint: the shard is asked again before a client is told
}

// scripting must be called before a client's script goes to a shard.
func (ls *links) scripting(shard int) {
	v := &ls.vigils[shard]
	if !v.wanted.Load() {
		v.wanted.Store(true)
	}
	if !v.kept.Load() && !v.kept.Swap(true) {
		go ls.keepVigil(shard)
	}
}

func (ls *links) keepVigil(shard int) {
	v, stuck := &ls.vigils[shard], &ls.server.scripts.stuck
	for {
		// Asking once more after the last script covers one that was slow to leave.
		for again := true; again && ls.server.ctx.Err() == nil; {
			time.Sleep(vigilEvery)
			again = v.wanted.Swap(false)
			busy := ls.askBusy(shard) != nil
			if was := v.busy.Swap(busy); busy && !was {
				stuck.Add(1)
			} else if was && !busy {
				stuck.Add(-1)
			}
			again = again || busy
		}
		if v.kept.Store(false); !v.wanted.Load() || ls.server.ctx.Err() != nil || v.kept.Swap(true) {
			return
		}
	}
}

// askBusy returns the shard's BUSY error, or nil if it says anything else.
func (ls *links) askBusy(shard int) error {
	ctx, cancel := context.WithTimeout(ls.server.ctx, time.Minute)
	defer cancel()
	if err := ls.free(shard).Ping(ctx).Err(); busyReply(err) != nil {
		return err
	}
	return nil
}

// busy returns the BUSY error of a shard that a script holds, or nil.
func (ls *links) busy(shard int) error {
	if !ls.vigils[shard].busy.Load() {
		return nil
	}
	return ls.askBusy(shard)
}

// busyReply returns the backend's own words if err comes from a BUSY, and otherwise nil.
func busyReply(err error) []byte {
	if err == nil {
		return nil
	}
	if at := strings.Index(err.Error(), "BUSY "); at >= 0 {
		return failure(err.Error()[at:])
	}
	return nil
}

// stuckReply returns what PING says while a script holds a shard, and otherwise nil.
func (s *Server) stuckReply() []byte {
	if s.scripts.stuck.Load() == 0 {
		return nil
	}
	ls := s.linksOf(s.pool.Current())
	for shard := range ls.vigils {
		if reply := busyReply(ls.busy(shard)); reply != nil {
			return reply
		}
	}
	return nil
}
