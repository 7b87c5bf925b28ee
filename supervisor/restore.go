package supervisor

import (
	"time"

	"llama-warden/estimator/planner"
	"llama-warden/llama/bytesize"
)

const (
	// A degrade this soon after a restore means that the restore was too early, and the next waits twice as long.
	relapseWindow = time.Hour
	maxDoublings  = 7
	// replanStep is the change in free memory that is worth planning again for.
	replanStep = 8 * bytesize.MiB
)

// restoreTimer decides when what was given up has been within reach for long enough.
type restoreTimer struct {
	fitsSince time.Time // zero while it does not fit
	restored  time.Time
	relapses  int

	room bytesize.Bytes // at the latest replan
}

// restoreIsDue reports whether to restart in order to run as asked again.
func (s *supervisor) restoreIsDue(now time.Time, idle, pause bool) bool {
	request := s.vacated()
	room := request.Machine.Host.Available / 32 // the host's figure never rests, so only large moves count
	for _, d := range request.Machine.Devices {
		room += d.Free
	}
	if moved := room - s.restore.room; max(moved, -moved) >= replanStep {
		plan := s.replan(request)
		s.restore.room = room
		s.restore.observe(now, plan.Verdict != planner.Refused && !plan.Degraded)
	}
	return s.restore.due(now, s.settings.RestoreAfter, idle, pause)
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
	if due := idle && fitting >= delay || pause && fitting >= 2*delay; !due {
		return false
	}
	t.restored = now
	return true
}

// restart notes a new plan, and whether it is degraded.
func (t *restoreTimer) restart(now time.Time, degraded bool) {
	t.fitsSince, t.room = time.Time{}, 0
	if !degraded || t.restored.IsZero() {
		return
	}
	if t.relapses++; now.Sub(t.restored) > relapseWindow {
		t.relapses = 0
	}
	t.restored = time.Time{}
}
