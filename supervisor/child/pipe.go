package child

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// A logPipe carries a server's output, and wakes nobody while its reader rests.
//
// In the runtime's poller a pipe would wake the process for every line, and a blocking read would hold up the
// gateway until another thread took over. So the poller has an epoll set in its place, which watches the pipe only
// while the reader waits.
type logPipe struct {
	fd      int
	set     *os.File
	waiting syscall.RawConn
	rest    func() // called between a wake-up and the read
}

func newLogPipe(rest func()) (r *logPipe, w *os.File, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, fmt.Errorf("create a pipe: %w", err)
	}
	r, w = &logPipe{fd: ends[0], rest: rest}, os.NewFile(uintptr(ends[1]), "|1")
	set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err == nil {
		err = errors.Join(unix.SetNonblock(r.fd, true), unix.SetNonblock(set, true))
		r.set = os.NewFile(uintptr(set), "epoll")
		r.waiting, _ = r.set.SyscallConn() // it fails only for a nil file
	}
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("watch a pipe: %w", err), r.Close(), w.Close())
	}
	return r, w, nil
}

func (p *logPipe) Read(buffer []byte) (int, error) {
	for {
		switch n, err := unix.Read(p.fd, buffer); {
		case n > 0:
			return n, nil
		case err == nil:
			return 0, io.EOF
		case !errors.Is(err, unix.EAGAIN):
			return 0, err
		}
		if err := p.await(); err != nil {
			return 0, err
		}
		p.rest()
	}
}

// await returns once there is output, or an end to it.
func (p *logPipe) await() (err error) {
	watching := false
	closed := p.waiting.Read(func(set uintptr) (done bool) {
		change := unix.EPOLL_CTL_ADD
		if watching {
			change = unix.EPOLL_CTL_DEL
		}
		err, watching = unix.EpollCtl(int(set), change, p.fd, &unix.EpollEvent{Events: unix.EPOLLIN}), !watching
		return err != nil || !watching
	})
	return errors.Join(closed, err)
}

func (p *logPipe) Close() error { return errors.Join(unix.Close(p.fd), p.set.Close()) }
