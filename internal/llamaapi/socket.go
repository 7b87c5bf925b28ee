package llamaapi

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ErrGone means that the server does not listen, or not any more.
var ErrGone = errors.New("the server is gone")

// backlogRetry is how often a full listen queue is tried again. A unix socket refuses where TCP would wait.
const backlogRetry = 5 * time.Millisecond

// socket is the unix socket of one server process.
//
// Once the file exists it is held open and reached through /proc. So the server stays reachable when someone empties
// its folder, and a call for this server can never reach a successor that has taken the name.
type socket struct {
	path string

	mu     sync.Mutex
	fd     int // 0 until the file has been found
	closed bool
}

// Dial opens a connection to the server. It waits only while the server's listen queue is full, until ctx ends.
func (s *socket) Dial(ctx context.Context) (*net.UnixConn, error) {
	for {
		conn, err := s.dial()
		switch {
		case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, fs.ErrNotExist):
			return nil, ErrGone
		case !errors.Is(err, syscall.EAGAIN):
			return conn, err
		}
		select {
		case <-time.After(backlogRetry):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *socket) dial() (*net.UnixConn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, ErrGone
	}
	if s.fd == 0 {
		fd, err := unix.Open(s.path, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		s.fd = fd
	}
	return net.DialUnix("unix", nil, &net.UnixAddr{Name: "/proc/self/fd/" + strconv.Itoa(s.fd)})
}

// Close makes every later call fail with ErrGone.
func (s *socket) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed && s.fd != 0 {
		_ = unix.Close(s.fd)
	}
	s.closed = true
}
