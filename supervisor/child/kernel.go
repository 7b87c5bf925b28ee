package child

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"time"

	"llama-warden/internal/hostmem"
	"llama-warden/llama/bytesize"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// A lifeline is a pipe that nobody writes to. The server's group inherits the reading end, set up so that the
// kernel sends the group SIGKILL when the warden's end closes. The parent-death signal reaches only the direct
// child, which is not enough when that is a wrapper script.
type lifeline struct{ held, ours *os.File }

func newLifeline() (l lifeline, err error) {
	if l.held, l.ours, err = os.Pipe(); err != nil {
		return l, fmt.Errorf("create a pipe: %w", err)
	}
	return l, nil
}

// tie arms the lifeline. Where a sandbox refuses that, the parent-death signal remains.
func (l lifeline) tie(group int) {
	_, _ = unix.FcntlInt(l.held.Fd(), unix.F_SETOWN, -group)
	_, _ = unix.FcntlInt(l.held.Fd(), unix.F_SETSIG, int(unix.SIGKILL))
	_, _ = unix.FcntlInt(l.held.Fd(), unix.F_SETFL, unix.O_ASYNC)
}

func (l lifeline) cut() {
	_ = l.ours.Close()
	_ = l.held.Close()
}

// awaitExit returns when the child has ended, and leaves it to be reaped.
func awaitExit(pid int) {
	var info unix.Siginfo
	for errors.Is(unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
}

// orphanAge is how long a zombie must lie before it counts as nobody's. os/exec collects its own at once.
const orphanAge = time.Second

// ReapOrphans collects the dead processes that fall to PID 1 of a container, until ctx ends.
func ReapOrphans(ctx context.Context) {
	died := make(chan os.Signal, 1)
	signal.Notify(died, unix.SIGCHLD)
	defer signal.Stop(died)
	for {
		select {
		case <-ctx.Done():
			return
		case <-died:
		}
		dead := zombies()
		time.Sleep(orphanAge)
		for _, pid := range dead {
			_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil) // ECHILD: its owner was first
		}
	}
}

func zombies() []int {
	var dead []int
	all, _ := procfs.AllProcs() // without /proc there is nothing to find
	for _, proc := range all {
		if stat, err := proc.Stat(); err == nil && stat.State == "Z" && stat.PPID == os.Getpid() {
			dead = append(dead, proc.PID)
		}
	}
	return dead
}

// kernelEffort adds up the counters that a load moves. CPU time is left out, because a wedged process can spin.
func kernelEffort(pid int) uint64 {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	stat, _ := proc.Stat() // a counter that cannot be read does not move
	io, _ := proc.IO()
	return uint64(stat.MajFlt) + uint64(stat.ResidentMemory()) + io.ReadBytes + io.WChar
}

// CPU is the processor time that the server has used, with that of the processes that it started.
func (p *Process) CPU() time.Duration { return cpuTime(p.pid) }

func cpuTime(pid int) time.Duration {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	stat, _ := proc.Stat() // time that cannot be read does not pass
	used := time.Duration(stat.CPUTime() * float64(time.Second))
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	for word := range strings.FieldsSeq(string(children)) {
		if child, err := strconv.Atoi(word); err == nil {
			used += cpuTime(child)
		}
	}
	return used
}

// Anonymous is the server's own memory on the host, or zero if that cannot be read.
func (p *Process) Anonymous() bytesize.Bytes {
	used, _ := hostmem.Anonymous(p.pid)
	return used
}

// Dying reports whether the process has begun to exit. It gives up its memory then, well before Exited is closed.
func (p *Process) Dying() bool {
	const exiting = 0x4 // PF_EXITING
	select {
	case <-p.exited:
		return true
	default:
	}
	proc, err := procfs.NewProc(p.pid)
	if err != nil {
		return errors.Is(unix.Kill(p.pid, 0), unix.ESRCH)
	}
	stat, err := proc.Stat()
	return err != nil || stat.Flags&exiting != 0
}
