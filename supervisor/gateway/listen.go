package gateway

import (
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"llama-warden/llama"
)

// Listen binds the address that llama-server would have bound. When another
// program has it, the error is syscall.EADDRINUSE.
func Listen(s llama.Service) (net.Listener, error) {
	if strings.HasSuffix(s.Host, ".sock") {
		return listenUnix(s.Host)
	}
	network := "tcp"
	if ip, err := netip.ParseAddr(s.Host); err == nil && ip.Is4() {
		network = "tcp4" // or Go would open 0.0.0.0 to IPv6 as well
	}
	return net.Listen(network, net.JoinHostPort(strings.Trim(s.Host, "[]"), strconv.Itoa(s.Port)))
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

// frontListener prepares accepted connections, with TLS whenever the present
// configuration asks for it.
type frontListener struct {
	net.Listener
	front *atomic.Pointer[front]
}

func (l frontListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if s, ok := c.(duplex); ok {
		c, err = newSocket(s, readerTimeout)
	}
	if config := l.front.Load().tls; err == nil && config != nil {
		return tls.Server(c, config), nil
	}
	return c, err
}
