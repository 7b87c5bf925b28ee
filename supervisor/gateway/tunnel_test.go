package gateway

import (
	"bufio"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama"
)

// No packaged build has a WebSocket, so the test plays that too.
func TestAnUpgradeJoinsClientAndServer(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{})
	client := s.dial("GET /v1/realtime HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\nearly")
	c := s.next()
	assert.Equal(t, "keep-alive, Upgrade websocket", c.Header.Get("Connection")+" "+c.Header.Get("Upgrade"))
	server, fromClient, err := http.NewResponseController(c.w).Hijack()
	require.NoError(t, err)
	defer server.Close()
	_, err = io.WriteString(server, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello ")
	require.NoError(t, err)
	_, err = io.CopyN(server, fromClient, int64(len("early")))
	require.NoError(t, err)

	fromServer := bufio.NewReader(client)
	head, err := http.ReadResponse(fromServer, nil)
	require.NoError(t, err)
	defer head.Body.Close()
	assert.Equal(t, http.StatusSwitchingProtocols, head.StatusCode)
	assert.Equal(t, "websocket", head.Header.Get("Upgrade"))
	assert.True(t, s.Activity().Engaged, "a restart for convenience would cut it")

	require.NoError(t, server.Close())
	frames, err := io.ReadAll(fromServer)
	require.NoError(t, err)
	assert.Equal(t, "hello early", string(frames))
	receive(t, s.Drained())
}
