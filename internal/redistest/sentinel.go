package redistest

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// quickSync drops the five seconds that a master waits before it sends its data.
var quickSync = WithArgs("--repl-diskless-sync-delay", "0")

// Sentinel is a master and its replica, watched by three sentinels. Master and
// Replica give the roles at its start.
type Sentinel struct {
	Name      string // the master's name, as the sentinels know it
	Master    *Server
	Replica   *Server
	Sentinels []*Server
}

// StartSentinel returns when the sentinels are able to fail over, which they do
// a few seconds after the master is killed. opts apply to the master and the
// replica; the sentinels take only the version.
func StartSentinel(t testing.TB, opts ...Option) *Sentinel {
	t.Helper()
	opts = append([]Option{quickSync}, opts...)
	s := &Sentinel{Name: "main", Master: Start(t, opts...)}
	s.Replica = Start(t, append(opts, WithArgs("--replicaof", "127.0.0.1", s.Master.Port()))...)
	s.Replica.AwaitSync()

	data := apply(opts)
	file := fmt.Sprintf("sentinel monitor %[1]s 127.0.0.1 %[2]s 2\n"+
		"sentinel down-after-milliseconds %[1]s 500\n"+
		"sentinel failover-timeout %[1]s 2000\n", s.Name, s.Master.Port())
	if data.password != "" {
		file += fmt.Sprintf("sentinel auth-pass %s %q\n", s.Name, data.password)
	}
	s.Sentinels = StartN(t, 3, WithVersion(data.Version), WithArgs("--sentinel"), func(set *settings) { set.File = file })
	for _, sentinel := range s.Sentinels {
		Eventually(t, "the sentinels to find each other and the replica", func() bool {
			return strings.Contains(sentinel.info("sentinel"), "slaves=1,sentinels=3")
		})
	}
	return s
}

// MasterAddr returns the first sentinel's idea of the master's address.
func (s *Sentinel) MasterAddr() string {
	asked := s.Sentinels[0]
	asked.t.Helper()
	cmd := redis.NewStringSliceCmd(asked.t.Context(), "SENTINEL", "GET-MASTER-ADDR-BY-NAME", s.Name)
	check(asked.t, asked.Client().Process(asked.t.Context(), cmd))
	return net.JoinHostPort(cmd.Val()[0], cmd.Val()[1])
}

// AwaitSync waits until a replica has loaded its master's data.
func (s *Server) AwaitSync() {
	s.t.Helper()
	Eventually(s.t, "a replica to sync", func() bool {
		return strings.Contains(s.info("replication"), "master_link_status:up")
	})
}

func (s *Server) info(section string) string { return s.Client().Info(s.t.Context(), section).Val() }
