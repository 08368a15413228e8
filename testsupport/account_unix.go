//go:build unix

package testsupport

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

const nobody = 65534

// account says whom a program runs as. The zero value is the current user.
type account struct {
	nobody    bool // really as nobody
	namespace bool // as the current user, who is nobody in a new user namespace
}

// unprivileged returns an account for a program that refuses to run as root.
// Nobody cannot reach a program under root's home, so that one keeps root's
// files, without its capabilities, through a user namespace.
func unprivileged(program string) account {
	if os.Geteuid() != 0 {
		return account{}
	}
	for path := program; path != filepath.Dir(path); path = filepath.Dir(path) {
		if info, err := os.Stat(path); err != nil || info.Mode()&0o001 == 0 {
			return account{namespace: true}
		}
	}
	return account{nobody: true}
}

// attributes also detaches the program from the terminal's Ctrl-C.
func (a account) attributes() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Setsid: true}
	if a.nobody {
		attr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	if a.namespace {
		inUserNamespace(attr)
	}
	return attr
}

func (a account) own(path string) error {
	if !a.nobody {
		return nil
	}
	return os.Chown(path, nobody, nobody)
}

// explain adds the remedy to an error from starting a program.
func (a account) explain(err error) error {
	if !a.namespace {
		return err
	}
	return fmt.Errorf("%w (it refuses to run as root, and only root can read it: "+
		"run as another user, or install it with XDG_CACHE_HOME set to a folder that all can read)", err)
}
