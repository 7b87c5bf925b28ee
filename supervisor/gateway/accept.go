package gateway

import (
	"bytes"
	"context"
	"crypto/tls"
	"net"
	"sync"
)

// frontListener accepts as many clients as there are descriptors for, with TLS whenever the present
// configuration asks for it. The rest wait in the kernel's queue, as they would for the bare server.
type frontListener struct {
	net.Listener
	gateway *Gateway
	open    context.Context
	close   context.CancelFunc
}

func (g *Gateway) newListener(l net.Listener) frontListener {
	open, cancel := context.WithCancel(context.Background())
	return frontListener{l, g, open, cancel}
}

func (l frontListener) Close() error {
	l.close()
	return l.Listener.Close()
}

func (l frontListener) Accept() (net.Conn, error) {
	g := l.gateway
	if !g.clients.TryAcquire(1) {
		g.warnOfDescriptors()
		g.server.SetKeepAlivesEnabled(false) // which closes the idle connections
		err := g.clients.Acquire(l.open, 1)
		if g.server.SetKeepAlivesEnabled(true); err != nil {
			return nil, net.ErrClosed
		}
	}
	release := sync.OnceFunc(func() { g.clients.Release(1) })
	c, err := l.Listener.Accept()
	if err != nil {
		release()
		return nil, err
	}
	s, err := newSocket(c.(duplex), readerTimeout)
	if err != nil {
		release()
		return nil, err
	}
	s.closed = release
	// Older servers bind with only this option, so they could not follow the warden while its connections linger.
	_ = setReusePort(s.raw, 1)
	if config := g.front.Load().tls; config != nil {
		return tls.Server(s, config), nil
	}
	s.firstRead = admitHostless
	return s, nil
}

// admitHostless relabels a request that has no Host header as HTTP/1.0, which needs none. Health checks that are
// written by hand leave it out, and llama-server does not mind.
func admitHostless(start []byte) {
	head, _, whole := bytes.Cut(start, []byte("\r\n\r\n"))
	line, _, _ := bytes.Cut(head, []byte("\r\n"))
	if lower := bytes.ToLower(head); whole && bytes.HasSuffix(line, []byte(" HTTP/1.1")) &&
		!bytes.Contains(lower, []byte("\nhost:")) && !bytes.Contains(lower, []byte("\ntransfer-encoding:")) {
		line[len(line)-1] = '0'
	}
}
