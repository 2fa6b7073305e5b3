package proxy

import (
	"bytes"

	"github.com/hashfold/hashfold/internal/resp"
)

// slotChanged acts on a feed's reply if it is a cluster's news of a shard
// channel's slot, and reports whether it was. word and rest are its elements.
func (sub *subscriber) slotChanged(f *feed, word, rest []byte) bool {
	pool := sub.session.server.pool
	switch {
	case resp.HasCode(word, "MOVED"):
		// The next epoch takes the subscription to its slot's new master.
		fields := bytes.Fields(word)
		pool.Redirect(string(fields[len(fields)-1]))
	case resp.Is(resp.Text(word), "sunsubscribe") && pool.Current().Cluster():
		channel, _ := resp.Cut(rest)
		go sub.rejoin(f, string(resp.Text(channel)))
	default:
		return false
	}
	return true
}

// rejoin subscribes again if the master ended the subscription unasked, as it
// does whenever the slot is assigned, even to itself.
func (sub *subscriber) rejoin(f *feed, channel string) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if f.has[shardChannels][channel] && !f.link.Failed() {
		f.has[shardChannels].set(channel, false)
		sub.update(f, shardChannels, []string{channel})
	}
}
