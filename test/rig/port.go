package rig

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
)

// Below the kernel's ephemeral range, so that no outgoing connection takes one.
const firstPort, portCount = 20000, 12000

// Port returns a free loopback port, which no other test on this machine gets
// until this one ends. Older llama-servers would share a port without complaint.
func Port(t testing.TB) string {
	t.Helper()
	for range 100 {
		port := strconv.Itoa(firstPort + rand.IntN(portCount))
		// An abstract socket is a machine-wide lock that leaves no file behind.
		claim, err := net.Listen("unix", "@llama-warden-test-port-"+port)
		if err != nil {
			continue
		}
		t.Cleanup(func() { claim.Close() })
		if probe, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			probe.Close()
			return port
		}
	}
	t.Fatal("no free port")
	return ""
}
