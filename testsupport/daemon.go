package testsupport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

// watchdogScript outlives this process by a moment. Its input ends however this
// process does, and the last line of it is the process group to stop, if any.
const watchdogScript = `
while read -r line; do group=$line; done
if [ -n "$group" ] && kill -s "$2" -- "-$group"; then
	tries=0
	while kill -s 0 -- "-$group" && [ $((tries += 1)) -lt 100 ]; do sleep 0.05; done
fi
rm -rf -- "$1"`

// daemon is a temporary folder and the one program at a time that runs in it.
// It keeps no goroutine, so a shared server passes leak checks. It is not safe
// for concurrent use.
type daemon struct {
	dir      string
	account  account
	argv     []string  // the server's command line, for start
	env      []string  // added to its environment
	running  *exec.Cmd // nil while stopped
	watchdog *exec.Cmd // nil once removed
	lifeline io.WriteCloser
}

// newDaemon makes the folder under parent. If this process dies, the running
// program gets stopSignal, a name that kill(1) knows.
func newDaemon(parent string, owner account, stopSignal string) (*daemon, error) {
	dir, err := os.MkdirTemp(parent, "txbound-")
	if err != nil {
		return nil, err
	}
	d := &daemon{dir: dir, account: owner}
	d.watchdog = exec.Command("sh", "-c", watchdogScript, "txbound-watchdog", dir, stopSignal)
	d.watchdog.SysProcAttr = account{}.attributes()
	if d.lifeline, err = d.watchdog.StdinPipe(); err == nil {
		err = d.watchdog.Start()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start watchdog: %w", err), os.Remove(dir))
	}
	if err := owner.own(dir); err != nil {
		return nil, errors.Join(err, d.remove())
	}
	return d, nil
}

// freeAddr picks a port below the range that the kernel gives to outgoing
// connections, so that none of those can take it while a server restarts.
func freeAddr() (addr, port string, err error) {
	for range 100 {
		port = strconv.Itoa(10000 + rand.IntN(22000))
		addr = net.JoinHostPort("127.0.0.1", port)
		var listener net.Listener
		if listener, err = net.Listen("tcp", addr); err == nil {
			return addr, port, listener.Close()
		}
	}
	return "", "", fmt.Errorf("find a free port: %w", err)
}

func (d *daemon) path(elem ...string) string {
	return filepath.Join(d.dir, filepath.Join(elem...))
}

func (d *daemon) writeFile(name, content string) error {
	if err := os.WriteFile(d.path(name), []byte(content), 0o600); err != nil {
		return err
	}
	return d.account.own(d.path(name))
}

func (d *daemon) spawn(ctx context.Context, argv []string) error {
	log, err := os.OpenFile(d.path("log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = d.dir, log, log
	// The caller's PGDATA, MYSQL_HOME and the like must not steer a private server.
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + d.dir, "LC_ALL=C"}, d.env...)
	cmd.SysProcAttr = d.account.attributes()
	if err := cmd.Start(); err != nil {
		return d.account.explain(err)
	}
	d.running = cmd
	_, err = fmt.Fprintln(d.lifeline, cmd.Process.Pid)
	return err
}

// reap waits for the program, and tells the watchdog to forget an id that may now be reused.
func (d *daemon) reap() error {
	err := d.running.Wait()
	d.running = nil
	_, _ = fmt.Fprintln(d.lifeline) // A watchdog that is gone stops nothing.
	return err
}

// run runs a set-up program to its end.
func (d *daemon) run(ctx context.Context, argv ...string) error {
	if err := d.spawn(ctx, argv); err != nil {
		return err
	}
	if err := d.reap(); err != nil {
		return d.failure(argv[0], errors.Join(err, ctx.Err()))
	}
	return nil
}

// start starts the server and waits until one can log in at e.
func (d *daemon) start(ctx context.Context, e endpoint) error {
	if d.watchdog == nil {
		return errors.New("the server was stopped for good")
	}
	if err := d.spawn(context.Background(), d.argv); err != nil {
		return err
	}
	var lastPing error
	err := poll(ctx, 10*time.Millisecond, func(ctx context.Context) (bool, error) {
		if exited(d.running.Process.Pid) {
			return false, errors.New("exited during start-up")
		}
		lastPing = e.ping(ctx)
		return lastPing == nil, nil
	})
	if err != nil {
		d.kill()
		return d.failure(d.argv[0], errors.Join(err, lastPing))
	}
	return nil
}

func (d *daemon) failure(program string, err error) error {
	log, _ := os.ReadFile(d.path("log")) // The error stands without it.
	return fmt.Errorf("%s: %w\n%s", program, err, log[max(0, len(log)-2000):])
}

// kill sends SIGKILL to the server and its children, and waits for them.
// PostgreSQL's children each have a process group of their own, so they are
// listed, while their parent is suspended and can make no more. Errors here
// mean that a process is gone already.
func (d *daemon) kill() {
	if d.running == nil {
		return
	}
	children := suspendAndListChildren(d.running.Process.Pid)
	for _, pid := range children {
		if child, err := os.FindProcess(pid); err == nil {
			_ = child.Kill()
			_ = child.Release()
		}
	}
	_ = d.running.Process.Kill()
	_ = d.reap()
	_ = poll(context.Background(), time.Millisecond, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(children, func(pid int) bool { return !exited(pid) }), nil
	})
}

// signal asks the server to stop and waits until it has.
func (d *daemon) signal(sig os.Signal) {
	if d.running != nil {
		_ = d.running.Process.Signal(sig) // It may have exited already.
		_ = d.reap()
	}
}

// remove kills what still runs and deletes the folder. A second call does nothing.
func (d *daemon) remove() error {
	if d.watchdog == nil {
		return nil
	}
	d.kill()
	err := errors.Join(d.lifeline.Close(), d.watchdog.Wait())
	d.watchdog = nil
	return err
}
