//go:build !linux

package testsupport

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
)

func exited(pid int) bool {
	state, err := exec.Command("ps", "-o", "state=", "-p", strconv.Itoa(pid)).Output()
	return err != nil || strings.HasPrefix(strings.TrimSpace(string(state)), "Z")
}

// suspendAndListChildren stops a process, so that it makes no more children, and lists those that it has.
func suspendAndListChildren(pid int) (children []int) {
	_ = exec.Command("kill", "-s", "STOP", strconv.Itoa(pid)).Run()
	out, _ := exec.Command("pgrep", "-P", strconv.Itoa(pid)).Output() // It fails if there are none.
	for _, field := range strings.Fields(string(out)) {
		if child, err := strconv.Atoi(field); err == nil {
			children = append(children, child)
		}
	}
	return children
}

func scratchDir(bool) string { return os.TempDir() }
