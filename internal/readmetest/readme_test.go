// Package readmetest checks the README's program and its ways to install.
package readmetest

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/txbound/txbound/testsupport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEachModuleInstallsFromAZipAndFromGit(t *testing.T) {
	script := exec.CommandContext(t.Context(), "../../scripts/check-install.sh")
	script.Env = append(os.Environ(), "DATABASE_URL="+testsupport.Postgres(t).DSN)
	out, err := script.CombinedOutput()
	require.NoError(t, err, "%s", out)
	t.Logf("%s", out)
	for _, module := range []string{"the main module", "txn/txnotel", "testsupport/containers", "bench", "examples"} {
		require.Contains(t, string(out), module+" from zip: ok")
		require.Contains(t, string(out), module+" from git: ok")
	}
}
