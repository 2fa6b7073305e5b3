package dropin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/redistest"
)

func TestHandshakes(t *testing.T) {
	p := start(t)
	w, keys := p.twin(), p.spread("k", "")
	w.same("PING; PING a; PING a b; ECHO a; CLIENT GETNAME; CLIENT SETNAME app; CLIENT GETNAME; CLIENT SETNAME \x01; CLIENT NOPE; CLIENT")
	w.same("SELECT 0; SELECT 16; SELECT -1; SELECT x; AUTH pw; AUTH default pw; AUTH who pw; HELLO 4; HELLO x; HELLO 3 NOPE; COMMAND COUNT")
	w.same(with(keys, "MSET $0 a $1 b $2 c; SELECT 3; MGET $0 $1 $2; MSET $0 d $2 e; DBSIZE; RESET; MGET $0 $1 $2; CLIENT GETNAME"))
	w.is(ok, "CLIENT SETINFO LIB-NAME mine")
	w.is(ok, "READONLY")
	contains(t, w.run("TIME"), "*2\r\n")
	contains(t, w.run("COMMAND DOCS get"), "summary")

	contains(t, w.run("HELLO 3 SETNAME three"), "%7\r\n", bulk("proto")+":3\r\n", bulk("mode")+bulk("standalone"))
	w.oracle.run("HELLO 3 SETNAME three")
	w.same(with(keys, "GET none; MGET $0 none $2; HSET h f v; HGETALL h; ZADD z 1.5 m; ZSCORE z m; CONFIG GET appendonly; CLIENT GETNAME"))
	contains(t, w.run("CLIENT INFO"), "name=three", "resp=3", "lib-name=mine")
	w.same("RESET; GET none")
}

func TestPasswords(t *testing.T) {
	file := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(file, []byte("pw\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	p := start(t, "--password-file", file)
	p.twin().oracle.is(ok, "CONFIG SET requirepass pw")
	w := p.twin()
	w.same("GET k; PING; MULTI; NOPE x; HELLO 3 AUTH default no; AUTH no")
	w.fails("HELLO 3", "-NOAUTH")
	w.sameBytes("AUTH pw\r\nGET k\r\n", 2)
	w.same("AUTH no; GET k; RESET; GET k")
	contains(t, w.run("HELLO 3 AUTH default pw"), "%7\r\n")
	w.is("_\r\n", "GET k")
}

func TestNoClientChangesASharedLink(t *testing.T) {
	p := start(t)
	keys, bystander := p.spread("k", ""), p.dial()
	bystander.is(ok, with(keys, "MSET $0 a $1 b $2 c"))
	for _, line := range []string{
		"SELECT 2", "HELLO 3", "CLIENT REPLY OFF", "CLIENT REPLY SKIP", "CLIENT SETNAME x", "CLIENT TRACKING ON", "CLIENT NO-TOUCH ON",
		"CLIENT KILL TYPE master", "CLIENT PAUSE 100000", "MULTI", "WATCH $0", "SUBSCRIBE c", "MONITOR", "SYNC", "SCRIPT DEBUG YES",
		"RESET", "QUIT", "BLPOP none 0", "WAIT 1 0", "EVAL redis.call('select',2) 1 $1", "EVAL redis.setresp(3) 1 $2",
	} {
		c := p.dial()
		c.Send(strings.Fields(with(keys, line))...)
		c.Send("MGET", keys[0], keys[1], keys[2])
		c.Silent(20 * time.Millisecond)
		bystander.is("*4\r\n"+bulk("a")+bulk("b")+bulk("c")+null, with(keys, "MGET $0 $1 $2 none"))
		c.Close()
	}
	for _, s := range p.shards {
		if list := s.Client().ClientList(t.Context()).Val(); strings.Contains(list, "name=x ") {
			t.Errorf("a client named a link:\n%s", list)
		}
	}
}

func TestClientCommands(t *testing.T) {
	p := start(t)
	w, other := p.twin(), p.dial()
	w.sameBytes("CLIENT REPLY OFF\r\nINCR n\r\nNOPE\r\nCLIENT REPLY ON\r\nCLIENT REPLY SKIP\r\nINCR n\r\nINCR n\r\n", 2)
	w.same("CLIENT KILL ID 0; CLIENT KILL ID 99999; CLIENT KILL 1.2.3.4:5; CLIENT KILL TYPE x; CLIENT LIST TYPE x; CLIENT UNBLOCK 99999")

	other.is(ok, "CLIENT SETNAME worker")
	id := strings.Trim(other.run("CLIENT ID"), ":\r\n")
	list := w.run("CLIENT LIST")
	if contains(t, list, "id="+id+" ", "name=worker"); strings.Contains(list, "hashfold:") {
		t.Errorf("links are listed: %s", list)
	}
	if info, err := p.Client().ClientInfo(t.Context()).Result(); err != nil || info.LastCmd != "client|info" {
		t.Errorf("go-redis read CLIENT INFO as %+v, %v", info, err)
	}
	w.is(":1\r\n", "CLIENT KILL ID "+id)
	if !other.Closed() {
		t.Error("the killed client is still connected")
	}
}

func TestInfo(t *testing.T) {
	p := start(t)
	c := p.dial()
	c.is(ok, "CONFIG SET repl-diskless-sync-delay 0")
	c.is(bulk("# Keyspace\r\n"), "INFO keyspace")
	c.is(ok, with(p.spread("k", ""), "MSET $0 a $1 b $2 c"))
	info := c.run("INFO")
	contains(t, info, "\r\nredis_version:", "\r\nloading:0\r\n", "\r\nrole:master\r\n", "\r\ncluster_enabled:0\r\n",
		"\r\ndb0:keys=3,expires=0,", "\r\n# Hashfold\r\n", "\r\nhashfold_shards_up:3\r\n")
	if strings.Count(info, "\n") != strings.Count(info, "\r\n") {
		t.Errorf("a line does not end in CRLF: %q", info)
	}
	redistest.Start(t, redistest.WithArgs("--replicaof", "127.0.0.1", p.shards[0].Port())).AwaitSync()
	if info := c.run("INFO replication"); !strings.Contains(info, "connected_slaves:0") || strings.Contains(info, "slave0:") {
		t.Errorf("clients are told of a replica: %q", info)
	}
	c.is(ok, "CONFIG SET maxmemory 100000000")
	contains(t, c.run("INFO memory"), "\r\nmaxmemory:300000000\r\n")
}

func TestRefusalsLeaveTheConnectionOpen(t *testing.T) {
	p := start(t)
	w, keys := p.twin(), p.spread("k", "")
	w.sameBytes(array("NOPE", "a", "b")+array("PING"), 2)
	w.same(with(keys, "MSET $0 1 $1; EXISTS $0 $1; GET; CLUSTER INFO; OBJECT NOPE"))
	for _, line := range []string{"SHUTDOWN", "DEBUG SLEEP 0", "REPLICAOF NO ONE", "PSYNC ? -1", "MONITOR", "CLIENT TRACKING ON", "SWAPDB 0 1"} {
		w.fails(line, "does not serve")
	}
	w.fails("GET __hashfold__:control", "reserved")
	w.fails("CONFIG SET requirepass x", "cut the proxy off")

	w.same(with(keys, "SET $0 v"))
	for _, line := range []string{
		"RENAME $0 $1", "COPY $0 $1", "MSETNX $1 a $2 b", "SUNIONSTORE $0 $1", "BITOP NOT $1 $0", "BLPOP $1 $2 0",
		"XREAD STREAMS $1 $2 0 0", "ZUNION 2 $1 $2", "PFCOUNT $1 $2", "EVAL return 2 $0 $1", "SORT $1 STORE $0",
	} {
		w.fails(with(keys, line), "CROSSSLOT", "{tag}", "--pin")
	}
	w.same(with(keys, "MGET $0 $1 $2; DBSIZE"))
}

func TestInlineCommands(t *testing.T) {
	w := start(t).twin()
	w.sameBytes("SET q \"a b\"\r\nGET q\n\r\n  \r\nSET r 'it\\'s'\r\nSET s \"\\x00\\n\"\r\nMGET q r s\r\n*0\r\n*-1\r\nPING\r\n", 6)
	w.sameBytes("QUIT\r\nSET after 1\r\n", 1)
	if !w.Closed() {
		t.Error("QUIT left the connection open")
	}
}

func TestMalformedInputClosesOnlyItsClient(t *testing.T) {
	p := start(t)
	bystander := p.twin()
	// One byte more than a line may have, so that neither server closes with input unread.
	long := func(head string) string { return head + strings.Repeat("1", 64<<10) }
	for _, raw := range []string{
		"*x\r\n", "*3000000000\r\n", "*1\r\n$x\r\n", "*1\r\n$-1\r\n", "*1\r\n$600000000\r\n", "*1\r\n:1\r\n", "*2\r\n$3\r\nGET\r\n*1\r\n",
		"SET a \"b\r\n", "SET a \"b\"c\r\n", long("*"), long("*1\r\n$"), long("x"),
	} {
		w := p.twin()
		if w.sameBytes(array("INCR", "n")+raw, 2); !w.Closed() {
			t.Errorf("%.40q left the connection open", raw)
		}
		bystander.same("INCR n")
	}
	web := p.dial()
	if web.Write("POST / HTTP/1.1\r\nINCR n\r\n"); !web.Closed() {
		t.Error("an HTTP request was answered")
	}
	bystander.same("GET n")
}
