package gateway

import (
	"bufio"
	"bytes"
	"context"
	"net/http"
	"sync"
	"time"
)

var (
	eventEnd       = []byte("\n\n")
	ping           = []byte(":\n\n")
	doneEvent      = []byte("data: [DONE]\n\n")
	serverError    = []byte(`"type":"server_error"`)
	promptProgress = []byte(`"prompt_progress":{`)
)

// relayEvents passes on a stream of inference, whole events only, so that an
// error event can follow wherever it breaks.
func (x *exchange) relayEvents(r *reply) error {
	if !x.streaming {
		x.streaming = true
		x.client.writeHead(r, x.request.Close)
		if r.conn.in.Buffered() == 0 {
			x.client.flush()
		}
	}
	var splitter eventSplitter
	scanner := bufio.NewScanner(r.Body)
	scanner.Buffer(nil, maxEvent)
	scanner.Split(splitter.split)
	var (
		done    bool
		failure []byte // the server's own error event
	)
	for scanner.Scan() {
		events := scanner.Bytes()
		x.observe(events)
		done = bytes.HasSuffix(events, doneEvent)
		if bytes.Contains(events, serverError) {
			failure = bytes.Clone(events[max(len(events)-errorSize, 0):])
		}
		if _, err := x.client.Write(events); err != nil {
			return err
		}
	}
	switch {
	case done:
	case scanner.Err() != nil:
		return scanner.Err()
	case routerFailure(splitter.leftover) != nil:
		return errModelDied
	case len(splitter.leftover) > 0:
		_, _ = x.client.Write(splitter.leftover) // the server chose to end so
	}
	if failure != nil {
		x.completed(http.StatusInternalServerError, failure)
	} else {
		x.completed(http.StatusOK, nil)
	}
	return nil
}

// observe notes what events say of the request. A ping says nothing, a report
// on the prompt is progress, and anything else is output.
func (x *exchange) observe(events []byte) {
	for event := range bytes.SplitAfterSeq(events, eventEnd) {
		if len(event) == 0 {
			continue
		}
		if event[0] == ping[0] {
			x.pinged = true
			continue
		}
		x.tally.progress.Add(1)
		if !x.outputSent && !bytes.Contains(event, promptProgress) {
			x.outputSent = true
			x.gate.endIsolation(&x.ticket)
		}
	}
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

// eventSplitter makes a bufio.Scanner yield all the whole events that have
// arrived, so that a backlog costs one write.
type eventSplitter struct {
	searched int    // so that a long event is searched once
	leftover []byte // what followed the last whole event
}

func (s *eventSplitter) split(data []byte, atEOF bool) (advance int, events []byte, err error) {
	if at := bytes.LastIndex(data[s.searched:], eventEnd); at >= 0 {
		advance, s.searched = s.searched+at+len(eventEnd), 0
		return advance, data[:advance], nil
	}
	s.searched = max(0, len(data)-1)
	if atEOF {
		s.leftover = data
	}
	return 0, nil, nil
}
