package prod

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/redistest"
)

func startOnSentinel(t *testing.T, group *redistest.Sentinel) *redistest.Proxy {
	return redistest.StartProxy(t, "--backend", "a=sentinel://"+strings.Join(redistest.Addrs(group.Sentinels), ",")+"/"+group.Name)
}

func failOver(t *testing.T, group *redistest.Sentinel) {
	t.Helper()
	redistest.Eventually(t, "Sentinel to start a failover", func() bool {
		return group.Sentinels[0].Client().Do(t.Context(), "SENTINEL", "FAILOVER", group.Name).Err() == nil
	})
}

// A backend's cursor means nothing to its replica.
func TestScanAcrossSentinelFailover(t *testing.T) {
	t.Parallel()
	group := redistest.StartSentinel(t)
	p := startOnSentinel(t, group)
	scanAcross(t, p, func() {
		failOver(t, group)
		awaitLog(t, p, "following a failover")
	})
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"killed", "manual"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			ctx, group := t.Context(), redistest.StartSentinel(t)
			p := startOnSentinel(t, group)
			subscriber, blocked := redistest.Dial(t, p.Addr), redistest.Dial(t, p.Addr)
			subscriber.Do("SUBSCRIBE", "news")
			blocked.Send("BLPOP", "jobs", "0")
			awaitInfo(t, group.Master, "blocked_clients:1")
			l := newLoad(t)
			var journals []*journal
			for i := range 3 {
				journals = append(journals, l.addJournal(p.Addr, fmt.Sprint("journal", i)))
			}
			l.advance()

			if how == "killed" {
				group.Master.Kill()
			} else {
				failOver(t, group)
			}
			awaitInfo(t, group.Replica, "role:master")
			promoted := time.Now()
			must(t, group.Replica.Client().ConfigResetStat(ctx).Err())
			redistest.Eventually(t, "a write on the new master", func() bool {
				return strings.Contains(group.Replica.Client().Info(ctx, "commandstats").Val(), "cmdstat_rpush")
			})
			t.Logf("the new master served its first write %v after its promotion", time.Since(promoted).Round(time.Millisecond))

			l.advance()
			if how == "manual" {
				old := group.Master.Client()
				before := old.LLen(ctx, "journal0").Val()
				l.advance()
				// Once it follows the new master, it gets the writes from there.
				if after := old.LLen(ctx, "journal0").Val(); after != before && strings.Contains(old.Info(ctx).Val(), "role:master") {
					t.Errorf("the old master took %d more writes", after-before)
				}
			}
			hears(t, p, subscriber, "PUBLISH", "news")
			popped(t, p, blocked, "jobs")
			l.stop()
			for _, j := range journals {
				lost, failed := j.check(t, p)
				t.Logf("%s: of %d writes, %d failed and %d were lost with the old master", j.key, len(j.replies), failed, lost)
				if last := j.replies[len(j.replies)-1]; last[0] != ':' {
					t.Errorf("the last write got %q", last)
				}
			}
		})
	}
}
