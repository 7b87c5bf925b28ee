// Package rpcworker stands in for llama.cpp's rpc-server, which the packaged
// builds lack. It answers the questions that come before a model is loaded.
package rpcworker

import (
	"encoding/binary"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
)

// Newest is the protocol of llama.cpp b10470.
const Newest = 5

// Device is what a worker says of one device.
type Device struct{ Free, Total bytesize.Bytes }

// Start runs a worker on loopback until the test ends, and returns its
// host:port. Like the real one, it serves one client at a time.
func Start(t testing.TB, protocol byte, devices ...Device) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serve(conn, protocol, devices)
		}
	}()
	return listener.Addr().String()
}

// serve hangs up on anything that it does not expect, as the real worker does.
func serve(conn net.Conn, protocol byte, devices []Device) {
	defer conn.Close()
	for greeted := false; ; greeted = true {
		var header struct {
			Command byte
			Size    uint64
		}
		if binary.Read(conn, binary.NativeEndian, &header) != nil || header.Size > 64 {
			return
		}
		payload := make([]byte, header.Size)
		if _, err := io.ReadFull(conn, payload); err != nil {
			return
		}
		var reply []byte
		if greeted {
			reply = answer(header.Command, payload, protocol, devices)
		} else if header.Command == 14 {
			reply = hello(payload, protocol)
		}
		if reply == nil {
			return
		}
		if _, err := conn.Write(append(binary.NativeEndian.AppendUint64(nil, uint64(len(reply))), reply...)); err != nil {
			return
		}
	}
}

func hello(payload []byte, protocol byte) []byte {
	switch {
	case protocol < 4 && len(payload) == 0:
		return []byte{protocol, 0, 0}
	case protocol >= 4 && len(payload) == 24:
		return append([]byte{protocol, 0, 0, 0}, make([]byte, 24)...)
	}
	return nil
}

func answer(command byte, payload []byte, protocol byte, devices []Device) []byte {
	const deviceMemory, deviceCount = 11, 15
	var reply []byte
	switch {
	case command == deviceCount && protocol >= 3:
		reply, _ = binary.Append(nil, binary.NativeEndian, int32(len(devices)))
	case command == deviceMemory && protocol < 3 && len(payload) == 0:
		reply, _ = binary.Append(nil, binary.NativeEndian, devices[0])
	case command == deviceMemory && protocol >= 3 && len(payload) == 4:
		if i := int(binary.NativeEndian.Uint32(payload)); i < len(devices) {
			reply, _ = binary.Append(nil, binary.NativeEndian, devices[i])
		}
	}
	return reply
}
