package gateway

import (
	"sync/atomic"
	"time"
)

// Activity is what the gateway knows of the server's work.
type Activity struct {
	// InFlight counts inference requests that wait for the server, leaving out
	// those that wait for a slow client. Held counts requests of every kind
	// that wait for a server or for a connection to it.
	InFlight, Held int
	// Progress rises with each piece of inference output and each completion.
	Progress uint64

	Answered uint64 // inference requests that the server completed with 200
	Replayed uint64 // requests sent again because their server died
	Rejected uint64 // requests that got an error of the gateway's in place of an answer
	Cut      uint64 // streams that broke after their output began
	Fatal    uint64 // requests given up because they kept killing the server

	// LastActive is when an inference request last arrived or ended.
	LastActive time.Time
	// Unreachable is when the server was found beyond use, until Down: it refuses
	// connections, or is a router stuck on a dead model. Requests are held, so a
	// server that lives on must be replaced.
	Unreachable time.Time
	// ComputeErrors counts "Compute error." answers since the last good one.
	ComputeErrors int
	// LongestWaiting is the longest held prompt in tokens, roughly.
	LongestWaiting int
}

// tally holds the counts that exchanges keep without the gate's lock.
type tally struct {
	progress, answered, replayed, rejected, cut, fatal atomic.Uint64
	computeErrors                                      atomic.Int64
}

// Activity reports the present state. It never waits for a client or a server.
func (g *Gateway) Activity() Activity {
	a := g.gate.activity()
	a.Progress = g.tally.progress.Load()
	a.Answered = g.tally.answered.Load()
	a.Replayed = g.tally.replayed.Load()
	a.Rejected = g.tally.rejected.Load()
	a.Cut = g.tally.cut.Load()
	a.Fatal = g.tally.fatal.Load()
	a.ComputeErrors = int(g.tally.computeErrors.Load())
	return a
}

// completed records an inference answer that the server gave in full.
func (t *tally) completed(ok, computeError bool) {
	switch {
	case computeError:
		t.computeErrors.Add(1)
	case ok:
		t.computeErrors.Store(0)
		t.answered.Add(1)
		t.progress.Add(1)
	}
}
