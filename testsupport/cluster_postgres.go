package testsupport

import (
	"context"
	"os"
)

type syncStandby struct{}

func (syncStandby) form(ctx context.Context, c *Cluster, opts Options) (err error) {
	// The WAL that is kept lets a new standby catch up under load.
	if c.primary, err = c.add(ctx, Postgres18, map[string]string{"wal_keep_size": "128MB"}, opts); err != nil {
		return err
	}
	return c.AddStandby(ctx)
}

// AddStandby gives PostgreSQL's primary a synchronous standby, in place of the
// one that a switchover or failover promoted. It returns once that has every
// commit which was acknowledged.
func (c *Cluster) AddStandby(ctx context.Context) error {
	standby, err := c.primary.Standby(ctx)
	if err != nil {
		return err
	}
	c.all = append(c.all, standby)
	// Commits wait only once the checkpointer has read the new setting. The first
	// that does wait shows that the standby has all earlier ones.
	return c.primary.exec(ctx, "CHECKPOINT", "COMMENT ON DATABASE postgres IS 'has a standby'")
}

func (syncStandby) switchOver(ctx context.Context, from, to *Server) error {
	from.mu.Lock()
	from.daemon.signal(os.Interrupt) // a fast shutdown, which sends the standby all of the WAL
	from.down = true
	from.mu.Unlock()
	return to.Promote(ctx)
}

func (syncStandby) elect(ctx context.Context, survivors []*Server) (*Server, error) {
	return survivors[0], survivors[0].Promote(ctx)
}
