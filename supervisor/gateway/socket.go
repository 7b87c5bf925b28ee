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
//
// It takes one reader and one writer at a time.
type socket struct {
	duplex
	raw     syscall.RawConn
	in, out transfer

	// writeTimeout, unless zero, is how long a write waits for the peer to read.
	writeTimeout time.Duration
	// These two may be nil. firstRead may edit what it is given.
	firstRead func([]byte)
	closed    func()
}

func newSocket(d duplex, writeTimeout time.Duration) (*socket, error) {
	raw, err := d.SyscallConn()
	s := &socket{duplex: d, raw: raw, writeTimeout: writeTimeout}
	s.in.prepare(syscall.SYS_READ)
	s.out.prepare(syscall.SYS_WRITE)
	return s, err
}

func (s *socket) Close() error {
	if s.closed != nil {
		defer s.closed()
	}
	return s.duplex.Close()
}

func (s *socket) Read(p []byte) (int, error) {
	s.in.data = p
	err := s.raw.Read(s.in.try)
	n, errno := s.in.result()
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
	s.out.data = p
	err := s.raw.Write(s.out.try)
	n, _ := s.out.result()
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

// A transfer is a read or a write that is set up once, so that a token allocates nothing.
type transfer struct {
	data  []byte
	try   func(fd uintptr) (done bool)
	n     int
	errno syscall.Errno
}

// prepare makes a read wait until there is data. A write never waits.
func (t *transfer) prepare(call uintptr) {
	t.try = func(fd uintptr) bool {
		for t.errno = syscall.EINTR; t.errno == syscall.EINTR; {
			n, _, errno := syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(t.data))), uintptr(len(t.data)))
			t.n, t.errno = max(int(n), 0), errno
		}
		return t.errno != syscall.EAGAIN || call == syscall.SYS_WRITE
	}
}

func (t *transfer) result() (n int, errno syscall.Errno) {
	n, t.n, t.data = t.n, 0, nil
	return n, t.errno
}
