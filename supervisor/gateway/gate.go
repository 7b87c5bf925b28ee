package gateway

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

type phase int

const (
	loading phase = iota // no server has served yet
	serving
	holding
	closed
)

// loadingConnections is how many pages a loading server is asked for at once.
const loadingConnections = 2

// The gate decides which requests are at the server and which wait.
type gate struct {
	mu      sync.Mutex
	phase   phase
	server  *upstream // the present one, or none
	room    capacity
	limits  [laneCount]int // of tickets in flight
	timeout time.Duration

	queue           []*ticket // by order
	inFlight        map[*ticket]struct{}
	issued          uint64
	waiting, flying headcount
	solo            *ticket
	drainers        []chan struct{}

	whyClosed             *apiError
	heldSince, lastActive time.Time
	unreachable           bool // the present server was found beyond use
}

// headcount counts the tickets to which special rules apply.
type headcount struct {
	keyless, risky, alone int
	lanes                 [laneCount]int
}

func (h *headcount) add(t *ticket, n int) {
	h.lanes[t.kind.lane()] += n
	if t.keyless {
		h.keyless += n
	}
	if t.kind.risky() {
		h.risky += n
	}
	if t.alone {
		h.alone += n
	}
}

func newGate(room capacity) *gate {
	return &gate{
		server:   noUpstream(),
		room:     room,
		limits:   [laneCount]int{otherLane: loadingConnections},
		timeout:  DefaultHoldTimeout,
		inFlight: map[*ticket]struct{}{},
	}
}

// tryEnter admits t if the gate is in the wanted phase and t need not wait.
// It returns the phase that it found. An admitted ticket must leave.
func (g *gate) tryEnter(t *ticket, want phase) (*upstream, phase) {
	g.mu.Lock()
	defer g.mu.Unlock()
	overtakes := t.kind == inference && g.waiting.lanes[inferenceLane] > 0 || t.kind.risky() && g.waiting.alone > 0
	if g.phase != want || !g.fits(t) || overtakes || g.excluded(t) {
		return nil, g.phase
	}
	g.stamp(t)
	g.admit(t)
	return g.server, g.phase
}

// enter waits until t is admitted, is refused with an *apiError, or ctx ends.
// An admitted ticket must leave.
func (g *gate) enter(ctx context.Context, t *ticket) (*upstream, error) {
	arrived := time.Now()
	if refusal := g.enqueue(t); refusal != nil {
		return nil, refusal
	}
	for {
		patience, refusal := g.patience(t, arrived)
		if refusal != nil {
			g.withdraw(t, refusal)
		}
		select {
		case <-t.called:
			if t.refusal != nil {
				return nil, t.refusal
			}
			return t.server, nil
		case <-ctx.Done():
			g.withdraw(t, nil)
			g.leave(t) // in case it was called at the same moment
			return nil, ctx.Err()
		case <-time.After(patience):
		}
	}
}

func (g *gate) enqueue(t *ticket) *apiError {
	g.mu.Lock()
	defer g.mu.Unlock()
	full := len(g.queue)-g.waiting.keyless >= MaxWaiting
	if t.keyless {
		full = g.waiting.keyless >= maxWaitingKeyless
	}
	switch {
	case g.phase == loading:
		return errLoading
	case g.phase == closed:
		return g.whyClosed
	case full && t.order == 0: // a replay was counted when it first came
		return errQueueFull
	case t.lostTo != nil && t.lostTo != g.server:
		if refusal := t.judge(t.lostTo.blame); refusal != nil {
			return refusal
		}
	}
	g.stamp(t)
	t.called = make(chan struct{})
	at, _ := slices.BinarySearchFunc(g.queue, t, func(a, b *ticket) int { return cmp.Compare(a.order, b.order) })
	g.queue = slices.Insert(g.queue, at, t)
	g.waiting.add(t, 1)
	g.dispatch()
	return nil
}

// patience says when t should look again, or why it has waited enough. Only
// time without a server counts: a deep queue at a working one is no failure.
func (g *gate) patience(t *ticket, arrived time.Time) (time.Duration, *apiError) {
	g.mu.Lock()
	defer g.mu.Unlock()
	left := g.timeout - min(time.Since(arrived), time.Since(g.heldSince))
	switch {
	case g.phase != holding:
		return max(g.timeout, time.Second), nil
	case t.oversize:
		return 0, errNoRoom
	case left <= 0:
		return 0, errTimedOut
	}
	return left, nil
}

// withdraw takes t out of the queue, if it is still there.
func (g *gate) withdraw(t *ticket, refusal *apiError) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if at := slices.Index(g.queue, t); at >= 0 {
		g.queue = slices.Delete(g.queue, at, at+1)
		g.dequeued(t, nil, refusal)
		g.dispatch()
	}
}

// leave ends t's time in flight.
func (g *gate) leave(t *ticket) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, ok := g.inFlight[t]; !ok {
		return
	}
	g.stamp(t)
	delete(g.inFlight, t)
	g.flying.add(t, -1)
	if g.solo == t {
		g.solo = nil
	}
	g.dispatch()
}

// noteOutput records that t's client gets output from the present server. Others may then join it.
func (g *gate) noteOutput(t *ticket) {
	g.mu.Lock()
	defer g.mu.Unlock()
	t.begun, t.deaths = true, 0
	if g.solo == t && !t.lastChance() {
		g.solo = nil
		g.dispatch()
	}
}

// The rest of this file expects the lock to be held.

func (g *gate) stamp(t *ticket) {
	if t.order == 0 {
		g.issued++
		t.order = g.issued
	}
	if t.kind == inference {
		g.lastActive = time.Now()
	}
}

// fits reports whether there is a connection for t. Keyless ones get half at most.
func (g *gate) fits(t *ticket) bool {
	limit := g.limits[t.kind.lane()]
	return g.flying.lanes[t.kind.lane()] < limit && (!t.keyless || 2*g.flying.keyless < limit)
}

// excluded reports whether t must wait so that a suspect can run alone.
func (g *gate) excluded(t *ticket) bool {
	return t.kind.risky() && (g.solo != nil || t.alone && g.flying.risky > 0)
}

func (g *gate) admit(t *ticket) {
	g.inFlight[t] = struct{}{}
	g.flying.add(t, 1)
	if t.alone {
		g.solo = t
	}
}

func (g *gate) dequeued(t *ticket, server *upstream, refusal *apiError) {
	g.waiting.add(t, -1)
	t.call(server, refusal)
}

// dispatch acts on a change: it admits whoever may go, in order of arrival,
// and tells those who wait for a drain.
func (g *gate) dispatch() {
	if g.phase == serving && (g.hasRoom(inferenceLane) || g.hasRoom(otherLane)) {
		blocked := false
		g.queue = slices.DeleteFunc(g.queue, func(t *ticket) bool {
			blocked = blocked || g.excluded(t)
			if !g.fits(t) || blocked && t.kind.risky() {
				return false
			}
			g.admit(t)
			g.dequeued(t, g.server, nil)
			return true
		})
	}
	if len(g.drainers) > 0 && !g.busy() {
		for _, done := range g.drainers {
			close(done)
		}
		g.drainers = nil
	}
}

// hasRoom reports whether anyone waits for a lane that is not full.
func (g *gate) hasRoom(l lane) bool { return g.waiting.lanes[l] > 0 && g.flying.lanes[l] < g.limits[l] }

func (g *gate) busy() bool {
	for t := range g.inFlight {
		if t.kind != subscription {
			return true
		}
	}
	return false
}

// refuse turns away each waiting ticket for which reason gives one.
func (g *gate) refuse(reason func(*ticket) *apiError) {
	g.queue = slices.DeleteFunc(g.queue, func(t *ticket) bool {
		refusal := reason(t)
		if refusal != nil {
			g.dequeued(t, nil, refusal)
		}
		return refusal != nil
	})
}
