// Package child runs one llama-server process: it starts it, reads its log, and makes sure that it ends.
package child

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"llama-warden/logparse"
	"llama-warden/logparse/diagnosis"
)

// Config says what to run and where its output goes.
type Config struct {
	Path      string
	Args, Env []string
	// Stdout and Stderr must not block: the server stops decoding while they do.
	Stdout, Stderr io.Writer
	// Quiet hides the lines that appear only because the warden raised the verbosity.
	Quiet bool
	// Tagged puts the process id before each line, as a router does its children's ports.
	Tagged bool
	// Redactor hides the secrets that the server repeats while it starts.
	Redactor *strings.Replacer
}

// Process is a server, from its start until after its exit.
type Process struct {
	pid       int
	started   chan struct{}  // closed once pid is set
	ended     chan struct{}  // closed at its exit
	exited    chan struct{}  // closed once its output has been read too
	exit      diagnosis.Exit // valid once exited is closed
	listening chan struct{}
	readers   sync.WaitGroup
	ready     atomic.Bool // clients can reach it

	mu      sync.Mutex
	log     logparse.Summary
	printed uint64
	reaped  bool // the PID may belong to someone else now
}

// Start runs the server in a process group of its own, so that a terminal's Ctrl-C reaches only the warden.
// The kernel kills that group when the warden dies, however it dies.
func Start(c Config) (*Process, error) {
	p := &Process{
		started: make(chan struct{}), ended: make(chan struct{}), exited: make(chan struct{}),
		listening: make(chan struct{}, 1),
	}
	started := make(chan error)
	go func() {
		// The parent-death signal follows the thread that forked, so that thread stays ours until the end.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		p.run(c, started)
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", c.Path, err)
	}
	return p, nil
}

func (p *Process) run(c Config, started chan<- error) {
	line, err := newLifeline()
	if err != nil {
		started <- err
		return
	}
	defer line.cut()

	cmd, err := p.start(c, line)
	if err != nil {
		started <- err
		return
	}
	p.pid = cmd.Process.Pid
	close(p.started)
	line.tie(p.pid)
	started <- nil

	// Its own children, such as a debugger, hold memory and the pipes. They go while the leader's PID is still reserved.
	awaitExit(p.pid)
	p.Kill()
	p.mu.Lock()
	p.reaped = true
	p.mu.Unlock()

	_ = cmd.Wait() // the status says more than the error
	p.exit = exitOf(cmd.ProcessState)
	p.finishReading()
	close(p.exited)
}

func (p *Process) start(c Config, line lifeline) (*exec.Cmd, error) {
	if c.Tagged {
		c.Stdout, c.Stderr = &tagger{to: c.Stdout, of: p}, &tagger{to: c.Stderr, of: p}
	}
	stdout, err := p.read(c.Stdout, false, c.Redactor)
	if err != nil {
		return nil, err
	}
	defer stdout.Close()
	stderr, err := p.read(c.Stderr, c.Quiet, c.Redactor)
	if err != nil {
		return nil, err
	}
	defer stderr.Close()

	cmd := exec.Command(c.Path, c.Args...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = c.Env, stdout, stderr, []*os.File{line.held}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	return cmd, cmd.Start()
}

// PID is the server's process id, and that of its group.
func (p *Process) PID() int { return p.pid }

// Exited is closed when the process has ended and its output has been read.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Exit waits for the process to end, and says how it did.
func (p *Process) Exit() diagnosis.Exit {
	<-p.exited
	return p.exit
}

// Terminate asks the server to stop. A server with a request in flight may never do so.
func (p *Process) Terminate() { p.signal(p.pid, syscall.SIGTERM) }

// Kill ends the server and everything that it started.
func (p *Process) Kill() { p.signal(-p.pid, syscall.SIGKILL) }

func (p *Process) signal(target int, sig syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.reaped {
		_ = syscall.Kill(target, sig) // it fails only when there is nobody left to signal
	}
}

// Owns reports whether pid is the server or one of its descendants.
func (p *Process) Owns(pid int) bool {
	group, err := syscall.Getpgid(pid)
	return err == nil && group == p.pid
}

func exitOf(state *os.ProcessState) diagnosis.Exit {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return diagnosis.Exit{Signal: status.Signal()}
	}
	return diagnosis.Exit{Code: state.ExitCode()}
}
