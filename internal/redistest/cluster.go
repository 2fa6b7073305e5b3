package redistest

import (
	"slices"
	"strconv"
	"strings"
	"testing"
)

const clusterSlots = 16384

// Cluster is a Redis Cluster. Masters and Replicas give the roles at its start.
type Cluster struct {
	// Masters hold equal, ascending ranges of slots.
	Masters []*Server
	// Replicas[i] follows Masters[i%len(Masters)].
	Replicas []*Server
}

// StartCluster runs a cluster with the given number of replicas for each
// master. It returns when every node knows every other and serves commands,
// which takes Redis two seconds or more.
func StartCluster(t testing.TB, masters, replicas int, opts ...Option) *Cluster {
	t.Helper()
	ctx := t.Context()
	opts = append([]Option{quickSync, WithArgs("--cluster-enabled", "yes", "--cluster-node-timeout", "2000")}, opts...)
	c := &Cluster{Masters: StartN(t, masters, opts...), Replicas: StartN(t, masters*replicas, opts...)}
	for i, m := range c.Masters {
		check(t, m.Client().ClusterAddSlotsRange(ctx, i*clusterSlots/masters, (i+1)*clusterSlots/masters-1).Err())
	}
	nodes := c.Nodes()
	for i, node := range nodes {
		check(t, node.Client().Do(ctx, "CLUSTER", "SET-CONFIG-EPOCH", i+1).Err())
	}
	for i, node := range nodes {
		for _, other := range nodes[:i] {
			check(t, node.Client().ClusterMeet(ctx, "127.0.0.1", other.Port()).Err())
		}
	}
	for i, replica := range c.Replicas {
		id := c.Masters[i%masters].NodeID()
		Eventually(t, "a replica to meet its master", func() bool {
			return replica.Client().ClusterReplicate(ctx, id).Err() == nil
		})
	}
	for _, replica := range c.Replicas {
		replica.AwaitSync()
	}
	for _, node := range nodes {
		Eventually(t, "the cluster to form", func() bool {
			info := node.Client().ClusterInfo(ctx).Val()
			return strings.Contains(info, "cluster_state:ok") &&
				strings.Contains(info, "cluster_known_nodes:"+strconv.Itoa(len(nodes))+"\r\n") &&
				strings.Count(node.Client().ClusterNodes(ctx).Val(), "slave ") == len(c.Replicas)
		})
	}
	return c
}

// Nodes returns the masters, then the replicas.
func (c *Cluster) Nodes() []*Server { return slices.Concat(c.Masters, c.Replicas) }

// NodeID returns a cluster node's id.
func (s *Server) NodeID() string {
	s.t.Helper()
	id, err := s.Client().Do(s.t.Context(), "CLUSTER", "MYID").Text()
	check(s.t, err)
	return id
}
