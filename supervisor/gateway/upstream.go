package gateway

import (
	"bufio"
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"
)

// errGone means that a server will take no more requests.
var errGone = errors.New("the server is gone")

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
	path  string
	blame Blame // for its exit; guarded by the gate's lock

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
}

func newUpstream(path string) *upstream {
	return &upstream{path: path, open: map[*conn]struct{}{}}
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
// fresh is set. The connection is closed when ctx ends, which is what makes
// llama-server cancel its work. The caller must finish the reply.
func (u *upstream) send(ctx context.Context, req *http.Request, fresh bool) (*reply, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c, err := u.connect(fresh)
	if err != nil {
		return nil, err
	}
	r := &reply{server: u, conn: c, unwatch: context.AfterFunc(ctx, func() { _ = c.Close() })}
	written := req.Write(c.out) == nil && c.out.Flush() == nil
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

// finish gives the connection back; whole says that the body was read to its
// end. Calls after the first do nothing.
func (r *reply) finish(whole bool) {
	if r.conn != nil {
		r.server.release(r.conn, r.unwatch() && whole && r.reusable && r.conn.in.Buffered() == 0)
		r.conn = nil
	}
}

func (u *upstream) connect(fresh bool) (*conn, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.open == nil {
		return nil, errGone
	}
	if last := len(u.idle) - 1; last >= 0 {
		c := u.idle[last]
		u.idle = u.idle[:last]
		if !fresh {
			return c, nil
		}
		u.drop(c)
	}
	c, err := dial(u.path)
	if err == nil {
		u.open[c] = struct{}{}
	}
	return c, err
}

// dial never blocks, as is the way of unix sockets.
func dial(path string) (*conn, error) {
	c, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT) {
		return nil, errGone
	} else if err != nil {
		return nil, err
	}
	s, err := newSocket(c, 0)
	return &conn{socket: s, in: bufio.NewReader(s), out: bufio.NewWriterSize(s, blockSize)}, err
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

func (u *upstream) severed() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.open == nil
}
