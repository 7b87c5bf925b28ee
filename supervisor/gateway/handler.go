package gateway

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"
)

func (g *Gateway) handle(w http.ResponseWriter, r *http.Request) {
	x := g.newExchange(w, r)
	if g.log.IsDebug() {
		defer x.logAccess(time.Now())
	}
	if x.front.rebound(r) {
		x.client.status = errRebound.Code
		errRebound.write(w)
		return
	}
	if own := g.own[x.endpoint]; own != nil {
		x.serveOwn(own)
		return
	}
	if x.ticket.keyless && (r.ContentLength > smallBody || r.ContentLength < 0) {
		x.route.public = false // without a key, nothing gets room in the spools
		x.answerForServer(g.gate.presentPhase())
		return
	}
	var err error
	if x.body, err = g.spools.store(&x.client, r.ContentLength); err != nil {
		x.fail(errBadBody)
		return
	}
	defer x.body.discard()
	x.ticket.oversize = x.body.rest != nil

	switch {
	case x.route.kind == health || x.unauthorized():
		x.ticket.kind = lookup // whatever it asks for, the server does no work
		x.serveAtOnce()
	case x.models != nil:
		x.serveRouter()
	default:
		x.forward()
	}
}

// unauthorized reports whether the server is sure to answer 401.
func (x *exchange) unauthorized() bool { return x.ticket.keyless && !x.route.public }

func (x *exchange) serveOwn(own http.Handler) {
	if refusal := x.front.guard(x.request); refusal != nil {
		x.client.status = refusal.Code
		refusal.write(x.client.w)
		return
	}
	x.client.status = http.StatusOK
	own.ServeHTTP(x.client.w, x.request)
}

// serveAtOnce answers a request that is never held. The server speaks for
// itself if it can do so now, and otherwise the gateway speaks for it.
func (x *exchange) serveAtOnce() {
	server, phase := x.gate.tryEnter(&x.ticket, serving)
	if server != nil {
		err := x.deliverQuickly(server)
		if err == nil {
			return
		}
		if errors.Is(err, errGone) {
			x.gate.lose(server)
		}
		phase = holding
	}
	x.answerForServer(phase)
}

// answerForServer says what the server would say to a health check or a bad key.
func (x *exchange) answerForServer(phase phase) {
	switch {
	case phase == loading:
		x.fail(errLoading)
	case x.unauthorized():
		x.fail(errBadKey)
	case phase == closed:
		x.fail(errStopping)
	case phase == holding:
		x.fail(errLoading)
	default: // every connection is at work
		x.answer(`{"status":"ok"}`)
	}
}

// serveLoading answers before the first server is ready. That server has a
// page of its own for browsers, and knows its CORS rules.
func (x *exchange) serveLoading() {
	if x.route.kind == page {
		if server, _ := x.gate.tryEnter(&x.ticket, loading); server != nil && x.deliverQuickly(server) == nil {
			return
		}
	}
	if x.request.Method != http.MethodOptions {
		x.fail(errLoading)
		return
	}
	h := x.client.w.Header()
	h.Set("Access-Control-Allow-Credentials", "true")
	h.Set("Access-Control-Allow-Methods", "GET, POST")
	h.Set("Access-Control-Allow-Headers", "*")
	h.Set("Access-Control-Max-Age", "0") // the server's rules may be stricter
	x.answer("")
}

// deliverQuickly delivers an admitted request that cannot wait long for its answer.
func (x *exchange) deliverQuickly(server *upstream) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(x.request.Context()), quickTimeout)
	defer cancel()
	return x.deliver(ctx, server)
}

func (x *exchange) answer(body string) {
	x.front.addServerHeaders(x.client.w, x.request)
	x.client.status = http.StatusOK
	writeJSON(x.client.w, http.StatusOK, []byte(body))
}

// fail ends the response with e, in whatever form is still possible.
func (x *exchange) fail(e *apiError) {
	switch {
	case x.client.status == 0:
		x.front.addServerHeaders(x.client.w, x.request)
		x.client.status = e.Code
		e.write(x.client.w)
	case x.streaming:
		_, _ = x.client.Write(e.event(x.route.namedEvents))
	default:
		hangUp()
	}
}

// logAccess stands in for the server's request log, which no longer sees addresses.
func (x *exchange) logAccess(began time.Time) {
	r := x.request
	x.log.Debug("request", "client", strings.TrimPrefix(r.RemoteAddr, "@"), "method", r.Method,
		"path", r.URL.EscapedPath(), "status", x.client.status, "took", time.Since(began).Round(time.Microsecond).String())
}
