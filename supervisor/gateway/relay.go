package gateway

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// errorSize is enough for any error that the gateway looks into.
const errorSize = 1024

// relay passes r on to the client. After an error, the client has seen nothing
// that a replay would repeat unless x.outputSent is set.
func (x *exchange) relay(ctx context.Context, r *reply) error {
	isStream := r.StatusCode == http.StatusOK && strings.HasPrefix(r.Header.Get("Content-Type"), "text/event-stream")
	switch {
	case r.StatusCode == http.StatusSwitchingProtocols:
		return x.relayTunnel(r)
	case isStream && x.route.kind == inference:
		return x.relayEvents(r)
	case r.ContentLength < 0 && (isStream || x.endpoint == "/cors-proxy"):
		x.client.writeHead(r, x.request.Close)
		x.client.flush()
		return x.copyOut(r.Body)
	}
	return x.relayWhole(ctx, r)
}

// relayWhole keeps an answer back until all of it has arrived.
func (x *exchange) relayWhole(ctx context.Context, r *reply) error {
	length := r.ContentLength
	if r.Body == http.NoBody {
		length = 0
	}
	answer, err := x.spools.store(r.Body, length)
	if err != nil {
		return err
	}
	defer answer.discard()
	if answer.rest == nil {
		r.finish(true)
	}

	tail := answer.tail(errorSize)
	x.completed(r.StatusCode, tail)
	if x.route.kind == effect && r.StatusCode == http.StatusOK {
		if err := x.carried.note(ctx, r.server.Client, x.endpoint, x.request.URL.Query()); err != nil {
			return errNotRepeated
		}
	}
	if x.streaming { // a replay was refused, by a server with less context, say
		x.fail(decodeError(r.StatusCode, tail))
		return nil
	}
	body := answer.all()
	if x.edit != nil && r.StatusCode == http.StatusOK && length > 0 {
		whole, err := io.ReadAll(body)
		if err != nil {
			return err
		}
		whole = x.edit(whole)
		r.Header.Set("Content-Length", strconv.Itoa(len(whole)))
		body = bytes.NewReader(whole)
	}
	x.client.writeHead(r, x.request.Close)
	return x.copyOut(body)
}

// copyOut copies body to the client as it comes.
func (x *exchange) copyOut(body io.Reader) error {
	x.outputSent = true
	buf := blocks.Get().(*block)
	defer blocks.Put(buf)
	_, err := io.CopyBuffer(&x.client, body, buf[:])
	return err
}
