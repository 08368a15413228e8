package testsupport

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"
)

// processStat returns a process's state, such as "Z", and its parent. Both are zero if it is gone.
func processStat(pid int) (state string, parent int) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// They follow the program's name, which is in parentheses and may hold any character.
	_, _ = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent)
	return state, parent
}

func exited(pid int) bool {
	state, _ := processStat(pid)
	return state == "" || state == "Z"
}

// suspendAndListChildren stops a process, so that it makes no more children, and lists those that it has.
func suspendAndListChildren(pid int) (children []int) {
	_ = syscall.Kill(pid, syscall.SIGSTOP)
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if other, err := strconv.Atoi(entry.Name()); err == nil {
			if _, parent := processStat(other); parent == pid {
				children = append(children, other)
			}
		}
	}
	return children
}

// scratchDir prefers memory to disk where there is plenty; containers often have 64 MB.
func scratchDir(durable bool) string {
	const memory, plenty = "/dev/shm", 4 << 30
	var fs syscall.Statfs_t
	if !durable && syscall.Statfs(memory, &fs) == nil && fs.Bavail*uint64(fs.Bsize) >= plenty {
		return memory
	}
	return os.TempDir()
}
