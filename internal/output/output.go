// Package output writes to a reader that may be slow or gone, without ever making the writer wait.
//
// llama-server stops decoding when nobody drains its log, so a stuck journal or pager must cost lines, not requests.
package output

import (
	"context"
	"fmt"
	"io"
	"sync"

	"llama-warden/llama/bytesize"
)

const (
	// backlog is how much of the server's output may wait for the reader.
	backlog = 4 * bytesize.MiB
	// reserve is further room for the warden's own lines, which are few and explain the rest.
	reserve = 256 * bytesize.KiB
)

// Stream queues writes for one reader, in order. It is safe for concurrent use.
type Stream struct {
	to io.Writer

	mu      sync.Mutex
	queued  []byte
	gap     bytesize.Bytes // dropped since the reader last caught up
	dropped bytesize.Bytes
	idle    chan struct{} // nil unless a goroutine is writing; closed when it ends
}

// New returns a stream that passes what it is given on to the writer.
func New(to io.Writer) *Stream { return &Stream{to: to} }

// Write queues p, or drops it whole when the reader is too far behind. It never blocks and never fails.
func (s *Stream) Write(p []byte) (int, error) { return s.queue(p, backlog) }

// Urgent returns a writer to the same stream whose lines are the last to be dropped.
func (s *Stream) Urgent() io.Writer { return urgent{s} }

type urgent struct{ *Stream }

func (u urgent) Write(p []byte) (int, error) { return u.queue(p, backlog+reserve) }

// Dropped is the amount of output that the reader was too slow for.
func (s *Stream) Dropped() bytesize.Bytes {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dropped
}

// Flush waits until the reader has taken everything queued, or ctx ends.
func (s *Stream) Flush(ctx context.Context) {
	s.mu.Lock()
	idle := s.idle
	s.mu.Unlock()
	if idle == nil {
		return
	}
	select {
	case <-idle:
	case <-ctx.Done():
	}
}

func (s *Stream) queue(p []byte, limit bytesize.Bytes) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if size := bytesize.Bytes(len(p)); bytesize.Bytes(len(s.queued))+size > limit {
		s.gap += size
		s.dropped += size
		return len(p), nil
	}
	s.queued = append(s.queued, p...)
	if s.idle == nil {
		s.idle = make(chan struct{})
		go s.deliver()
	}
	return len(p), nil
}

func (s *Stream) deliver() {
	for batch := s.take(); batch != nil; batch = s.take() {
		_, _ = s.to.Write(batch) // a reader that has left is no reason to stop serving
	}
}

// take empties the queue. It returns nil, and marks the stream idle, when there is nothing left.
func (s *Stream) take() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	batch := s.queued
	if s.gap > 0 {
		batch = fmt.Appendf(batch, "llama-warden: dropped %d bytes of output because its reader is slow\n", s.gap)
	}
	s.queued, s.gap = nil, 0
	if batch == nil {
		close(s.idle)
		s.idle = nil
	}
	return batch
}
