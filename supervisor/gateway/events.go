package gateway

import (
	"bytes"
	"errors"
	"io"
	"slices"
)

const (
	eventEnd  = "\n\n"
	doneEvent = "data: [DONE]" + eventEnd
)

var errEventTooLong = errors.New("an event is too long")

// An eventReader yields all the whole events that have arrived, so that a backlog costs one write.
type eventReader struct {
	from   io.Reader
	buffer []byte
	rest   []byte // of the buffer, after the last whole event
	err    error
}

// next returns events, which are valid until the next call, or else why there are no more.
func (r *eventReader) next() ([]byte, error) {
	const leastRead = 4 << 10
	for r.buffer = append(r.buffer[:0], r.rest...); r.err == nil; {
		had := len(r.buffer)
		if had > maxEvent {
			return nil, errEventTooLong
		}
		r.buffer = slices.Grow(r.buffer, leastRead)
		var n int
		n, r.err = r.from.Read(r.buffer[had:cap(r.buffer)])
		r.buffer = r.buffer[:had+n]
		if end := endOfEvents(r.buffer, max(had-1, 0)); end > 0 {
			r.rest = r.buffer[end:]
			return r.buffer[:end], nil
		}
	}
	r.rest = r.buffer
	return nil, r.err
}

// endOfEvents is 0 if no event ends in data[from:].
func endOfEvents(data []byte, from int) int {
	if bytes.HasSuffix(data, []byte(eventEnd)) {
		return len(data)
	}
	if at := bytes.LastIndex(data[from:], []byte(eventEnd)); at >= 0 {
		return from + at + len(eventEnd)
	}
	return 0
}
