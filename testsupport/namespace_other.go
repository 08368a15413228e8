//go:build unix && !linux

package testsupport

import "syscall"

// inUserNamespace falls back to the real nobody, as only Linux has user namespaces.
func inUserNamespace(attr *syscall.SysProcAttr) {
	attr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
}
