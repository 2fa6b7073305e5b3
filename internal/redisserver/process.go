package redisserver

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// Process is a child process whose output is kept. On Linux it dies with its
// parent. Its methods are safe for concurrent use.
type Process struct {
	cmd  *exec.Cmd
	log  logBuffer
	done chan struct{}
	err  error // how it ended; read only after done is closed
}

// StartProcess starts cmd in a process group of its own, so that Ctrl-C reaches
// only the parent, which then decides the order of shutdown.
func StartProcess(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.log, &p.log
	cmd.SysProcAttr = childAttr()
	cmd.WaitDelay = time.Second // a forked child may hold the output pipe open
	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the forking thread ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		forks.RLock()
		err := cmd.Start()
		forks.RUnlock()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// Await polls ready until it is true. If the process ends or takes too long
// first, Await kills it and returns an error that holds its output.
func (p *Process) Await(ctx context.Context, ready func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	name := filepath.Base(p.cmd.Path)
	for !ready() {
		select {
		case <-p.done:
			return fmt.Errorf("%s ended while starting (%s):\n%s", name, p.cmd.ProcessState, p.Log())
		case <-ctx.Done():
			p.Kill()
			return fmt.Errorf("%s did not start: %w\n%s", name, ctx.Err(), p.Log())
		case <-time.After(2 * time.Millisecond):
		}
	}
	return nil
}

// AwaitListening is Await for a process that is ready once addr accepts connections.
func (p *Process) AwaitListening(ctx context.Context, addr string) error {
	return p.Await(ctx, func() bool {
		conn, err := net.DialTimeout("tcp", addr, time.Second)
		if err != nil {
			return false
		}
		conn.Close()
		return true
	})
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns all that the process has written to stdout and stderr.
func (p *Process) Log() string { return p.log.String() }

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for the process to end. It returns nil for exit status 0.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// Signal sends sig to the process.
func (p *Process) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

// Kill ends the process as a crash would, and waits until it is gone.
func (p *Process) Kill() {
	_ = p.Signal(syscall.SIGKILL) // fails only if it has ended already
	<-p.done
}

// Freeze suspends the process. Its sockets stay open, and nothing answers them.
func (p *Process) Freeze() error {
	if err := p.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	return awaitStopped(p.PID())
}

// Thaw resumes a frozen process.
func (p *Process) Thaw() error { return p.Signal(syscall.SIGCONT) }

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
