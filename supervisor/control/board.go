package control

import (
	"cmp"
	"encoding/json"
	"net/http"
	"sync/atomic"
	"time"

	"llama-warden/supervisor/status"
)

// staleAfter is how long the supervisor's loop may rest before the warden counts as dead. It turns every second.
const staleAfter = 30 * time.Second

// Board holds the latest snapshot. Its readers never wait for the supervisor or the server.
type Board struct {
	// Models is set, before the first reader, if the server is a router.
	Models func() []status.Model

	latest atomic.Pointer[status.Snapshot]
}

// Post replaces the snapshot. The caller must not change it afterwards.
func (b *Board) Post(s status.Snapshot) { b.latest.Store(&s) }

// Latest returns the snapshot, which is empty before the first Post.
func (b *Board) Latest() status.Snapshot {
	s := *cmp.Or(b.latest.Load(), &status.Snapshot{})
	if b.Models != nil {
		return s.WithModels(b.Models())
	}
	return s
}

// ServePrivate answers with the whole snapshot as JSON.
func (b *Board) ServePrivate(w http.ResponseWriter, _ *http.Request) { writeJSON(w, b.Latest()) }

// ServePublic answers with the public part of the snapshot as JSON.
func (b *Board) ServePublic(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, b.Latest().Public())
}

// ServeLive answers 200 while the supervisor's loop turns, whatever the server is doing.
func (b *Board) ServeLive(w http.ResponseWriter, _ *http.Request) {
	s := b.Latest()
	writeVerdict(w, s, time.Since(s.At) < staleAfter)
}

// ServeReady answers 200 only while requests reach a server.
func (b *Board) ServeReady(w http.ResponseWriter, _ *http.Request) {
	s := b.Latest()
	writeVerdict(w, s, s.State == status.Serving)
}

func writeVerdict(w http.ResponseWriter, s status.Snapshot, good bool) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if !good {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = w.Write([]byte(s.State + "\n")) // a client that has left needs no answer
}

func writeJSON(w http.ResponseWriter, s status.Snapshot) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(s)
}
