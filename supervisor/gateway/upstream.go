package gateway

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"llama-warden/internal/llamaapi"
)

// errGone means that a server will take no more requests.
var errGone = llamaapi.ErrGone

// upstream is the connections to one server process.
//
// It stands in for http.Transport for three reasons. The transport passes each
// request through two more goroutines, which is most of a proxy's latency. It
// reuses connections that llama-server is about to close. And it cannot promise
// that a request meant for one process never reaches the next.
//
// A caller holds at most one connection, and dials only in place of an idle
// one, so there are never more connections than the gate has had in flight.
type upstream struct {
	*llamaapi.Client
	blame Blame // for its exit; guarded by the gate's lock
	model Model // set before it is opened

	severed     context.Context // ends with sever
	markSevered context.CancelFunc

	mu       sync.Mutex
	open     map[*conn]struct{} // nil once severed
	idle     []*conn            // the most recently used is last
	sweeping bool
}

type conn struct {
	*socket
	in       *bufio.Reader
	out      *bufio.Writer
	lastUsed time.Time
	writing  sync.Mutex // held while a request is written
}

// endRequest passes on the end of the client's sending, which may be the end of the client.
func (c *conn) endRequest(why error) {
	if errors.Is(why, context.DeadlineExceeded) {
		_ = c.Close()
		return
	}
	_ = c.SetDeadline(time.Now().Add(halfClosedGrace))
	c.writing.Lock()
	defer c.writing.Unlock()
	_ = c.CloseWrite()
}

func newUpstream(server *llamaapi.Client) *upstream {
	u := noUpstream()
	u.Client, u.open = server, map[*conn]struct{}{}
	return u
}

// noUpstream stands for a server that has yet to be started.
func noUpstream() *upstream {
	u := &upstream{}
	u.severed, u.markSevered = context.WithCancel(context.Background())
	return u
}

// explain turns the failure of a call that sever cut short into errGone.
func (u *upstream) explain(err error) error {
	if err != nil && u.severed.Err() != nil {
		return errGone
	}
	return err
}

// A reply is a response whose body is still on its connection.
type reply struct {
	*http.Response
	server   *upstream
	conn     *conn
	unwatch  func() bool
	reusable bool
}

// send writes req and reads the head of the answer, on a new connection if
// fresh is set. When ctx ends, the server is told that no more will be sent, as
// the client has told us. It then answers or cancels, as it would for that
// client. The caller must finish the reply.
func (u *upstream) send(ctx context.Context, req *http.Request, fresh bool) (*reply, error) {
	c, err := u.connect(ctx, fresh)
	if err != nil {
		return nil, err
	}
	c.writing.Lock()
	r := &reply{server: u, conn: c, unwatch: context.AfterFunc(ctx, func() { c.endRequest(ctx.Err()) })}
	written := req.Write(c.out) == nil && c.out.Flush() == nil
	c.writing.Unlock()
	if !written {
		_ = c.CloseWrite() // it may have answered without reading it all
	}
	r.Response, err = http.ReadResponse(c.in, req) //nolint:bodyclose // finish disposes of the connection
	if err != nil {
		r.finish(false)
		return nil, err
	}
	// llama-server hangs up after a stream without saying so, and takes a body
	// that it did not read for the next request.
	bodyRead := req.ContentLength == 0 || req.Method == http.MethodPost && r.StatusCode == http.StatusOK
	r.reusable = written && bodyRead && !r.Close && r.ContentLength >= 0
	return r, nil
}

// stream is the body, for one that is read to the end of the connection.
func (r *reply) stream() io.Reader {
	if len(r.TransferEncoding) > 0 {
		return &chunkReader{from: r.conn.in}
	}
	return r.Body
}

// finish gives the connection back; whole says that the body was read to its
// end. Calls after the first do nothing.
func (r *reply) finish(whole bool) {
	if r.conn != nil {
		r.server.release(r.conn, r.unwatch() && whole && r.reusable && r.conn.in.Buffered() == 0)
		r.conn = nil
	}
}

func (u *upstream) connect(ctx context.Context, fresh bool) (*conn, error) {
	if c, err := u.takeIdle(fresh); c != nil || err != nil {
		return c, err
	}
	raw, err := u.Dial(ctx)
	if err != nil {
		return nil, err
	}
	s, err := newSocket(raw, 0)
	u.mu.Lock()
	defer u.mu.Unlock()
	if err != nil || u.open == nil {
		_ = raw.Close()
		return nil, cmp.Or(err, errGone)
	}
	c := &conn{socket: s, in: bufio.NewReader(s), out: bufio.NewWriterSize(s, blockSize)}
	u.open[c] = struct{}{}
	return c, nil
}

// takeIdle returns the connection that was used last, or closes it if the caller needs a fresh one.
func (u *upstream) takeIdle(fresh bool) (*conn, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	last := len(u.idle) - 1
	switch {
	case u.open == nil:
		return nil, errGone
	case last < 0:
		return nil, nil
	}
	c := u.idle[last]
	if u.idle = u.idle[:last]; fresh {
		u.drop(c)
		return nil, nil
	}
	return c, nil
}

func (u *upstream) release(c *conn, reusable bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !reusable || u.open == nil {
		u.drop(c)
		return
	}
	c.lastUsed = time.Now()
	u.idle = append(u.idle, c)
	u.scheduleSweep()
}

func (u *upstream) drop(c *conn) {
	delete(u.open, c)
	_ = c.Close()
}

func (u *upstream) scheduleSweep() {
	if !u.sweeping && len(u.idle) > 0 {
		u.sweeping = true
		time.AfterFunc(upstreamIdle, u.sweep)
	}
}

// sweep closes idle connections, each of which occupies a thread of the server.
func (u *upstream) sweep() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for len(u.idle) > 0 && time.Since(u.idle[0].lastUsed) >= upstreamIdle {
		u.drop(u.idle[0])
		u.idle = u.idle[1:]
	}
	u.sweeping = false
	u.scheduleSweep()
}

// sever ends every connection and refuses new ones. What the server has
// already written can still be read.
func (u *upstream) sever() {
	u.markSevered()
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, c := range u.idle {
		u.drop(c)
	}
	for c := range u.open {
		_ = c.CloseRead()
		_ = c.CloseWrite()
	}
	u.open, u.idle = nil, nil
}
