package rpc

import (
	"bytes"
	"context"
	"encoding/hex"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
	"llama-warden/test/rpcworker"
)

func TestQuerySpeaksEveryProtocol(t *testing.T) {
	for protocol := byte(1); protocol <= rpcworker.Newest; protocol++ {
		endpoint := rpcworker.Start(t, protocol, rpcworker.Device{Free: 1, Total: 2}, rpcworker.Device{Free: 3, Total: 4})
		want := Worker{Local: true, Devices: []Memory{{1, 2}, {3, 4}}}
		if protocol < 3 {
			want.Devices = want.Devices[:1]
		}
		for range 2 { // the second is answered only if the first hung up
			got, err := Query(t.Context(), endpoint)
			require.NoError(t, err)
			assert.Equal(t, want, got, "protocol %d", protocol)
		}
	}
}

// What llama.cpp b10470 and its worker sent each other: hello, device count, device memory.
const (
	recordedRequests = "0e1800000000000000000000000000000000000000000000000000000000000000" +
		"0f0000000000000000" + "0b040000000000000000000000"
	recordedHello   = "1c0000000000000005000000000000000000000000000000000000000000000000000000"
	recordedReplies = "040000000000000001000000" + "10000000000000000000a095000000000000a0a500000000"
)

func unhex(t testing.TB, text string) []byte {
	data, err := hex.DecodeString(text)
	require.NoError(t, err)
	return data
}

func TestTheStandInMatchesTheRecording(t *testing.T) {
	conn, err := net.Dial("tcp", rpcworker.Start(t, 5, rpcworker.Device{Free: 2394 * bytesize.MiB, Total: 2650 * bytesize.MiB}))
	require.NoError(t, err)
	defer conn.Close()
	_, err = conn.Write(unhex(t, recordedRequests))
	require.NoError(t, err)
	want := unhex(t, recordedHello+recordedReplies)
	got := make([]byte, len(want))
	_, err = io.ReadFull(conn, got)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestABusyWorkerMeetsTheDeadline(t *testing.T) {
	endpoint := rpcworker.Start(t, rpcworker.Newest, rpcworker.Device{})
	attached, err := net.Dial("tcp", endpoint)
	require.NoError(t, err)
	defer attached.Close()

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = Query(ctx, endpoint)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, endpoint+": no answer, so it is down or busy")
}

func FuzzReplies(f *testing.F) {
	f.Add(unhex(f, recordedReplies), byte(5))
	f.Add(unhex(f, "0400000000000000ffffffff"), byte(3))
	f.Add([]byte("HTTP/1.1 400 Bad Request\r\n"), byte(2))
	f.Fuzz(func(t *testing.T, replies []byte, protocol byte) {
		devices, err := listDevices(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(replies), io.Discard}, protocol)
		if err != nil {
			return
		}
		require.NotEmpty(t, devices)
		for _, d := range devices {
			require.True(t, d.Free >= 0 && d.Total >= 0, "%+v", d)
		}
	})
}
