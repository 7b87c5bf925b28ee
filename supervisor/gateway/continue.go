package gateway

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"llama-warden/supervisor/gateway/resume"
	"llama-warden/supervisor/status"
)

// A Model says which weights a server has. An answer is never continued by other ones.
type Model struct {
	Source      string // as the user named it
	Fingerprint string // empty if its files were not read
}

func (m Model) same(other Model) bool {
	if m.Fingerprint == "" || other.Fingerprint == "" {
		return m.Source == other.Source
	}
	return m.Fingerprint == other.Fingerprint
}

// A cutError says why a stream cannot go on.
type cutError struct{ reason status.CutReason }

func (e cutError) Error() string { return errCut.Message }
func (e cutError) Unwrap() error { return errCut }

// errRefused means that a server answered a continued stream with an error, such as for want of context.
var errRefused = errors.New("the server refused to go on")

// A record is what an exchange keeps of a stream, in order to continue it.
type record struct {
	*resume.Transcript // nil if it cannot be continued
	model              Model
	since              time.Time // when the present server's output began
}

func (x *exchange) startRecord(server *upstream) {
	if x.policy.Load().ContinueStreams && x.body.rest == nil {
		x.record = record{Transcript: resume.New(x.endpoint), model: server.model}
	}
}

// whyCut returns the error for a stream that has broken, or nil if it can be continued.
func (x *exchange) whyCut() error {
	switch {
	case !x.streaming:
		return errCut
	case !x.policy.Load().ContinueStreams:
		return cutError{status.CutDisabled}
	case x.record.Transcript == nil:
		return cutError{status.CutUnsupported}
	case x.record.Overflowed():
		return cutError{status.CutTooLong}
	}
	if !x.record.since.IsZero() {
		x.record.Spent, x.record.since = x.record.Spent+time.Since(x.record.since), time.Time{}
	}
	return nil
}

// withBody calls use with the request's body in RAM, which one large body at a time may be.
func (x *exchange) withBody(ctx context.Context, use func(body []byte) error) error {
	if x.body.fileSize == 0 {
		return use(x.body.head)
	}
	if err := x.spools.loaded.Acquire(ctx, x.body.size()); err != nil {
		return err
	}
	defer x.spools.loaded.Release(x.body.size())
	body := make([]byte, x.body.size())
	if _, err := io.ReadFull(x.body.stored(), body); err != nil {
		return err
	}
	return use(body)
}

// finishIfComplete ends a stream that broke after the last event that a server must generate.
func (x *exchange) finishIfComplete(ctx context.Context) (complete bool) {
	var rest []byte
	_ = x.withBody(ctx, func(body []byte) error { // if it cannot be read, continuing says so
		rest, complete = x.record.Farewell(body)
		return nil
	})
	if complete {
		_, _ = x.client.Write(rest)
	}
	return complete
}

// continueStream tries each way to go on with the answer, until one reaches its end or the connection breaks.
func (x *exchange) continueStream(ctx context.Context, server *upstream) error {
	if !x.record.model.same(server.model) {
		return cutError{status.CutModelChanged}
	}
	questions, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(server.severed, cancel)()

	var ways []resume.Way
	if err := x.withBody(questions, func(body []byte) (err error) {
		ways, err = x.record.Ways(questions, server.Client, body)
		return err
	}); err != nil {
		return server.explain(err)
	}
	reason, useless := status.CutDiverged, map[resume.Way]bool{}
	for _, way := range ways {
		if useless[way] {
			continue
		}
		switch err := x.tryWay(ctx, questions, server, way); {
		case errors.Is(err, resume.ErrUnsupported):
			x.log.Debug("generating a stream again", "path", x.endpoint, "because", err)
			useless[way], reason = true, status.CutUnsupported
		case errors.Is(err, errRefused):
			useless[way], reason = true, status.CutRefused
		case errors.Is(err, resume.ErrTooLong):
			return cutError{status.CutTooLong}
		case !errors.Is(err, resume.ErrDiverged):
			return server.explain(err)
		}
	}
	return cutError{reason}
}

func (x *exchange) tryWay(ctx, questions context.Context, server *upstream, way resume.Way) error {
	var joined *resume.Continuation
	body, endpoint, length := x.body, x.endpoint, x.body.size()
	if err := x.withBody(questions, func(original []byte) (err error) {
		if way == resume.Regenerate {
			joined = x.record.Regenerated(original)
			return nil
		}
		var extended resume.Request
		if extended, joined, err = x.record.Extended(questions, server.Client, original); err != nil {
			return err
		}
		endpoint, length = extended.Endpoint, int64(len(extended.Body))
		body, err = x.spools.store(bytes.NewReader(extended.Body), length)
		return err
	}); err != nil {
		return err
	}
	if body != x.body {
		defer body.discard()
	}

	out := x.outgoing()
	target := *out.URL
	target.Path, target.RawPath = server.Service.APIPrefix+endpoint, ""
	out.URL, out.Body, out.ContentLength = &target, io.NopCloser(body.all()), length
	// With this, the server would offer its part for replay as if it were the whole answer.
	out.Header.Del("X-Conversation-Id")
	r, err := server.send(ctx, out, true)
	x.sent = x.sent || !errors.Is(err, errGone)
	if err != nil {
		return err
	}
	defer r.finish(false)
	if r.StatusCode != http.StatusOK {
		return errRefused
	}
	counted := false
	return x.copyEvents(r, func(events []byte) ([]byte, error) {
		passed, err := joined.Pass(events)
		if joined.Joined() && !counted {
			counted = true
			x.tally.continued.add(methodOf[way])
			x.beginOutput()
		}
		return passed, err
	})
}

var methodOf = map[resume.Way]status.Method{resume.Regenerate: status.Regenerated, resume.Extend: status.Extended}
