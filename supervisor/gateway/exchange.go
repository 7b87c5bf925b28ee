package gateway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	"llama-warden/internal/llamaapi"
	"llama-warden/supervisor/status"
)

// An exchange is one request from its arrival to the end of its answer.
type exchange struct {
	*Gateway
	*Backend // the gateway's own, or a model's
	front    *front
	request  *http.Request
	endpoint string // the path without the prefix
	route    route
	ticket   ticket
	client   client
	body     *spool
	edit     func(answer []byte) []byte // of a whole answer with status 200; may be nil
	record   record

	promptTokens int // a guess, made when it first waits

	sent       bool // the present server may have received the request
	streaming  bool // the client has the head of an event stream
	pinged     bool // and has had keep-alive pings in it
	outputSent bool // the client has output that a replay would repeat
}

func (g *Gateway) newExchange(w http.ResponseWriter, r *http.Request) *exchange {
	f := g.front.Load()
	x := &exchange{Gateway: g, Backend: g.Backend, front: f, request: r, endpoint: strings.TrimPrefix(r.URL.Path, f.prefix)}
	x.route = f.classify(r.Method, r.URL.Path)
	if asksForUpgrade(r) && x.route.kind == page {
		x.route.kind = tunnel
	}
	x.ticket.kind, x.ticket.keyless = x.route.kind, !f.accepts(r.Header)
	x.client = newClient(w, r, &x.ticket.onClient)
	return x
}

// forward takes the request to one server after another until it has an answer.
func (x *exchange) forward() {
	ctx := x.request.Context()
	server, phase := x.gate.tryEnter(&x.ticket, serving)
	if phase == loading {
		x.serveLoading()
		return
	}
	var err error
	if server == nil {
		server, err = x.wait(ctx)
	}
	for err == nil {
		if err = x.deliver(ctx, server); !errors.Is(err, errGone) {
			break
		}
		server, err = x.outlive(ctx, server)
	}
	if refusal, ok := errors.AsType[*apiError](err); ok {
		x.giveUp(refusal, err)
	} else if err != nil {
		hangUp() // the client left
	}
}

// outlive waits for the successor of a server that is gone.
func (x *exchange) outlive(ctx context.Context, gone *upstream) (*upstream, error) {
	x.gate.lose(gone)
	if !x.sent {
		return x.wait(ctx)
	}
	x.ticket.lostTo, x.sent = gone, false
	next, err := x.wait(ctx)
	if err == nil && !x.outputSent {
		x.tally.replayed.Add(1)
	}
	return next, err
}

func (x *exchange) wait(ctx context.Context) (*upstream, error) {
	isForm := strings.HasPrefix(x.request.Header.Get("Content-Type"), "multipart/")
	if x.route.kind == inference && x.promptTokens == 0 && !isForm {
		x.promptTokens = guessTokens(x.body.stored())
	}
	if x.ticket.tokens = x.promptTokens; x.record.Transcript != nil {
		x.ticket.tokens += x.record.Tokens()
	}
	if x.pinged {
		defer x.keepPinging(ctx)()
	}
	return x.gate.enter(ctx, &x.ticket)
}

func (x *exchange) giveUp(e *apiError, why error) {
	cut, explained := errors.AsType[cutError](why)
	switch {
	case explained:
		x.tally.cut.add(cut.reason)
		x.log.Warn("a stream could not be continued", "path", x.request.URL.EscapedPath(), "reason", cut.reason)
	case !x.streaming || !x.outputSent:
		x.tally.rejected.Add(1)
	case e == errFatalRequest:
		x.tally.cut.add(status.CutKiller)
	default:
		x.tally.cut.add(status.CutNoServer)
		e = errCut
	}
	if e == errFatalRequest {
		x.tally.fatal.Add(1)
		x.log.Warn("gave up a request that kept killing the server", "client", x.request.RemoteAddr,
			"path", x.request.URL.EscapedPath(), "bytes", x.body.size())
	}
	x.fail(e)
}

// deliver gets the answer of the server that the request was admitted to, and
// leaves the gate. It fails with errGone if the request should wait for the
// next server, with an *apiError for the client, or with ctx's error.
//
// A broken connection does not tell a dead server from a stale keep-alive.
// The next try does: a dead one refuses it.
func (x *exchange) deliver(ctx context.Context, server *upstream) error {
	defer x.gate.leave(&x.ticket)
	defer x.noteIfAbandoned(ctx)
	replayable := x.route.kind.replayable() && x.body.rest == nil
	for try := 1; ; try++ {
		err := x.attempt(ctx, server, try > 1 || !replayable || ctx.Err() != nil)
		if err != nil && x.outputSent && ctx.Err() == nil {
			if cut := x.whyCut(); cut != nil || errors.Is(err, errCut) {
				return cmp.Or(cut, err)
			}
			if x.finishIfComplete(ctx) {
				return nil
			}
		}
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, errGone):
			return err
		case !replayable:
			return errNotRepeated
		case try == maxTries:
			x.log.Warn("the server gave no answer", "path", x.request.URL.EscapedPath(), "error", err)
			return errNoAnswer
		}
	}
}

func (x *exchange) noteIfAbandoned(ctx context.Context) {
	if ctx.Err() != nil && x.ticket.kind == inference {
		x.tally.abandoned.Add(1)
	}
}

// completed records the end of an answer. A server gives up on a client that has left with a 200, whether or not
// its decode loop runs, so that proves nothing.
func (x *exchange) completed(status int, tail []byte) {
	if x.ticket.kind == inference && x.request.Context().Err() == nil {
		x.tally.completed(status, tail)
	}
}

func (x *exchange) attempt(ctx context.Context, server *upstream, fresh bool) error {
	if x.outputSent {
		return x.continueStream(ctx, server)
	}
	if x.route.kind == effect && x.endpoint == llamaapi.AdaptersPath {
		ctx = context.WithoutCancel(ctx) // new scales count even if their client leaves
	}
	r, err := server.send(ctx, x.outgoing(), fresh)
	x.sent = x.sent || !errors.Is(err, errGone)
	if err != nil {
		return err
	}
	defer r.finish(false)
	return x.relay(ctx, r)
}

// outgoing is the client's request, less what concerned only its own connection.
func (x *exchange) outgoing() *http.Request {
	in := x.request
	header := in.Header.Clone()
	for _, name := range []string{"Connection", "Keep-Alive", "Expect", "Te", "Upgrade"} {
		delete(header, name)
	}
	if x.route.kind == tunnel {
		header["Connection"], header["Upgrade"] = in.Header["Connection"], in.Header["Upgrade"]
	}
	if x.ticket.keyless { // only the keys in force count, whatever else the server may have read
		header.Del("Authorization")
		header.Del("X-Api-Key")
	}
	if header["User-Agent"] == nil {
		header["User-Agent"] = nil // or net/http adds its own
	}
	out := &http.Request{Method: in.Method, URL: in.URL, Host: in.Host, Header: header, ContentLength: in.ContentLength}
	if x.models != nil && x.Backend == x.Gateway.Backend {
		out.URL = withoutAutoload(in.URL)
	}
	if x.body.rest == nil {
		out.ContentLength = x.body.size()
	}
	if out.ContentLength != 0 {
		out.Body = io.NopCloser(x.body.all())
	}
	return out
}
