package gateway

import (
	"io"
	"maps"
	"net/http"
	"sync/atomic"
	"time"
)

// client is the public side of an exchange. It reads the request's body and
// writes the answer's, and gives up on a peer that stalls.
type client struct {
	w       http.ResponseWriter
	control *http.ResponseController
	body    io.Reader
	waiting *atomic.Bool // set while the peer is what the exchange waits for

	received int // since the read deadline was set
	status   int // 0 until the head is written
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

// Write sends p at once. net/http cancels the request's context if that fails.
func (c *client) Write(p []byte) (int, error) {
	c.waiting.Store(true)
	defer c.waiting.Store(false)
	n, err := c.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, c.control.Flush()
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
