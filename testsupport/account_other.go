//go:build !unix

package testsupport

import "syscall"

// account is always the current user on this system.
type account struct{}

func unprivileged(string) account                { return account{} }
func (account) attributes() *syscall.SysProcAttr { return nil }
func (account) own(string) error                 { return nil }
func (account) explain(err error) error          { return err }
