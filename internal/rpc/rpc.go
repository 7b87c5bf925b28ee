// Package rpc asks one of llama.cpp's RPC workers for its devices' memory.
//
// A worker serves one client at a time. It does not answer while a server is
// attached, and a connection left open would keep the server out.
package rpc

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"llama-warden/llama/bytesize"
)

// Worker is what a worker says of itself.
type Worker struct {
	Local   bool // it runs on this machine
	Devices []Memory
}

// Memory is one device's memory. Free is what is left beside the worker's own driver context.
type Memory struct{ Free, Total bytesize.Bytes }

const (
	commandDeviceMemory = 11
	commandHello        = 14
	commandDeviceCount  = 15

	versionSize      = 3  // major, minor, patch
	capabilitiesSize = 24 // from protocol 4, a hello offers transports; all zeros asks for plain TCP
	firstMultiDevice = 3  // the protocol from which a worker has several devices

	maxDevices = 256
	maxMemory  = 1 << 60
)

var errHelloRefused = errors.New("it is not a llama.cpp RPC worker, or speaks an unknown protocol")

// Query asks the worker at host:port, in any version of the protocol, and
// hangs up. It returns when ctx ends, so give ctx a deadline.
func Query(ctx context.Context, endpoint string) (Worker, error) {
	// A worker hangs up on a hello of the wrong size.
	worker, err := query(ctx, endpoint, capabilitiesSize, versionSize+1+capabilitiesSize)
	if errors.Is(err, errHelloRefused) && ctx.Err() == nil {
		worker, err = query(ctx, endpoint, 0, versionSize)
	}
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("no answer, so it is down or busy with another server: %w", ctx.Err())
	}
	if err != nil {
		return Worker{}, fmt.Errorf("RPC worker %s: %w", endpoint, err)
	}
	return worker, nil
}

func query(ctx context.Context, endpoint string, helloSize, replySize int) (Worker, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", endpoint)
	if err != nil {
		return Worker{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	version, err := call(conn, commandHello, make([]byte, helloSize), replySize)
	if err != nil {
		return Worker{}, errHelloRefused
	}
	devices, err := listDevices(conn, version[0])
	return Worker{Local: isLocal(conn), Devices: devices}, err
}

func listDevices(conn io.ReadWriter, protocol byte) ([]Memory, error) {
	if protocol < firstMultiDevice {
		memory, err := deviceMemory(conn, nil)
		return []Memory{memory}, err
	}
	reply, err := call(conn, commandDeviceCount, nil, 4)
	if err != nil {
		return nil, err
	}
	count := binary.NativeEndian.Uint32(reply)
	if count == 0 || count > maxDevices {
		return nil, fmt.Errorf("it claims %d devices", count)
	}
	devices := make([]Memory, count)
	for i := range count {
		if devices[i], err = deviceMemory(conn, binary.NativeEndian.AppendUint32(nil, i)); err != nil {
			return nil, err
		}
	}
	return devices, nil
}

func deviceMemory(conn io.ReadWriter, index []byte) (Memory, error) {
	reply, err := call(conn, commandDeviceMemory, index, 16)
	if err != nil {
		return Memory{}, err
	}
	free, total := binary.NativeEndian.Uint64(reply), binary.NativeEndian.Uint64(reply[8:])
	if free > maxMemory || total > maxMemory {
		return Memory{}, fmt.Errorf("it claims %d of %d bytes free", free, total)
	}
	return Memory{Free: bytesize.Bytes(free), Total: bytesize.Bytes(total)}, nil
}

// call sends a command and its payload, and reads a reply whose size is known beforehand.
func call(conn io.ReadWriter, command byte, payload []byte, replySize int) ([]byte, error) {
	request := binary.NativeEndian.AppendUint64([]byte{command}, uint64(len(payload)))
	if _, err := conn.Write(append(request, payload...)); err != nil {
		return nil, err
	}
	var size int64
	if err := binary.Read(conn, binary.NativeEndian, &size); err != nil {
		return nil, err
	}
	if size != int64(replySize) {
		return nil, fmt.Errorf("its reply to command %d has %d bytes, not %d", command, size, replySize)
	}
	reply := make([]byte, size)
	_, err := io.ReadFull(conn, reply)
	return reply, err
}

// isLocal relies on the kernel connecting to one of its own addresses from that same address.
func isLocal(conn net.Conn) bool {
	here, _ := conn.LocalAddr().(*net.TCPAddr)
	there, _ := conn.RemoteAddr().(*net.TCPAddr)
	return here != nil && there != nil && (there.IP.IsLoopback() || there.IP.Equal(here.IP))
}
