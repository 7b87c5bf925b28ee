package gateway

import (
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// client is the public side of an exchange. It reads the request's body and
// writes the answer's, and gives up on a peer that stalls.
type client struct {
	w       http.ResponseWriter
	control *http.ResponseController
	peer    peer
	body    io.Reader
	waiting *atomic.Bool // set while the peer is what the exchange waits for

	received int // since the read deadline was set
	status   int // 0 until the head is written

	chunked bool // the answer is a stream, which net/http will frame in chunks
	flushed bool // so net/http holds back nothing that a chunk could overtake
	chunk   []byte
}

// A peer is a client's connection, which its requests find in their context.
type peer struct {
	conn net.Conn
	lose context.CancelFunc
}

type peerKey struct{}

func withPeer(ctx context.Context, conn net.Conn) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	return context.WithValue(ctx, peerKey{}, peer{conn, cancel})
}

func newClient(w http.ResponseWriter, r *http.Request, waiting *atomic.Bool) client {
	from, _ := r.Context().Value(peerKey{}).(peer)
	return client{w: w, control: http.NewResponseController(w), peer: from, body: r.Body, waiting: waiting}
}

func (c *client) Read(p []byte) (int, error) {
	c.waiting.Store(true)
	defer c.waiting.Store(false)
	if c.received >= sendWindow {
		c.received = 0
		_ = c.control.SetReadDeadline(time.Now().Add(sendTimeout))
	}
	n, err := c.body.Read(p)
	c.received += n
	return n, err
}

// Write sends p at once. The request's context ends if that fails.
func (c *client) Write(p []byte) (int, error) {
	c.waiting.Store(true)
	defer c.waiting.Store(false)
	if c.chunked && c.flushed && 0 < len(p) && len(p) <= smallBody {
		return c.writeChunk(p)
	}
	n, err := c.w.Write(p)
	if err != nil {
		return n, err
	}
	c.flushed = true
	return n, c.control.Flush()
}

func (c *client) writeChunk(p []byte) (int, error) {
	c.chunk = appendChunk(c.chunk[:0], p)
	if _, err := c.peer.conn.Write(c.chunk); err != nil {
		c.peer.lose()
		return 0, err
	}
	return len(p), nil
}

// flush sends a head whose body may be long in coming.
func (c *client) flush() { _, _ = c.Write(nil) }

// writeHead passes on the server's status and headers, and adds none.
func (c *client) writeHead(r *reply, closing bool) {
	h := c.w.Header()
	h["Date"], h["Content-Type"] = nil, nil
	maps.Copy(h, r.Header)
	if len(r.TransferEncoding) > 0 {
		h["Transfer-Encoding"] = r.TransferEncoding
	}
	if closing { // the server was not told, and offers what the client declined
		delete(h, "Keep-Alive")
	}
	if closing || r.Close {
		h.Set("Connection", "close")
	}
	c.status = r.StatusCode
	c.w.WriteHeader(r.StatusCode)
}

// hangUp ends the response so that it cannot be taken for a whole one.
// It does not return.
func hangUp() { panic(http.ErrAbortHandler) }
