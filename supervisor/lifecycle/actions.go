package lifecycle

import (
	"time"

	"llama-warden/logparse/diagnosis"
)

// Action is something for the caller to do. Actions come in the order in which to do them.
type Action interface{ action() }

// Tasks, each with the events that can end it.
type (
	// Plan looks at the files, the binary and the devices, and decides what to launch: Planned or Blocked.
	Plan struct{ SkipTurn bool }
	// Spawn starts the planned server, and waits for its load: Loaded, Blocked or Failed.
	Spawn struct{}
	// Check warms the server up, and holds the plan against it: Checked or Failed.
	Check struct{}
	// Open carries state over, and lets the clients in: Opened or Failed.
	Open struct{}
	// ReadEdit reads the config, and changes nothing: EditRead.
	ReadEdit struct{}
	// Vet plans the next server as if this one had stopped, from the edit if that is the cause: Vetted.
	Vet struct{ Cause diagnosis.Cause }
	// Drain makes new requests wait, and waits for those in flight: Drained.
	Drain struct{}
	// Close refuses new requests, and waits for those in flight: Drained.
	Close struct{}
	// Diagnose waits for the memory of a server that has exited, and learns from its end: Diagnosed.
	Diagnose struct {
		Verdict Reason // why the warden ended it; zero if it did not
		Planned bool   // it had not failed
	}
)

// Questions to the server, which outlast a state but not the server.
type (
	// Ping asks for any HTTP answer: Pinged.
	Ping struct{ Timeout time.Duration }
	// AskProgress asks the decode loop how far it is: Answered.
	AskProgress struct{}
	// SelfTest has the server evaluate a prompt that cannot be at fault: SelfTested.
	SelfTest struct{}
)

// Actions that are over at once.
type (
	// Hold makes new requests wait.
	Hold struct{}
	// Resume undoes a Hold or a Drain.
	Resume struct{}
	// Disconnect holds requests and hangs up on the server, which does not exit while it has clients.
	Disconnect struct{}
	// Release lets go of a server that is gone or going. The requests that it had wait for the next.
	Release struct{ Suspect bool }
	// Terminate sends SIGTERM.
	Terminate struct{}
	// Kill sends SIGKILL.
	Kill struct{}

	// AcceptEdit puts the edit in force. OnTrial keeps the config that it replaces, for a Revert.
	AcceptEdit struct{ OnTrial bool }
	// RejectEdit drops the edit.
	RejectEdit struct{ Reason string }
	// Revert goes back to the config from before the trial.
	Revert struct{ Reason string }

	// Ready announces a new server, and ends any trial.
	Ready struct{}
	// Restart records that a server has been replaced.
	Restart struct {
		Reason
		Failed bool
		Delay  time.Duration
	}
	// Leave announces that the warden is on its way out.
	Leave struct{}
	// Inform is a line for the log.
	Inform struct{ Text string }
	// Warn is Inform for something that is wrong.
	Warn struct{ Text string }
)

func (Plan) action()        {}
func (Spawn) action()       {}
func (Check) action()       {}
func (Open) action()        {}
func (ReadEdit) action()    {}
func (Vet) action()         {}
func (Drain) action()       {}
func (Close) action()       {}
func (Diagnose) action()    {}
func (Ping) action()        {}
func (AskProgress) action() {}
func (SelfTest) action()    {}
func (Hold) action()        {}
func (Resume) action()      {}
func (Disconnect) action()  {}
func (Release) action()     {}
func (Terminate) action()   {}
func (Kill) action()        {}
func (AcceptEdit) action()  {}
func (RejectEdit) action()  {}
func (Revert) action()      {}
func (Ready) action()       {}
func (Restart) action()     {}
func (Leave) action()       {}
func (Inform) action()      {}
func (Warn) action()        {}
