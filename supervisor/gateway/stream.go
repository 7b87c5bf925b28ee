package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

var (
	ping           = []byte(":\n\n")
	serverError    = []byte(`"type":"server_error"`)
	promptProgress = []byte(`"prompt_progress":{`)
)

// relayEvents passes on a stream of inference.
func (x *exchange) relayEvents(r *reply) error {
	if !x.streaming {
		x.streaming = true
		x.client.writeHead(r, x.request.Close)
		x.client.chunked = x.request.ProtoAtLeast(1, 1) && r.ContentLength < 0
		if r.conn.in.Buffered() == 0 {
			x.client.flush()
		}
	}
	x.startRecord(r.server)
	return x.copyEvents(r, func(events []byte) ([]byte, error) {
		if !x.outputSent && hasOutput(events) {
			x.beginOutput()
		}
		if x.record.Transcript != nil {
			x.record.Record(events)
		}
		return events, nil
	})
}

func (x *exchange) beginOutput() {
	x.outputSent, x.record.since = true, time.Now()
	x.gate.noteOutput(&x.ticket)
}

// copyEvents sends the client what pass makes of the server's events. Only whole events go, so that a continuation or
// an error event can follow wherever the stream breaks.
func (x *exchange) copyEvents(r *reply, pass func(events []byte) ([]byte, error)) error {
	reader := eventReader{from: r.stream()}
	var (
		done    bool
		failure []byte    // the server's own error event
		silence time.Time // since when the client has been sent none of them
	)
	events, end := reader.next()
	for ; end == nil; events, end = reader.next() {
		x.observe(events)
		done = bytes.HasSuffix(events, []byte(doneEvent))
		if bytes.Contains(events, serverError) {
			failure = bytes.Clone(events[max(len(events)-errorSize, 0):])
		}
		passed, err := pass(events)
		switch {
		case len(passed) > 0:
			silence = time.Time{}
		case silence.IsZero():
			silence = time.Now()
		case x.pinged && time.Since(silence) > x.pingInterval:
			passed, silence = ping, time.Now()
		}
		if _, unsent := x.client.Write(passed); unsent != nil || err != nil {
			return cmp.Or(unsent, err)
		}
	}
	switch {
	case done:
	case !errors.Is(end, io.EOF):
		return end
	case len(reader.rest) > 0:
		_, _ = x.client.Write(reader.rest) // the server chose to end so
	}
	if failure != nil {
		x.completed(http.StatusInternalServerError, failure)
	} else {
		x.completed(http.StatusOK, nil)
	}
	return nil
}

// observe notes what events say of the server: that it pings, or that it makes progress. A ping follows a silence, so
// it comes first.
func (x *exchange) observe(events []byte) {
	for len(events) > 0 && events[0] == ping[0] {
		x.pinged = true
		_, events, _ = bytes.Cut(events, []byte(eventEnd))
	}
	if len(events) > 0 {
		x.tally.progress.Add(1)
	}
}

// hasOutput reports whether there is more than pings and reports on the prompt.
func hasOutput(events []byte) bool {
	for event := range bytes.SplitAfterSeq(events, []byte(eventEnd)) {
		if len(event) > 0 && event[0] != ping[0] && !bytes.Contains(event, promptProgress) {
			return true
		}
	}
	return false
}

// keepPinging stands in for a server that pinged, so that whatever relies on
// pings does not drop the stream while it waits for the next server.
func (x *exchange) keepPinging(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var pinger sync.WaitGroup
	pinger.Go(func() {
		for {
			select {
			case <-time.After(x.pingInterval):
				_, _ = x.client.Write(ping) // a failure ends ctx
			case <-ctx.Done():
				return
			}
		}
	})
	return func() { cancel(); pinger.Wait() }
}
