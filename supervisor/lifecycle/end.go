package lifecycle

import (
	"cmp"
	"fmt"
	"time"

	"llama-warden/logparse/diagnosis"
)

// kill ends a server that has failed without exiting.
func (s *step) kill(why Reason) State {
	s.keepEdit()
	s.server.verdict, s.line = why, "ending the server because "+why.Public
	s.do(Hold{})
	return Killing
}

// unreachable gives a server that has closed its socket a moment to exit, so that its end can be diagnosed.
func (s *step) unreachable() State {
	s.keepEdit()
	s.line = "the server no longer accepts connections"
	return Exiting
}

func (s *step) lingered(expired) State {
	return s.kill(Because(diagnosis.Crash, "it no longer accepts connections"))
}

// survivedKill gives up: the server holds its memory, and only the kernel or a reset of the GPU can end that.
func (s *step) survivedKill(expired) State {
	s.leave(Outcome{Failed: true, Headline: "stopped: SIGKILL did not end the server, which is stuck in the kernel"}, false)
	return Stopped
}

func (s *step) exited(Exited) State {
	if s.leaving {
		return Stopped
	}
	s.keepEdit()
	if !s.server.retired {
		s.line = "the server exited; finding out why"
		s.do(Hold{})
	}
	return Diagnosing
}

func (s *step) diagnoseTask() Action {
	return Diagnose{Verdict: s.server.verdict, Planned: s.server.retired}
}

func (s *step) diagnosed(e Diagnosed) State {
	old, why := s.server, e.Reason
	s.server = server{}
	s.streak.note(s.vitals.Outcomes, !old.readyAt.IsZero() && s.clock.now.Sub(old.readyAt) >= stableRun)
	if !old.retired {
		s.do(Release{Suspect: why.Cause.ImplicatesRequests()})
	}
	if e.Obstacle.Kind != 0 {
		return s.obstructed(e.Obstacle, max(s.limits.Poll, respawnRetry))
	}
	// A server that never got to serve counts as a failure however it ended, or a replan could come back for ever.
	counts := !old.retired || old.readyAt.IsZero()
	if s.waiting = (waiting{}); counts && !s.streak.fail(s.limits.MaxRestarts) {
		headline := fmt.Sprintf("stopped: gave up after %d restarts in a row; the last failure: %s", s.limits.MaxRestarts, why.Public)
		return s.giveUp(Outcome{Failed: true, Headline: headline})
	}
	if old.retired {
		s.do(Restart{Reason: why})
		return s.plan()
	}
	s.do(Restart{Reason: why, Failed: true, Delay: s.backoff()})
	if s.backoff() == 0 {
		return s.plan()
	}
	s.line = "restarting because " + why.Public
	return Pausing
}

func (s *step) diagnosisExpired(expired) State {
	return s.diagnosed(Diagnosed{Reason: cmp.Or(s.server.verdict, Because(diagnosis.Crash, "it exited"))})
}

func (s *step) backoff() time.Duration { return s.streak.backoff() }

func (s *step) stopRequested(StopRequested) State {
	switch {
	case !s.leaving:
		return s.leave(Outcome{}, running.has(s.state))
	case s.state == Killing:
		return Stopped
	}
	return Killing
}

// listenerFailed ends the warden, since a socket that it was given cannot be made again.
func (s *step) listenerFailed(e ListenerFailed) State {
	if s.leaving {
		return s.state
	}
	return s.leave(Outcome{Failed: true, Headline: "stopped: clients can no longer connect: " + e.Reason}, running.has(s.state))
}

// leave begins the end of the warden. The first reason for it stands.
func (s *step) leave(outcome Outcome, serverRuns bool) State {
	if once(&s.leaving) {
		s.outcome, s.line = outcome, cmp.Or(outcome.Headline, "stopping on request")
		s.do(Leave{})
	}
	switch {
	case !serverRuns:
		return Stopped
	case s.state == Terminating || s.state == Killing:
		return s.state
	}
	return Stopping
}
