package control

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/redistest"
	"github.com/hashfold/hashfold/router"
)

func TestProxiesBootingTogetherAgree(t *testing.T) {
	t.Parallel()
	servers := redistest.StartN(t, 3)
	pools := make([]*Pool, 6)
	check(t, errors.Join(each(pools, func(i int, _ *Pool) (err error) {
		o := options(redistest.Addrs(servers)...)
		if i%2 == 1 {
			slices.Reverse(o.Backends)
		}
		if pools[i], err = Open(t.Context(), o); err == nil {
			t.Cleanup(pools[i].Close)
		}
		return err
	})...))
	for _, p := range pools {
		equal(t, "record", p.document().encode(), pools[0].document().encode())
	}
}

func TestRecordOutranksOptions(t *testing.T) {
	t.Parallel()
	servers := redistest.StartN(t, 3)
	addrs := redistest.Addrs(servers)
	want := open(t, servers...).document().encode()
	modulo := options(addrs...)
	modulo.Routing.Scheme = router.Modulo
	for name, o := range map[string]Options{
		"same": options(addrs...), "routing": modulo, "fewer": options(addrs[1]), "swapped": options(addrs[1], addrs[0], addrs[2]),
	} {
		var log bytes.Buffer
		o.Log = slog.New(slog.NewTextHandler(&log, nil))
		p := openWith(t, o)
		p.Close()
		equal(t, name+": record", p.document().encode(), want)
		equal(t, name+": warned", strings.Contains(log.String(), "differ from the pool's control record"), name != "same")
	}
}

func TestOpenRefuses(t *testing.T) {
	t.Parallel()
	s := redistest.StartN(t, 4)
	ours, theirs, fresh, clone := s[0], s[1], s[2], s[3]
	open(t, ours)
	open(t, theirs)
	record := ours.Client().HGetAll(t.Context(), keyspace.Control).Val()
	check(t, clone.Client().HSet(t.Context(), keyspace.Control, record).Err())
	locked := redistest.Start(t, redistest.WithPassword("sesame"))
	replica := redistest.Start(t, redistest.WithArgs("--replicaof", "127.0.0.1", fresh.Port()))

	for want, addrs := range map[string][]string{
		"at least one backend":    nil,
		"different pools":         {ours.Addr, theirs.Addr},
		"hashfold shard add":      {ours.Addr, fresh.Addr},
		"a new pool needs every":  {fresh.Addr, redistest.FreeAddr(t)},
		"both have the address":   {fresh.Addr, fresh.Addr},
		"are one server":          {fresh.Addr, redistest.StartRelay(t, fresh.Addr).Addr},
		"which is another server": {clone.Addr},
		"needs a password":        {locked.Addr},
		"WRONGPASS":               {"redis://:guess@" + locked.Addr},
		"is a replica":            {replica.Addr},
	} {
		wantError(t, refusal(t, options(addrs...)), want)
	}
	equal(t, "keys left by refusals", fresh.Client().DBSize(t.Context()).Val(), 0)
}

func TestPoolOpensWithShardsDownOrEmpty(t *testing.T) {
	t.Parallel()
	servers := redistest.StartN(t, 3)
	first := open(t, servers...)
	want := change(t, first, addJob)
	first.Close()
	servers[0].Restart()
	servers[1].Kill()

	p := open(t, servers...)
	e := p.Current()
	equal(t, "pool", e.Record().Pool, want.Pool)
	equal(t, "version", e.Record().Version, 2)
	equal(t, "dead shard's health", e.Healthy(1), false)
	equal(t, "dead shard's server", e.Server(1), e.Server(2))
	awaitStored(t, p, servers[0])

	servers[1].Restart()
	redistest.Eventually(t, "the shard's return", func() bool { return p.Current().Healthy(1) })
	awaitStored(t, p, servers[1])
}

func TestHungShardIsUnhealthy(t *testing.T) {
	t.Parallel()
	servers := redistest.StartN(t, 2)
	p := open(t, servers...)
	servers[0].Freeze()
	redistest.Eventually(t, "ill health", func() bool { return !p.Current().Healthy(0) })
	must(do(t.Context(), p, "SET", "foo", "on the other shard"))
	check(t, p.State().Set(t.Context(), "cursor", "17"))
	servers[0].Thaw()
	redistest.Eventually(t, "the shard's return", func() bool { return p.Current().Healthy(0) })
	equal(t, "state", must(p.State().Get(t.Context(), "cursor")), "17")
}

func TestProxyTooOldStops(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	p := open(t, s)
	check(t, s.Client().HSet(t.Context(), keyspace.Control, "rev", 4, "record", `{"format":2}`).Err())
	redistest.Eventually(t, "the failure", func() bool { return len(p.Failed()) > 0 })
	_, entering := p.Enter(t.Context(), 0)
	for _, err := range []error{<-p.Failed(), entering, refusal(t, options(s.Addr))} {
		if !errors.Is(err, ErrTooNew) {
			t.Errorf("got %v", err)
		}
	}
}

func TestProxyStopsWhenItsPoolIsGone(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	p := open(t, s)
	other := *p.document()
	other.Pool = "other"
	check(t, s.Client().HSet(t.Context(), keyspace.Control, "pool", other.Pool, "record", other.encode()).Err())
	redistest.Eventually(t, "the failure", func() bool { return len(p.Failed()) > 0 })
	wantError(t, <-p.Failed(), "another pool")
}

func TestPoolsShareAServerByDatabase(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	var pools []*Pool
	for db := 1; db <= 2; db++ {
		o := options(s.Addr)
		o.DB = db
		p := openWith(t, o)
		must(do(t.Context(), p, "SET", "k", db))
		equal(t, "databases", p.Current().Databases(), 1)
		pools = append(pools, p)
	}
	change(t, pools[0], addJob)
	check(t, pools[0].Flush(t.Context(), AllDatabases, false))
	equal(t, "neighbour's version", pools[1].Current().Record().Version, 1)
	c := redistest.Dial(t, s.Addr)
	for db, want := range []string{"$-1\r\n", "$-1\r\n", redistest.Bulk("2")} {
		c.Do("SELECT", fmt.Sprint(db))
		c.Expect(want, "GET", "k")
	}
}

func TestWithoutDangerousRights(t *testing.T) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		var addrs []string
		servers := redistest.StartN(t, 2, redistest.WithVersion(v), redistest.WithArgs("--databases", "5"))
		for _, s := range servers {
			check(t, s.Client().Do(t.Context(), "ACL", "SETUSER", "app", "on", ">sesame", "~*", "+@all", "-@dangerous").Err())
			addrs = append(addrs, "redis://app:sesame@"+s.Addr)
		}
		p := openWith(t, options(addrs...))
		must(do(t.Context(), p, "SET", "k", "v"))
		equal(t, "databases", p.Current().Databases(), 5)
		equal(t, "password in the record", strings.Contains(p.document().encode(), "sesame"), false)

		const want = "CLIENT LIST, CLIENT KILL, INFO, RESTORE"
		equal(t, "missing rights", strings.Join(must(p.MissingRights(t.Context())), ", "), want)
		_, err := p.Change(t.Context(), addJob)
		wantError(t, err, want, "+client|kill")
		if err := p.Flush(t.Context(), 0, false); !refused(err) {
			t.Fatalf("flush: %v", err)
		}
		check(t, servers[0].Client().FlushAll(t.Context()).Err())
		awaitStored(t, p, servers...)

		for _, s := range servers {
			check(t, s.Client().Do(t.Context(), "ACL", "SETUSER", "app", "+client|list", "+client|kill", "+info", "+restore").Err())
		}
		change(t, p, addJob)
	})
}

func TestServerTraits(t *testing.T) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		s := redistest.Start(t, redistest.WithVersion(v))
		p := open(t, s)
		has := func(command string) bool {
			return must(s.Client().Do(t.Context(), "COMMAND", "INFO", command).Slice())[0] != nil
		}
		got := p.Current().Server(0)
		equal(t, "FieldExpiry", got.FieldExpiry, has("hpexpireat"))
		equal(t, "ExpireTime", got.ExpireTime, has("pexpiretime"))
		equal(t, "FoldExpiry", got.FoldExpiry, got.FieldExpiry && v != redistest.Valkey)
		equal(t, "databases", p.Current().Databases(), 16)

		for _, step := range []struct {
			policy, events string
			folds          bool
		}{{"volatile-lru", "", false}, {"allkeys-lru", "", got.FoldExpiry}, {"noeviction", "Ex", false}} {
			check(t, s.Client().ConfigSet(t.Context(), "maxmemory-policy", step.policy).Err())
			check(t, s.Client().ConfigSet(t.Context(), "notify-keyspace-events", step.events).Err())
			redistest.Eventually(t, fmt.Sprint("a probe of ", step), func() bool {
				signal(p.untidy)
				return p.Current().Server(0).FoldExpiry == step.folds
			})
		}
	})
}

func TestProxiesAndOutsiders(t *testing.T) {
	t.Parallel()
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		s := redistest.Start(t, redistest.WithVersion(v))
		p := open(t, s)
		o := options(s.Addr)
		o.Listen = "10.0.0.7:6380"
		other := openWith(t, o)
		change(t, p, addJob)
		must(do(t.Context(), other, "SET", "k", "v"))
		redistest.Eventually(t, "both proxies at version 2", func() bool {
			list := must(p.Proxies(t.Context()))
			return len(list) == 2 && slices.ContainsFunc(list, func(x Proxy) bool { return x.ID == other.ID() && x.Addr == o.Listen && x.Version == 2 })
		})
		other.Close()
		redistest.Eventually(t, "one proxy", func() bool { return len(must(p.Proxies(t.Context()))) == 1 })

		redistest.Dial(t, s.Addr)
		redistest.Dial(t, s.Addr).Do("INFO")
		redistest.Dial(t, s.Addr).Do("MONITOR")
		redistest.Dial(t, s.Addr).Do("SUBSCRIBE", "news")
		app := redistest.Dial(t, s.Addr)
		app.Do("CLIENT", "SETNAME", "billing")
		equal(t, "outsiders", len(must(p.Outsiders(t.Context()))), 0)
		app.Do("GET", "k")
		found := must(p.Outsiders(t.Context()))
		if len(found) != 1 || !strings.Contains(found[0].String(), "(billing) ran GET on shard s0") {
			t.Fatalf("outsiders: %v", found)
		}
	})
}
