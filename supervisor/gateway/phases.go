package gateway

import (
	"cmp"
	"time"
)

// This file is the supervisor's side of the gate: the changes of phase.

func (g *gate) attach(server *upstream) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.server = server
}

// open does nothing for a server that has been lost meanwhile.
func (g *gate) open(server *upstream) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.phase != closed && server == g.server && !g.unreachable {
		g.phase, g.limits = serving, g.room.lanes(server.Service.Threads)
		g.dispatch()
	}
}

func (g *gate) hold() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.beginHolding()
}

func (g *gate) beginHolding() {
	if g.phase == serving {
		g.phase, g.heldSince = holding, time.Now()
	}
}

// lose holds requests as soon as one finds that server has stopped listening,
// which is usually before the supervisor knows.
func (g *gate) lose(server *upstream) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if server == g.server && !g.unreachable {
		g.unreachable = true
		g.beginHolding()
		// A server that got SIGTERM lives on until its clients hang up.
		server.sever()
	}
}

// down judges the requests that the server died under. Those that are not back
// in the queue yet are judged when they get there.
func (g *gate) down(blame Blame) {
	g.mu.Lock()
	defer g.mu.Unlock()
	dead := g.server
	dead.blame = blame
	dead.sever() // its children may hold its connections open
	g.server, g.unreachable = noUpstream(), false
	g.beginHolding()
	clear(g.inFlight)
	g.flying, g.solo = headcount{}, nil
	g.refuse(func(t *ticket) *apiError {
		if t.lostTo != dead {
			return nil
		}
		g.waiting.add(t, -1) // being judged changes how it counts
		defer g.waiting.add(t, 1)
		return t.judge(blame)
	})
	g.dispatch()
}

func (g *gate) close(why *apiError) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.phase, g.whyClosed = closed, cmp.Or(g.whyClosed, why)
	g.refuse(func(*ticket) *apiError { return g.whyClosed })
}

func (g *gate) drained() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	done := make(chan struct{})
	g.drainers = append(g.drainers, done)
	g.dispatch()
	return done
}

func (g *gate) setTimeout(d time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.timeout = d
}

func (g *gate) current() *upstream {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.server
}

func (g *gate) presentPhase() phase {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.phase
}

// activity fills in the gate's part of an Activity.
func (g *gate) activity() Activity {
	g.mu.Lock()
	defer g.mu.Unlock()
	a := Activity{Held: len(g.queue), LastActive: g.lastActive, Unreachable: g.unreachable, Engaged: g.busy()}
	for t := range g.inFlight {
		if t.kind == inference && !t.onClient.Load() {
			a.InFlight++
		}
	}
	for _, t := range g.queue {
		a.LongestWaiting = max(a.LongestWaiting, t.tokens)
	}
	return a
}
