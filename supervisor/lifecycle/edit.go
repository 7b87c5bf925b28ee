package lifecycle

import "llama-warden/logparse/diagnosis"

// editNoticed keeps an edit until a state that can take it.
func (s *step) editNoticed(EditNoticed) State {
	s.edited = true
	switch s.state {
	case Serving:
		return Reloading
	case Waiting:
		return Rereading
	default:
		return s.state
	}
}

func (s *step) readEditTask() Action {
	s.edited = false
	return ReadEdit{}
}

func (s *step) editRead(e EditRead) State {
	switch {
	case e.Rejection != "":
		s.do(RejectEdit{e.Rejection})
	case !e.Relaunch:
		s.do(AcceptEdit{})
	case s.state == Rereading:
		s.acceptOnTrial()
	default:
		s.server.successor = successor{Because(diagnosis.Reload, "the config file changed the launch"), true}
		s.announceRestart()
		return Draining
	}
	if s.state == Rereading {
		return Retrying
	}
	return Serving
}

func (s *step) editExpired(expired) State {
	return s.editRead(EditRead{Rejection: "the config could not be read in time"})
}

func (s *step) acceptOnTrial() {
	s.onTrial, s.waiting, s.streak.failures = true, waiting{}, 0
	s.do(AcceptEdit{OnTrial: true})
}

// keepEdit saves an edit that a failure of the server has interrupted, for the next one.
func (s *step) keepEdit() {
	s.edited = s.edited || s.state == Reloading || inUse.has(s.state) && s.server.successor.isEdit()
}
