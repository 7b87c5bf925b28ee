package lifecycle

import (
	"time"
)

const (
	// A degrade this soon after a restore means that the restore was too early, and the next waits twice as long.
	relapseWindow = time.Hour
	maxDoublings  = 7
)

// restoreTimer decides when what was given up has been within reach for long enough.
type restoreTimer struct {
	fitsSince time.Time // zero while it does not fit
	restored  time.Time
	relapses  int
}

func (t *restoreTimer) observe(now time.Time, fits bool) {
	switch {
	case !fits:
		t.fitsSince = time.Time{}
	case t.fitsSince.IsZero():
		t.fitsSince = now
	}
}

// due takes an idle spell after the delay. A server that is never idle settles for any pause after twice the delay.
func (t *restoreTimer) due(now time.Time, after time.Duration, idle, pause bool) bool {
	if t.fitsSince.IsZero() {
		return false
	}
	fitting, delay := now.Sub(t.fitsSince), after<<min(t.relapses, maxDoublings)
	return idle && fitting >= delay || pause && fitting >= 2*delay
}

// restart notes a new plan, and whether it is degraded.
func (t *restoreTimer) restart(now time.Time, degraded bool) {
	t.fitsSince = time.Time{}
	if !degraded || t.restored.IsZero() {
		return
	}
	if t.relapses++; now.Sub(t.restored) > relapseWindow {
		t.relapses = 0
	}
	t.restored = time.Time{}
}
