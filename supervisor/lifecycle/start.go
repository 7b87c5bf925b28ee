package lifecycle

import (
	"cmp"
	"fmt"
	"time"

	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/stall"
	"llama-warden/supervisor/status"
)

const (
	// turnRetry is how often a warden asks whether another has finished loading.
	turnRetry = 20 * time.Millisecond
	// respawnRetry is the least time between starts of a server that has said that it cannot start.
	respawnRetry = 500 * time.Millisecond
	// trialWait is how long clients wait for an edit that has met an obstacle, when the config before it worked.
	trialWait = 10 * time.Second
)

// waiting is the time spent on obstacles since a server last loaded.
type waiting struct {
	since, turnSince time.Time
	retry            time.Duration
	skipTurn         bool
}

func (s *step) plan() State {
	s.line = "planning the launch"
	return Planning
}

func (s *step) planTask() Action { return Plan{SkipTurn: s.waiting.skipTurn} }

func (s *step) planned(e Planned) State {
	s.waiting.turnSince, s.waiting.skipTurn = time.Time{}, false
	s.restore.restart(s.clock.now, e.Degraded)
	s.server = server{watch: stall.Watch{Timeout: s.limits.Hang, AnswersWhileDecoding: e.AnswersWhileDecoding}}
	s.line = "loading the model"
	return Loading
}

func (s *step) blocked(e Blocked) State { return s.obstructed(e.Obstacle, s.limits.Poll) }

func (s *step) planExpired(expired) State {
	const line = "the files or devices could not be read in time"
	return s.obstructed(Obstacle{Kind: Passing, Line: line}, s.limits.Poll)
}

// obstructed waits for an obstacle to pass, or gives up. A launch that has served is never hopeless: what spoils
// it now came later, and may go again.
func (s *step) obstructed(o Obstacle, retry time.Duration) State {
	if o.Kind == AnotherLoad {
		return s.awaitTurn(o.Patience)
	}
	final, patience := o.Kind == Hopeless || o.Kind == NotAServer, s.limits.Wait
	if s.onTrial && s.everReady {
		patience = min(patience, trialWait)
	}
	first := s.waiting.since.IsZero()
	if first {
		s.waiting.since = s.clock.now
	}
	left := patience - s.clock.now.Sub(s.waiting.since)
	outcome := Outcome{Failed: true, Headline: cmp.Or(o.Headline, "stopped: "+o.Line), Detail: o.Detail}
	switch {
	case final && !s.everReady && !s.onTrial:
		outcome.Failed, outcome.Hopeless = o.Kind == Hopeless, o.Kind == Hopeless
		return s.leave(outcome, false)
	// Before the first server nobody is waiting, and whatever started the warden can try again.
	case left <= 0, final && s.onTrial, o.Kind == Passing && !s.everReady && first:
		return s.giveUp(outcome)
	case first:
		s.do(Warn{fmt.Sprintf("waiting up to %s: %s", patience, o.Line)})
	}
	s.waiting.retry, s.line = min(left, retry), "waiting: "+o.Line
	return Waiting
}

// awaitTurn bounds the wait for another warden, since a race can be recovered from and a stuck neighbour cannot.
func (s *step) awaitTurn(patience time.Duration) State {
	s.line = "waiting for another warden to finish loading"
	if s.waiting.turnSince.IsZero() {
		s.waiting.turnSince = s.clock.now
		s.do(Inform{s.line})
	}
	s.waiting.retry, s.waiting.skipTurn = turnRetry, s.clock.now.Sub(s.waiting.turnSince) >= patience
	return Waiting
}

func (s *step) retryDelay() time.Duration { return s.waiting.retry }

func (s *step) retry(expired) State {
	switch {
	case s.edited:
		return Rereading
	case s.state == Waiting:
		return Retrying
	}
	return s.plan()
}

// giveUp goes back to the config from before an edit if there is one, and otherwise ends the warden.
func (s *step) giveUp(outcome Outcome) State {
	if !s.onTrial {
		return s.leave(outcome, false)
	}
	s.do(Revert{outcome.Headline})
	s.onTrial, s.waiting, s.streak.failures = false, waiting{}, 0
	s.line = "going back to the previous config"
	return Pausing
}

func (s *step) stillLoadLimit() time.Duration { return max(stillLoadLimit, s.limits.Hang) }

func (s *step) watchLoad(e Tick) State {
	if e.Progress != s.vitals.Progress {
		s.deadline = s.clock.now.Add(s.stillLoadLimit())
	}
	return s.noteVitals(e)
}

func (s *step) loadStoodStill(expired) State {
	return s.kill(Because(diagnosis.Hang, "its load stood still for "+status.Roughly(s.stillLoadLimit())))
}

func (s *step) loaded(Loaded) State {
	s.waiting = waiting{}
	return Checking
}

func (s *step) checked(e Checked) State {
	if e.Replace != (Reason{}) {
		s.server.successor = successor{Reason: e.Replace}
		s.announceRestart()
		return s.retire(!e.TimedOut)
	}
	if e.TimedOut {
		s.server.watch.Abandon()
	}
	return Opening
}

func (s *step) openLimit() time.Duration { return min(openLimit, s.hangLimit()) }

func (s *step) opened(Opened) State {
	s.everReady, s.onTrial, s.line = true, false, ""
	s.server.readyAt = s.clock.now
	s.do(Ready{})
	return Serving
}

func (s *step) failed(e Failed) State { return s.kill(e.Reason) }

func (s *step) unanswered(expired) State {
	return s.kill(Because(diagnosis.Hang, "it stopped answering"))
}
