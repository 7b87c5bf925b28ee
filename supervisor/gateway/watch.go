package gateway

import (
	"context"
	"errors"
	"time"
)

// watch looks out for a server that stopped listening under its requests.
// One that got SIGTERM from outside neither answers them nor exits until they
// hang up, and with no new request nobody would find out.
func (g *Gateway) watch(ctx context.Context) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if g.gate.activity().InFlight > 0 {
				g.knock()
			}
		case <-ctx.Done():
			return
		}
	}
}

// knock connects to the server, if a connection is free, and asks nothing.
func (g *Gateway) knock() {
	t := &ticket{kind: lookup}
	server, _ := g.gate.tryEnter(t, serving)
	if server == nil {
		return
	}
	defer g.gate.leave(t)
	if c, err := server.connect(true); err == nil {
		server.release(c, false)
	} else if errors.Is(err, errGone) {
		g.gate.lose(server)
	}
}
