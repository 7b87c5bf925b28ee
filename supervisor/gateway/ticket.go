package gateway

import "sync/atomic"

// A ticket is one request's standing at the gate. While it is in the queue or
// in flight, only the gate changes it, under the gate's lock.
type ticket struct {
	kind     kind
	keyless  bool // has no valid key
	oversize bool // its body is not stored, so it cannot be held
	tokens   int  // a guess at its length: the prompt, and what has been generated

	order   uint64        // of first arrival, so that a replay keeps its place
	called  chan struct{} // closed when it leaves the queue...
	server  *upstream     // ...for this server,
	refusal *apiError     // ...or with this error

	lostTo             *upstream // a server that died under it and is not yet diagnosed
	deaths, suspicions int
	begun              bool // its client has output
	alone              bool // must share the server with no other risky request

	onClient atomic.Bool // it waits for its client, not for the server
}

// judge records the death of a server that had the request, and returns the
// reason to give the request up, if there is one. A suspect runs alone, so the
// last suspicion, which ends it, is its own.
func (t *ticket) judge(blame Blame) *apiError {
	t.lostTo = nil
	t.deaths++
	if blame == Suspect && t.kind.risky() {
		t.suspicions++
	}
	t.alone = t.kind.risky() && (t.suspicions > 0 && !t.begun || t.lastChance() || t.deaths >= aloneAfter)
	switch {
	case t.suspicions >= maxSuspicions:
		return errFatalRequest
	case t.deaths >= maxDeaths:
		return errTooManyDeaths
	}
	return nil
}

// lastChance reports whether one more suspicion ends the request. A stream runs alone only then, since others must
// wait for all the rest of it.
func (t *ticket) lastChance() bool { return t.suspicions == maxSuspicions-1 }

// call ends the ticket's wait.
func (t *ticket) call(server *upstream, refusal *apiError) {
	t.server, t.refusal = server, refusal
	close(t.called)
}
