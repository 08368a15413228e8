// Withservers runs a command with a server of each kind named in its
// environment, so that the packages of one test run need not each start their own.
//
//	go run ./internal/cmd/withservers go test ./...
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sync/errgroup"

	"github.com/txbound/txbound/testsupport"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "withservers:", err)
		os.Exit(1)
	}
}

func run(argv []string) error {
	if len(argv) == 0 {
		return errors.New("usage: withservers command [argument...]")
	}
	var starting errgroup.Group
	for _, kind := range testsupport.Kinds() {
		starting.Go(func() error {
			server, err := testsupport.Shared(kind)
			if err != nil {
				return err
			}
			return os.Setenv(kind.EnvVar(), server.DSN())
		})
	}
	if err := starting.Wait(); err != nil {
		return err
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd.Run()
}
