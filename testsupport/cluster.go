package testsupport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A Topology is a kind of cluster.
type Topology string

// The kinds of cluster.
const (
	Galera           Topology = "galera"  // three MariaDB nodes, each of which takes writes
	GroupReplication Topology = "group"   // three MySQL nodes, with a single primary
	SyncStandby      Topology = "standby" // a PostgreSQL primary and its synchronous standby
)

// Topologies returns each kind of cluster, for tests that run on all.
func Topologies() []Topology { return []Topology{Galera, GroupReplication, SyncStandby} }

// replication is what differs between the kinds of cluster.
type replication interface {
	// form starts the nodes with [Cluster.add], the primary first.
	form(ctx context.Context, c *Cluster, opts Options) error
	// switchOver takes writes away from one running node and gives them to another.
	switchOver(ctx context.Context, from, to *Server) error
	// elect waits until one of the survivors of a crash takes writes.
	elect(ctx context.Context, survivors []*Server) (*Server, error)
}

var replications = map[Topology]replication{Galera: galera{}, GroupReplication: group{}, SyncStandby: syncStandby{}}

// Cluster is a set of private servers behind HAProxy, which sends each new
// connection to the primary. On Galera that is just the node chosen for writes.
// Every port is on 127.0.0.1. A Cluster is not safe for concurrent use.
type Cluster struct {
	// Topology is what kind of cluster it is.
	Topology Topology

	replication replication
	balancer    *haproxy
	all         []*Server // those that are down too
	primary     *Server
}

// StartCluster starts a cluster from installed packages, with opts on each node.
// It is removed by [Cluster.Stop] or when this process ends. The ctx governs only the start.
func StartCluster(ctx context.Context, topology Topology, opts Options) (*Cluster, error) {
	c := &Cluster{Topology: topology, replication: replications[topology]}
	if c.replication == nil {
		return nil, fmt.Errorf("testsupport: unknown topology %q; choose from %v", topology, Topologies())
	}
	err := c.replication.form(ctx, c, opts)
	if err == nil {
		c.primary = c.all[0]
		c.balancer, err = startHAProxy(ctx, c.primary.endpoint)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("testsupport: start %s cluster: %w", topology, err), c.Stop())
	}
	return c, nil
}

// PrivateCluster is [StartCluster] for a test: the cluster is stopped at its cleanup.
func PrivateCluster(t testing.TB, topology Topology, opts Options) *Cluster {
	t.Helper()
	c, err := StartCluster(context.Background(), topology, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Stop()) })
	return c
}

// add starts a node whose settings are those of opts on top of own.
func (c *Cluster) add(ctx context.Context, kind Kind, own map[string]string, opts Options) (*Server, error) {
	if !kind.installed() { // or Start would turn to a container
		return nil, fmt.Errorf("%v is not installed", kind)
	}
	node, err := startForTests(ctx, kind, opts.over(own))
	if err == nil {
		c.all = append(c.all, node)
	}
	return node, err
}

// Server returns the cluster as an application sees it. The DSN and proxies of
// its databases lead through HAProxy. Their Admin goes straight to the node that
// is the primary now, so open them again once that has changed.
func (c *Cluster) Server() *Server { return c.primary.behind(c.balancer.addr) }

// Nodes returns the nodes that are running, the primary first. Reach a database
// on one with [Server.OpenDatabase].
func (c *Cluster) Nodes() []*Server {
	i := slices.Index(c.all, c.primary)
	return slices.DeleteFunc(slices.Concat(c.all[i:], c.all[:i]), (*Server).isDown)
}

// SwitchOver moves the writes to the next node as an operator would, and returns
// the time at which HAProxy began to send connections there.
//
// HAProxy cuts no connection, so clients find out from the old primary. On
// Galera that refuses all statements, and in a replication group it turns
// read-only. PostgreSQL's shuts down; [Cluster.AddStandby] replaces it.
func (c *Cluster) SwitchOver(ctx context.Context) (reachable time.Time, err error) {
	nodes := c.Nodes()
	if len(nodes) < 2 {
		return time.Time{}, errors.New("testsupport: switch over: there is no other node")
	}
	if err := c.replication.switchOver(ctx, nodes[0], nodes[1]); err != nil {
		return time.Time{}, fmt.Errorf("testsupport: switch over: %w", err)
	}
	return c.route(nodes[1])
}

// Kill crashes a node for good. If that was the primary, it waits for another to
// take over, and returns the time at which HAProxy began to send connections
// there. Otherwise it returns the zero time. Writes stop if Galera or a
// replication group loses two nodes, or PostgreSQL its standby.
func (c *Cluster) Kill(ctx context.Context, node *Server) (reachable time.Time, err error) {
	if err := node.Crash(); err != nil || node != c.primary {
		return time.Time{}, err
	}
	survivors := c.Nodes()
	if len(survivors) == 0 {
		return time.Time{}, errors.New("testsupport: fail over: there is no other node")
	}
	next, err := c.replication.elect(ctx, survivors)
	if err != nil {
		return time.Time{}, fmt.Errorf("testsupport: fail over: %w", err)
	}
	return c.route(next)
}

func (c *Cluster) route(primary *Server) (time.Time, error) {
	c.primary = primary
	now := time.Now()
	if err := c.balancer.retarget(primary.Addr()); err != nil {
		return time.Time{}, fmt.Errorf("testsupport: %w", err)
	}
	return now, nil
}

// Stop stops HAProxy and the nodes, and deletes their data. A second call does nothing.
func (c *Cluster) Stop() (err error) {
	if c.balancer != nil {
		err = c.balancer.daemon.remove()
	}
	for _, node := range c.all {
		err = errors.Join(err, node.Stop())
	}
	return err
}
