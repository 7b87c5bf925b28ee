package lifecycle

import (
	"time"

	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/stall"
	"llama-warden/supervisor/status"
)

// maxErrors in a row mean that a server may not recover by itself.
const maxErrors = 3

// server is what the machine knows of the present process.
type server struct {
	readyAt time.Time // zero until it has served
	watch   stall.Watch

	selfTesting  bool
	testedErrors int // how many there were at the last self-test

	successor successor
	drained   bool
	vetAfter  time.Time // a planned restart was called off, and is not tried before this

	verdict Reason // why the warden ends it
	retired bool   // it had not failed

	warnedOfSilence, warnedOfLeak, warnedOfSuccessor bool
}

func (s *step) noteVitals(e Tick) State {
	s.vitals = e.Vitals
	return s.state
}

// watchStart looks out for a server that is told to stop while the warden has it to itself.
func (s *step) watchStart(e Tick) State {
	s.vitals = e.Vitals
	s.pingIfDue(true)
	return s.state
}

func (s *step) pingIfDue(busy bool) {
	if watch := &s.server.watch; watch.ShouldPing(s.clock.now, busy) {
		s.do(Ping{watch.PingTimeout()})
	}
}

// watchService finds the failures of a server that is still alive, and then the reasons to replace a sound one.
func (s *step) watchService(e Tick) State {
	now, watch := s.clock.now, &s.server.watch
	s.vitals = e.Vitals
	watch.Observe(now, e.Signs)
	switch {
	case e.Unreachable:
		return s.unreachable()
	case watch.Hung(now):
		return s.kill(Because(diagnosis.Hang, "it made no progress for "+status.Roughly(watch.Silence(now))))
	case watch.Frozen(now):
		return s.unanswered(expired{})
	case e.BackendErrors >= maxErrors:
		return s.kill(Because(diagnosis.Crash, "it answered several requests in a row with a compute error"))
	}
	s.question()
	switch {
	case s.state == Unresponsive && !watch.Unresponsive():
		return s.resume()
	case s.state == Draining && s.server.successor.mayCut && s.leakCannotWait():
		return Confirming
	case s.state != Serving:
		return s.state
	case s.edited:
		return Reloading
	}
	return s.considerRestart()
}

// question asks the server whatever its silence or its errors call for.
func (s *step) question() {
	now, server := s.clock.now, &s.server
	s.pingIfDue(s.vitals.Busy)
	if server.watch.ShouldAsk(now) {
		s.do(AskProgress{})
	}
	if server.watch.Undecided(now) && once(&server.warnedOfSilence) {
		s.do(Warn{"no output for " + status.Roughly(s.Stalled()) + "; without /slots or /metrics a hang cannot be told from slow work"})
	}
	// Clients cause 500s too. A test takes a slot, so a client that goes on causing them gets ever fewer.
	server.testedErrors = min(server.testedErrors, s.vitals.ServerErrors)
	if !server.selfTesting && s.vitals.ServerErrors >= max(maxErrors, 2*server.testedErrors) {
		server.selfTesting, server.testedErrors = true, s.vitals.ServerErrors
		s.do(SelfTest{})
	}
}

func (s *step) pinged(e Pinged) State {
	if e.Refused {
		return s.unreachable()
	}
	s.server.watch.Pinged(s.clock.now, e.Answered, e.CPU)
	switch {
	case !e.Answered && s.table.states[s.state].status == status.Serving:
		s.keepEdit()
		s.line = "the server does not answer"
		s.do(Warn{s.line + ", so requests wait"})
		return Unresponsive
	case e.Answered && s.state == Unresponsive:
		return s.resume()
	}
	return s.state
}

func (s *step) hangLimit() time.Duration { return s.server.watch.Limit() }

func (s *step) resume() State {
	s.server.successor, s.server.drained, s.line = successor{}, false, ""
	s.do(Resume{})
	return Serving
}

func (s *step) answered(e Answered) State {
	s.server.watch.Answered(s.clock.now, e.Answer)
	return s.state
}

func (s *step) selfTested(e SelfTested) State {
	if s.server.selfTesting = false; e.Failed {
		return s.kill(Because(diagnosis.Crash, "it fails every request"))
	}
	return s.state
}

// once reports whether this is the first call with that flag.
func once(done *bool) bool {
	first := !*done
	*done = true
	return first
}
