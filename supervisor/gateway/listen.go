package gateway

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"llama-warden/llama"
)

// Listen binds the addresses that llama-server would have bound. When another
// program has one, the error is syscall.EADDRINUSE.
func Listen(s llama.Service) (listeners []net.Listener, err error) {
	for _, host := range s.Hosts {
		l, err := listen(host, s)
		if err != nil {
			for _, l := range listeners {
				_ = l.Close()
			}
			return nil, err
		}
		listeners = append(listeners, l)
	}
	return listeners, nil
}

func listen(host string, s llama.Service) (net.Listener, error) {
	if strings.HasSuffix(host, ".sock") {
		return listenUnix(host)
	}
	network := "tcp"
	if ip, err := netip.ParseAddr(host); err == nil && ip.Is4() {
		network = "tcp4" // or Go would open 0.0.0.0 to IPv6 as well
	}
	address := net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(s.Port))
	if s.ReusePort {
		return listenShared(network, address)
	}
	l, err := net.Listen(network, address)
	if !errors.Is(err, syscall.EADDRINUSE) || listenedOn(s.Port) {
		return l, err
	}
	// An older server's closed connections linger for a minute, and yield only to the option that it bound with.
	shared, err := listenShared(network, address)
	if err != nil {
		return nil, err
	}
	raw, err := shared.(*net.TCPListener).SyscallConn()
	if err == nil {
		err = setReusePort(raw, 0) // or a second server could take half of the clients
	}
	return shared, err
}

func listenShared(network, address string) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error { return setReusePort(raw, 1) }}
	return config.Listen(context.Background(), network, address)
}

func setReusePort(raw syscall.RawConn, on int) (err error) {
	closed := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, on) })
	return errors.Join(closed, err)
}

// listenedOn reports whether any program listens on a TCP port, or may do so.
func listenedOn(port int) bool {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return true
	}
	v4, err := proc.NetTCP() //nolint:staticcheck // read once, so netlink would gain nothing
	v6, _ := proc.NetTCP6()  //nolint:staticcheck // and the kernel may have no IPv6
	for _, socket := range slices.Concat(v4, v6) {
		if socket.LocalPort == uint64(port) && socket.St == unix.BPF_TCP_LISTEN {
			return true
		}
	}
	return err != nil
}

func listenUnix(path string) (net.Listener, error) {
	l, err := net.Listen("unix", path)
	if !errors.Is(err, syscall.EADDRINUSE) || !abandoned(path) {
		return l, err
	}
	if err := os.Remove(path); err != nil {
		return nil, err
	}
	return net.Listen("unix", path)
}

// abandoned reports whether path is a socket on which nobody listens.
func abandoned(path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	c, err := net.Dial("unix", path)
	if err == nil {
		_ = c.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
