package supervisor

import (
	"fmt"
	"time"

	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/drift"
	"llama-warden/supervisor/gateway"
	"llama-warden/supervisor/status"
)

const (
	// idleAfter is the pause in traffic that a restart can hide in.
	idleAfter = 2 * time.Second
	// That many compute errors in a row mean that the server will not recover by itself.
	maxComputeErrors = 3
	// A server that has closed its socket is about to exit, unless it still lives after this long.
	unreachableGrace = 3 * time.Second
)

// serving watches a server that is in use.
func (s *supervisor) serving() (step, error) {
	_, reload, err := next(s, s.Reload)
	switch {
	case err != nil:
		return nil, err
	case reload:
		return s.reloading(s.serving)
	}
	now, activity := time.Now(), s.Gateway.Activity()
	if found := s.checkProgress(now, activity); found != (failure{}) {
		return s.condemn(found)
	}
	idle := activity.InFlight+activity.Held == 0 && now.Sub(activity.LastActive) >= idleAfter

	switch leak := s.server.ledger.WorstLeak(s.settings.Poll); {
	case leak.Urgency > drift.WhenIdle || leak.Urgency == drift.WhenIdle && idle:
		s.Log.Warn(leak.String() + "; restarting now")
		s.record.Lessons = s.record.Lessons.AfterLeak()
		s.planned = false
		return s.replace(because(diagnosis.Leak, fmt.Sprintf("%s drifted by %s", leak.Place, leak.Drift.Bytes)))
	case leak.Urgency == drift.WhenIdle && s.server.firstNotice(leakNotice):
		s.Log.Warn(leak.String() + "; restarting when idle")
	}
	if s.server.ledger.Outgrows() && s.server.firstNotice(crowdedNotice) {
		s.Log.Warn("a full context no longer fits because " + because("", "the server has outgrown its plan").blaming(s.server.ledger.Crowding()).private)
	}
	if s.plan.Degraded && s.restoreIsDue(now, idle, activity.InFlight == 0) {
		s.planned = false
		return s.replace(because(diagnosis.Restore, "what was given up fits again"))
	}
	return s.serving, nil
}

// checkProgress finds the failures of a server that is still alive.
func (s *supervisor) checkProgress(now time.Time, activity gateway.Activity) failure {
	watch, timeout := &s.server.watch, s.settings.HangTimeout
	s.server.noteProgress(now, activity)
	silence := watch.Silence(now)
	switch {
	case watch.Hung(now, timeout):
		return failure{reason: "it made no progress for " + status.Roughly(silence), hung: true}
	case activity.ComputeErrors >= maxComputeErrors:
		return failure{reason: "it answered several requests in a row with a compute error"}
	case !activity.Unreachable.IsZero() && now.Sub(activity.Unreachable) >= unreachableGrace:
		return failure{reason: "it no longer accepts connections"}
	case !s.server.mute:
		if watch.ShouldAsk(now, timeout) {
			s.server.askPulse()
		}
	case silence >= watch.Limit(timeout) && s.server.firstNotice(silenceNotice):
		s.Log.Warn("no output for " + status.Roughly(silence) + "; without /slots or /metrics a hang cannot be told from slow work")
	}
	return failure{}
}

// condemn kills a server that has failed without exiting. Recovery follows as for any other death.
func (s *supervisor) condemn(why failure) (step, error) {
	s.Gateway.Hold()
	s.server.failure = why
	s.server.Kill()
	return nil, s.until(nil)
}

// replace restarts the server on purpose. Requests in flight get until the drain timeout, and the rest wait.
func (s *supervisor) replace(why cause) (step, error) {
	s.Log.Info("restarting because " + why.private)
	s.enter(status.Draining, "restarting because "+why.reason)
	s.Gateway.Hold()
	drained, deadline := s.Gateway.Drained(), time.Now().Add(s.settings.DrainTimeout)
	idle := false
	for !idle && time.Now().Before(deadline) && s.server.ledger.WorstLeak(s.settings.Poll).Urgency < drift.Now {
		var err error
		if _, idle, err = next(s, drained); err != nil {
			return nil, err
		}
	}
	old := s.server
	s.streak.note(old, s.Gateway.Activity())
	s.Gateway.Down(gateway.Blameless) // first, because each open connection delays the server's exit
	if err := s.endServer(idle); err != nil {
		return nil, err
	}
	if _, err := s.awaitRelease(old); err != nil {
		return nil, err
	}
	// A replan that keeps coming back is a loop, and must end like one.
	if why.kind == diagnosis.Replan && !s.streak.fail(s.settings.MaxRestarts) {
		return nil, s.exhausted(why)
	}
	s.restarted(why)
	return s.planning, nil
}
