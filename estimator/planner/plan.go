// Package planner decides what to launch: it chooses what the user left unset, refuses what
// cannot fit, and solves for the smallest change that cures a memory failure.
//
// Everything here is a pure function of a Request, so the same facts give the same plan.
package planner

import (
	"llama-warden/estimator"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

// Request is everything that a decision rests on.
type Request struct {
	Launch    llama.Launch         // as typed
	Estimator *estimator.Estimator // nil: no estimate
	Machine   estimator.Machine    // as it would be with this server stopped
	Policy    Policy
	Lessons   Lessons
	// A lesson can refuse a launch only once this process has proved it: a correction by measuring a server
	// exactly, and a failure by seeing the same launch run out twice in a row.
	Measured, FailedTwice bool
}

// Verdict is the outcome of planning.
type Verdict string

// The verdicts. Every one but Refused is launched.
const (
	Fits     Verdict = "fits"     // as the server would run it; added flags only pin that
	Adjusted Verdict = "adjusted" // with the Adjustments
	Refused  Verdict = "refused"  // certainly does not fit
	Unknown  Verdict = "unknown"  // no promise either way
)

// Plan is a decision and the figures behind it.
type Plan struct {
	Verdict   Verdict
	Launch    llama.Launch        // as typed, if refused
	Footprint estimator.Footprint // zero without an estimate
	LeftToFit bool                // the server's --fit has the last word, so Footprint may not be what runs

	Speed    estimator.Speed
	Relative estimator.Ratio // to the launch that the Adjustments start from, if that had room

	Asked       llama.Spec // the launch before any step of the ladder, which Recover restores
	Adjustments []Adjustment
	Degraded    bool   // gives up something that was asked for
	CrowdedOff  string // the device that others leave too little of, if Decide degraded it for no other reason
	Warnings    []string

	Shortfall    *Shortfall // only when refused
	Alternatives []Alternative
}

// Adjustment is one difference from what was typed or, in a recovery, from what was asked.
type Adjustment struct {
	What, From, To string // "context", "40960", "20480"
	Effect         string // what clients notice: "longer prompts get HTTP 400"; may be empty
	AffectsSpeed   bool   // then the Effect is that of all such adjustments together

	givesUp string // the same as a price: "prompts over 20,480 tokens"
}

// Alternative is a launch that fits, offered in place of another.
type Alternative struct {
	Launch         llama.Launch
	Flags          []string // what to add to the command line
	Gains, GivesUp string   // the first is empty beside a launch that does not fit

	Speed    estimator.Speed
	Relative estimator.Ratio // to the launch that it is offered in place of
}

// HostDevice stands for host RAM wherever a device is named.
const HostDevice = "Host"

// Shortfall is the memory that a refused launch lacks most.
type Shortfall struct {
	Device          string
	Need, Available bytesize.Bytes
	HeldByOthers    bool // something allowed would fit if other programs let go, so waiting may help
	Degradable      bool // Fit mode would find a launch
}

// Holds reports whether p can go on running under the facts in r: no certain figure says that it
// will outgrow its memory. The margin does not count.
func (p Plan) Holds(r Request) bool {
	if r.Estimator == nil || p.LeftToFit || r.Policy.Mode == Observe {
		return true
	}
	s := newSolver(r).under(unrefuted)
	return s.fits(s.estimate(p.Launch.Spec))
}
