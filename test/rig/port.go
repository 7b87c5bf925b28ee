package rig

import (
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
	"testing"
)

// Below the kernel's ephemeral range, so that no outgoing connection takes one.
const firstPort, portCount = 20000, 12000

// Port returns a free loopback port, which no other test on this machine gets
// until this one ends. Older llama-servers would share a port without complaint.
func Port(t testing.TB) string {
	t.Helper()
	for range 100 {
		number := firstPort + rand.IntN(portCount)
		port := strconv.Itoa(number)
		// An abstract socket is a machine-wide lock that leaves no file behind.
		claim, err := net.Listen("unix", "@llama-warden-test-port-"+port)
		if err != nil {
			continue
		}
		t.Cleanup(func() { claim.Close() })
		if bindable(number) {
			return port
		}
	}
	t.Fatal("no free port")
	return ""
}

// bindable is stricter than net.Listen, whose SO_REUSEADDR passes over the
// closing connections that keep llama-server from a port.
func bindable(port int) bool {
	// A fork would carry the socket, still bound, until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(socket)
	return syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}
