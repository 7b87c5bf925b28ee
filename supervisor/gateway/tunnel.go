package gateway

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"time"
)

// asksForUpgrade reports whether r begins a WebSocket or the like. An offer of HTTP/2 is an ordinary request.
func asksForUpgrade(r *http.Request) bool {
	protocol := r.Header.Get("Upgrade")
	return protocol != "" && !strings.EqualFold(protocol, "h2c") && r.Method == http.MethodGet
}

// relayTunnel joins the client to the server, which has switched protocols, until the server hangs up.
func (x *exchange) relayTunnel(r *reply) error {
	client, buffered, err := x.client.control.Hijack()
	if err != nil {
		return err
	}
	x.client.status = r.StatusCode
	_ = client.SetDeadline(time.Time{})

	var toServer sync.WaitGroup
	defer toServer.Wait()
	defer client.Close()
	toServer.Go(func() {
		_, _ = io.Copy(r.conn, buffered) // either end may leave in any way
		_ = r.conn.CloseWrite()
		_ = r.conn.SetReadDeadline(time.Now().Add(halfClosedGrace))
	})
	if r.Write(client) == nil {
		_, _ = io.Copy(client, r.conn.in)
	}
	_ = r.conn.Close()
	return nil
}
