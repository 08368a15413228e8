//go:build clusters

package clustertest

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/txbound/txbound/testsupport"
)

func TestMain(m *testing.M) {
	_ = mysql.SetLogger(new(mysql.NopLogger)) // connections break on purpose
	goleak.VerifyTestMain(m)
}

// listeners returns the TCP and UDP addresses on which the children of this process listen.
func listeners(t *testing.T) (addrs []string) {
	children, err := exec.Command("pgrep", "-d", "|", "-P", fmt.Sprint(os.Getpid())).Output()
	require.NoError(t, err)
	ours := regexp.MustCompile(`pid=(` + strings.TrimSpace(string(children)) + `),`)
	sockets, err := exec.Command("ss", "-Hlntup").Output()
	require.NoError(t, err)
	for line := range strings.Lines(string(sockets)) {
		if ours.MatchString(line) {
			addrs = append(addrs, strings.Fields(line)[4])
		}
	}
	return addrs
}

func TestClustersListenOnlyOnLoopback(t *testing.T) {
	for _, topology := range testsupport.Topologies() {
		t.Run(string(topology), func(t *testing.T) {
			c := testsupport.PrivateCluster(t, topology, testsupport.Options{})
			known := []string{c.Server().Addr()}
			for _, node := range c.Nodes() {
				known = append(known, node.Addr())
			}
			if topology == testsupport.SyncStandby {
				known = append(known, c.Nodes()[0].Pgpool(t).Addr())
			}
			addrs := listeners(t)
			assert.Len(t, known, 4)
			assert.Subset(t, addrs, known)
			for _, addr := range addrs {
				assert.Regexp(t, `^127\.0\.0\.1:`, addr)
			}
		})
	}
}
