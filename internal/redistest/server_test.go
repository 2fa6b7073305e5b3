package redistest

import (
	"crypto/tls"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

func TestServerSurvivesFaults(t *testing.T) {
	EachVersion(t, func(t *testing.T, v Version) {
		s := Start(t, WithVersion(v), WithPassword("secret"))
		c := Dial(t, s.Addr)
		c.Expect("+OK\r\n", "AUTH", "secret")
		c.Expect("+OK\r\n", "SET", "saved", "1")
		c.Expect("+OK\r\n", "SAVE")

		s.Freeze()
		c.Send("SET", "unsaved", "1")
		if !c.Silent(30 * time.Millisecond) {
			t.Fatal("a frozen server answered")
		}
		s.Thaw()
		if got := c.Read(); got != "+OK\r\n" {
			t.Fatalf("after a thaw: %q", got)
		}

		s.Restart()
		if !c.Closed() {
			t.Error("a connection outlived its server")
		}
		keys, err := s.Client().Keys(t.Context(), "*").Result()
		if err != nil || len(keys) != 1 || keys[0] != "saved" {
			t.Errorf("keys after a restart: %q, %v", keys, err)
		}
	})
}

func TestTLS(t *testing.T) {
	certs := Certs(t)
	s := Start(t, WithTLS(certs), WithArgs("--tls-auth-clients", "yes"))
	conn, err := tls.Dial("tcp", s.TLSAddr, certs.ClientConfig())
	check(t, err)
	NewConn(t, conn).Expect("+PONG\r\n", "PING")
}

func TestCluster(t *testing.T) {
	t.Parallel()
	c := StartCluster(t, 3, 1)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: Addrs(c.Masters)})
	defer client.Close()
	for i := range 50 {
		check(t, client.Set(t.Context(), strconv.Itoa(i), i, 0).Err())
	}
	for i, master := range c.Masters {
		keys := master.Client().DBSize(t.Context()).Val()
		if keys == 0 {
			t.Errorf("master %d has no keys", i)
		}
		Eventually(t, "the replica to have its master's keys", func() bool {
			return c.Replicas[i].Client().DBSize(t.Context()).Val() == keys
		})
	}
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	s := StartSentinel(t, WithPassword("secret"))
	if got := s.MasterAddr(); got != s.Master.Addr {
		t.Fatalf("master is %s, want %s", got, s.Master.Addr)
	}
	s.Master.Kill()
	Eventually(t, "a failover", func() bool { return s.MasterAddr() == s.Replica.Addr })
	check(t, s.Replica.Client().Set(t.Context(), "k", "v", 0).Err())
}
