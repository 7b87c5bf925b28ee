package gateway

import (
	"io"
	"net"
	"os"
	"syscall"
	"time"
	"unsafe"
)

// duplex is what TCP and unix connections have in common.
type duplex interface {
	net.Conn
	syscall.Conn
	CloseRead() error
	CloseWrite() error
}

// A socket is a connection whose reads and writes wake no other thread.
//
// The runtime takes every ordinary system call for one that may block, and in a
// process that was idle it wakes its monitor thread to watch. A proxy is idle
// between any two tokens, so that wake-up costs more than the proxying. Sockets
// never block, which makes raw calls safe. Waiting is still the runtime's job.
type socket struct {
	duplex
	raw syscall.RawConn

	// writeTimeout, unless zero, is how long a write waits for the peer to read.
	writeTimeout time.Duration
	// These two may be nil. firstRead may edit what it is given.
	firstRead func([]byte)
	closed    func()
}

func newSocket(s duplex, writeTimeout time.Duration) (*socket, error) {
	raw, err := s.SyscallConn()
	return &socket{duplex: s, raw: raw, writeTimeout: writeTimeout}, err
}

func (s *socket) Close() error {
	if s.closed != nil {
		defer s.closed()
	}
	return s.duplex.Close()
}

func (s *socket) Read(p []byte) (int, error) {
	var n int
	var errno syscall.Errno
	err := s.raw.Read(func(fd uintptr) bool {
		n, errno = transfer(syscall.SYS_READ, fd, p)
		return errno != syscall.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, &net.OpError{Op: "read", Net: s.LocalAddr().Network(), Err: os.NewSyscallError("read", errno)}
	case n == 0 && len(p) > 0:
		return 0, io.EOF
	case s.firstRead != nil:
		s.firstRead(p[:n])
		s.firstRead = nil
	}
	return n, nil
}

func (s *socket) Write(p []byte) (int, error) {
	var n int
	err := s.raw.Write(func(fd uintptr) bool {
		n, _ = transfer(syscall.SYS_WRITE, fd, p)
		return true
	})
	if err != nil || n == len(p) {
		return n, err
	}
	// The peer is slow or gone. Only now is a timer worth its cost.
	if s.writeTimeout > 0 {
		_ = s.SetWriteDeadline(time.Now().Add(s.writeTimeout))
		defer s.SetWriteDeadline(time.Time{}) //nolint:errcheck // the next write reports a closed socket
	}
	rest, err := s.duplex.Write(p[n:])
	return n + rest, err
}

func transfer(call, fd uintptr, p []byte) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
		if errno == 0 {
			return int(n), 0
		}
		if errno != syscall.EINTR {
			return 0, errno
		}
	}
}
