package dropin

import (
	"strings"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/redistest"
)

func TestTransactionsOnOneShard(t *testing.T) {
	p := start(t)
	w := p.twin()
	w.same("EXEC; DISCARD; MULTI; EXEC; MULTI; MULTI; WATCH k; SET k 1; DISCARD; GET k")
	w.same("MULTI; SET {t}a x; INCR {t}a; PING; MSET {t}b 1 {t}c; MGET {t}a {t}b; BLPOP {t}l 0; PUBLISH c m; UNWATCH; WAIT 0 0; EXEC")
	w.same("MULTI; SET k 1; NOPE x; SET k 2; EXEC; GET k; MULTI; SET k; EXEC; MULTI; SAVE; EXEC; MULTI; SHUTDOWN; EXEC; MULTI; EXEC x; EXEC")
	w.same("MULTI; SET k 0; SELECT 1; SET k 1; SELECT 99; GET k; EXEC; GET k; SELECT 0; GET k; MULTI; SELECT 2; DISCARD; GET k")
	w.same("WATCH k; SELECT 1; MULTI; INCR k; EXEC; WATCH k; INCR k; MULTI; PING; EXEC; MULTI; RESET; EXEC; GET k")
	w.same("MULTI; DBSIZE; FLUSHALL; DBSIZE; KEYS *; EXEC")
	p.twin().same("GET k; SET k here; SELECT 1; GET k")
}

func TestSpanningTransactionWritesNothing(t *testing.T) {
	p := start(t)
	c, keys := p.dial(), p.spread("k", "")
	c.Write(with(keys, "MULTI\r\nSET $0 a\r\nSET $1 b\r\nSET $2 c\r\nEXEC\r\n"))
	c.next(ok, queued, queued, queued)
	contains(t, c.Read(), "-EXECABORT", keys[0], keys[1], "{tag}", "--pin", "--split-transactions")
	contains(t, c.transact(with(keys, "MSET $0 a $1 b")), "-EXECABORT")
	contains(t, c.transact(with(keys, "SET $0 a"), "DBSIZE"), "-EXECABORT", "every shard")
	c.is(ok, "WATCH "+keys[0])
	contains(t, c.transact(with(keys, "SET $1 b")), "-EXECABORT", keys[0], keys[1])
	c.is(":0\r\n", "DBSIZE")
}

func TestSplitTransactions(t *testing.T) {
	p := start(t, "--split-transactions")
	w, other, keys := p.twin(), p.twin(), p.spread("k", "")
	w.same(with(keys, "MULTI; SET $0 1; INCR $1; LPUSH $0 x; MSET $2 a $0 b; SELECT 1; SET $1 one; SELECT 0; MGET $0 $1 $2; DBSIZE; EXEC"))
	for _, touched := range keys {
		w.same(with(keys, "WATCH $0 $1 $2"))
		other.same("APPEND " + touched + " x")
		w.same(with(keys, "MULTI; DEL $0; DEL $1; DEL $2; EXEC; MGET $0 $1 $2"))
	}
	w.same(with(keys, "WATCH $1 $2; MULTI; DEL $0 $1; EXEC; MGET $0 $1 $2"))
	contains(t, w.transact(with(keys, "SET $0 a"), with(keys, "RENAME $2 $1")), "-EXECABORT", "CROSSSLOT")
	w.same(with(keys, "MGET $0 $1 $2"))
}

// The oracle decides, for each thing that another client does, whether it aborts the transaction.
func TestWatchOnFoldedKeys(t *testing.T) {
	eachMode(t, func(t *testing.T, p *pool) {
		w, other := p.twin(), p.twin()
		keys := []string{"user:1:n", "user:1:sibling"}
		for _, before := range []string{"DEL $0", "SET $0 5", "SET $0 5 EX 1000", "DEL $0; RPUSH $0 x"} {
			for meanwhile := range strings.SplitSeq("SET $0 5|SET $0 6|SET $0 6 EX 1000|MSET $0 6 $1 1|INCR $0|INCRBY $0 0|APPEND $0 1|DEL $0|"+
				"SET $0 6; DEL $0|INCR $0; DEL $0|EXPIRE $0 2000|PERSIST $0|GETDEL $0|SETNX $0 7|SET $0 7 XX|SET $0 7 NX|RENAME $1 $0|COPY $0 $1 REPLACE|"+
				"LPUSH $0 y|SET $0 1 EX 0|MULTI; SET $0 5; EXEC|MULTI; GET $0; STRLEN $0; EXEC|EVAL redis.call('set',KEYS[1],5) 1 $0|"+
				"EVAL redis.pcall('get',KEYS[1]) 1 $0|GET $0; MGET $0 $1; STRLEN $0; TYPE $0; EXISTS $0; GETRANGE $0 0 1; GETEX $0|"+
				"WATCH $0; UNWATCH|INCR $1; SET $1 9; APPEND $1 1; DEL $1|FLUSHDB", "|") {
				other.same(with(keys, "SET $1 1; "+before))
				w.same(with(keys, "WATCH $0; GET $0; TYPE $0"))
				other.same(with(keys, meanwhile))
				w.same(with(keys, "MULTI; SET $0 mine; EXEC; MGET $0 $1"))
				if t.Failed() {
					t.Fatalf("after %q, with %q during the watch", before, meanwhile)
				}
			}
		}
	})
}

func TestBusySiblingDoesNotStarveAWatch(t *testing.T) {
	eachMode(t, func(t *testing.T, p *pool) {
		c, busy := p.dial(), p.dial()
		for range 50 {
			busy.Write(strings.Repeat(array("INCR", "user:1:hits"), 20))
			c.is(ok, "WATCH user:1:n")
			busy.Send("INCR", "user:1:hits")
			for range 21 {
				busy.Read()
			}
			contains(t, c.transact("INCR user:1:n"), "*1\r\n:")
		}
		c.is(array("50", "1050"), "MGET user:1:n user:1:hits")
	})
}

// Once a shard's watches have been checked, their link is free for any client.
func TestSplitTransactionLeavesOthersWatchesAlone(t *testing.T) {
	p := start(t, "--split-transactions")
	c, watcher, keys := p.dial(), p.dial(), p.spread("k", "")
	c.is(ok, with(keys, "WATCH $0 $1"))
	p.shards[0].Freeze()
	c.Write(with(keys, "MULTI\r\nSET $0 a\r\nSET $1 b\r\nEXEC\r\n"))
	redistest.Eventually(t, "the second shard's watch to be checked", func() bool {
		return !strings.Contains(p.shards[1].Client().ClientList(t.Context()).Val(), "cmd=watch")
	})
	watcher.Silent(50 * time.Millisecond) // for the proxy to read the answer
	watcher.is(ok, with(keys, "WATCH {$1}:n"))
	p.shards[0].Thaw()
	c.next(ok, queued, queued, "*2\r\n"+ok+ok)
	c.is(ok, with(keys, "SET {$1}:n theirs"))
	equal(t, watcher.transact(with(keys, "SET {$1}:n mine")), nullArray)
}
