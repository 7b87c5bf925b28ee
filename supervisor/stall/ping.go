package stall

import "time"

const (
	// A server that got SIGTERM from outside closes its socket and sits on its requests, so a busy one is pinged sooner.
	busyPingInterval = time.Second
	// frozenTimeout is for a server that answers no ping and uses no processor time, unless the user has set one.
	frozenTimeout = time.Minute
)

// pings follows whether the server's HTTP threads run. They answer whatever the decode loop does.
type pings struct {
	out    bool
	last   time.Time // the latest ping or other sign of life
	missed time.Time // when the first ping that is still unanswered was sent; zero if none
	still  time.Time // the same, but moved on by any use of the processor
	cpu    cpuReading
}

func (p *pings) heard(now time.Time) { p.last, p.missed, p.still = now, time.Time{}, time.Time{} }

// ShouldPing reports whether to ping the server now. If so, the caller must, and must call Pinged.
func (w *Watch) ShouldPing(now time.Time, busy bool) bool {
	p, interval := &w.pings, w.quiet()
	if busy || w.Unresponsive() {
		interval = min(interval, busyPingInterval)
	}
	if p.last.IsZero() {
		p.last = now
	}
	if p.out || now.Sub(p.last) < interval {
		return false
	}
	p.out, p.last = true, now
	return true
}

// PingTimeout is how long a ping may take.
func (w *Watch) PingTimeout() time.Duration { return min(w.Limit()/2, maxQuiet) }

// Pinged takes the outcome of a ping, and the processor time that the server has used.
func (w *Watch) Pinged(now time.Time, answered bool, cpu time.Duration) {
	p := &w.pings
	p.out = false
	switch {
	case answered:
		p.heard(now)
	case p.missed.IsZero():
		p.missed, p.still, p.cpu = p.last, p.last, cpuReading{now, cpu}
	case p.cpu.advance(now, cpu):
		p.still = now
	}
}

// Unresponsive reports whether the latest ping went unanswered, with no sign of life since.
func (w *Watch) Unresponsive() bool { return !w.pings.missed.IsZero() }

// Frozen reports whether the server has been unresponsive for too long.
func (w *Watch) Frozen(now time.Time) bool {
	p := &w.pings
	return w.Unresponsive() && (now.Sub(p.missed) >= w.Limit() || w.Timeout == 0 && now.Sub(p.still) >= frozenTimeout)
}
