package testsupport

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
)

type galera struct{}

// galeraStatus starts a query for one of a node's status values.
const galeraStatus = "SELECT variable_value FROM information_schema.global_status WHERE variable_name = "

func findGalera() (string, error) {
	for _, pattern := range []string{"/usr/lib*/galera*/libgalera_smm.so", "/opt/homebrew/lib/galera/libgalera_smm.*"} {
		if found, _ := filepath.Glob(pattern); len(found) > 0 { // The patterns are well formed.
			return found[0], nil
		}
	}
	return "", errors.New("galera-4 is not installed")
}

// rsyncAsRoot is read by bash ahead of MariaDB's script that gives a joining node
// its data. Started by root, rsync would turn into nobody, who cannot write there.
const rsyncAsRoot = `rsync() {
	[ "$1" != --daemon ] || exec rsync "$@" --dparam=uid=0 --dparam=gid=0
	command rsync "$@"
}
`

func (galera) form(ctx context.Context, c *Cluster, opts Options) error {
	provider, err := findGalera()
	if err != nil {
		return err
	}
	var first string // the first node starts a new cluster, and the others join it
	for range 3 {
		var addr, snapshotAddr, catchUpAddr string
		for _, a := range []*string{&addr, &snapshotAddr, &catchUpAddr} {
			if *a, _, err = freeAddr(); err != nil {
				return err
			}
		}
		node, err := c.add(ctx, MariaDB1011, map[string]string{
			"binlog_format":             "ROW",
			"innodb_autoinc_lock_mode":  "2",
			"wsrep_on":                  "ON",
			"wsrep_provider":            provider,
			"wsrep_cluster_address":     "gcomm://" + first,
			"wsrep_node_address":        addr,
			"wsrep_sst_method":          "rsync",
			"wsrep_sst_receive_address": snapshotAddr,
			"wsrep_provider_options":    fmt.Sprintf("gmcast.listen_addr=tcp://%s;ist.recv_addr=%s;ist.recv_bind=%[2]s;gcache.size=32M", addr, catchUpAddr),
		}, opts)
		if err != nil {
			return err
		}
		if err := node.awaitValue(ctx, galeraStatus+"'wsrep_local_state_comment'", "Synced"); err != nil {
			return err
		}
		if first == "" {
			first = addr
		}
	}
	return nil
}

func (g galera) switchOver(ctx context.Context, from, to *Server) error {
	if err := from.exec(ctx, "SET GLOBAL wsrep_reject_queries = 'ALL'"); err != nil {
		return err
	}
	return g.open(ctx, to)
}

func (g galera) elect(ctx context.Context, survivors []*Server) (*Server, error) {
	next := survivors[0]
	if err := next.awaitValue(ctx, galeraStatus+"'wsrep_cluster_size'", fmt.Sprint(len(survivors))); err != nil {
		return nil, err
	}
	return next, g.open(ctx, next)
}

// open lets a node take statements, and waits until it has applied all earlier commits.
func (galera) open(ctx context.Context, node *Server) error {
	if err := node.exec(ctx, "SET GLOBAL wsrep_reject_queries = 'NONE'"); err != nil {
		return err
	}
	return node.awaitValue(ctx, "SET STATEMENT wsrep_sync_wait = 1 FOR SELECT count(*) >= 0 FROM mysql.db", "1")
}
