package gateway

import (
	"bytes"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"llama-warden/supervisor/status"
)

// Activity is what the gateway knows of the server's work.
type Activity struct {
	// InFlight counts inference requests that wait for the server, leaving out
	// those that wait for a slow client. Held counts requests of every kind
	// that wait for a server or for a connection to it.
	InFlight, Held int
	// Engaged is true while a restart would cut anything but a subscription.
	Engaged bool
	// Progress rises with each piece of inference output and each completion.
	Progress uint64

	Answered  uint64 // inference requests that the server completed with 200
	Replayed  uint64 // requests sent again because their server died
	Rejected  uint64 // requests that got an error of the gateway's in place of an answer
	Fatal     uint64 // requests given up because they kept killing the server
	Abandoned uint64 // inference requests whose client left while the server had them

	// Continued and Cut count the streams that broke after their output began.
	Continued map[status.Method]uint64
	Cut       map[status.CutReason]uint64

	// LastActive is when an inference request last arrived or ended.
	LastActive time.Time
	// Unreachable is true from when the server is found beyond use until Down: it
	// refuses connections. Requests are held, so a server that lives on must be replaced.
	Unreachable bool
	// ServerErrors counts the inference requests that the server has failed with a 500
	// since its last good answer, and BackendErrors those for which it blamed its back end.
	ServerErrors, BackendErrors int
	// LongestWaiting is the longest held request in tokens, roughly: its prompt, and what it has generated.
	LongestWaiting int
}

// tally holds the counts that exchanges keep without the gate's lock.
type tally struct {
	progress, answered, replayed, rejected, fatal, abandoned atomic.Uint64
	serverErrors, backendErrors                              atomic.Int64
	continued                                                counts[status.Method]
	cut                                                      counts[status.CutReason]
}

// counts is a counter for each of a few labels.
type counts[Label ~string] struct {
	mu sync.Mutex
	of map[Label]uint64 // replaced, never changed
}

func (c *counts[Label]) add(label Label) {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := map[Label]uint64{}
	maps.Copy(next, c.of)
	next[label]++
	c.of = next
}

func (c *counts[Label]) load() map[Label]uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.of
}

// Activity reports the present state. It never waits for a client or a server.
func (b *Backend) Activity() Activity {
	a := b.gate.activity()
	a.Progress = b.tally.progress.Load()
	a.Answered = b.tally.answered.Load()
	a.Replayed = b.tally.replayed.Load()
	a.Rejected = b.tally.rejected.Load()
	a.Continued, a.Cut = b.tally.continued.load(), b.tally.cut.load()
	a.Fatal = b.tally.fatal.Load()
	a.Abandoned = b.tally.abandoned.Load()
	a.ServerErrors = int(b.tally.serverErrors.Load())
	a.BackendErrors = int(b.tally.backendErrors.Load())
	return a
}

// backendErrors are how llama-server words a failure of the decode itself, whatever the
// back end. None can come from generated text, in which quotes are escaped.
var backendErrors = [][]byte{[]byte(`"message":"Compute error.`), []byte(`"message":"decode() failed`)}

// completed records an inference answer that the server gave in full, by its status and the end of its body.
func (t *tally) completed(status int, tail []byte) {
	switch status {
	case http.StatusOK:
		t.clearErrors()
		t.answered.Add(1)
		t.progress.Add(1)
	case http.StatusInternalServerError:
		t.serverErrors.Add(1)
		if slices.ContainsFunc(backendErrors, func(words []byte) bool { return bytes.Contains(tail, words) }) {
			t.backendErrors.Add(1)
		}
	}
}

func (t *tally) clearErrors() {
	t.serverErrors.Store(0)
	t.backendErrors.Store(0)
}
