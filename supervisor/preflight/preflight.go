// Package preflight is the one path from a launch to its plan, shared by the plan command and
// the supervisor: it reads the files, surveys the machine and asks the planner.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/llama"
	"llama-warden/llama/gguf"
	"llama-warden/supervisor/survey"
)

// ErrInvalid means that the server would certainly reject the launch's settings.
var ErrInvalid = errors.New("invalid settings")

// Inputs is a launch and where to look for the facts about it.
type Inputs struct {
	Launch   llama.Launch
	Policy   planner.Policy
	Surveyor *survey.Surveyor
	Lessons  func(estimator.Machine) planner.Lessons // may be nil

	// With either of these, no GPU is touched.
	Imagined []estimator.Device // stand in for this machine's devices
	Machine  *estimator.Machine // stands in for the survey
}

// Run plans a launch. A refusal is a plan, not an error, and so is a launch with no estimate.
//
// An error means that the server could not start either. It matches fs.ErrNotExist for a missing
// file, gguf.ErrDamaged, survey.ErrUnavailable for a missing GPU or worker, or ErrInvalid. In
// observe mode the server is left to judge its own files and settings.
func Run(ctx context.Context, in Inputs) (planner.Request, planner.Plan, error) {
	r := planner.Request{Launch: in.Launch, Policy: in.Policy}
	observing := in.Policy.Mode == planner.Observe

	var notes []string
	files, err := readFiles(in.Launch)
	switch {
	case err == nil:
		r.Estimator = estimator.New(files, in.Launch)
	case !observing && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, gguf.ErrDamaged)):
		return r, planner.Plan{}, err
	default:
		notes = append(notes, fmt.Sprintf("no estimate: %v", err))
	}
	if unlisted := in.Launch.Unlisted; len(unlisted) > 0 {
		notes = append(notes, "passed on, though the server's --help does not list it: "+strings.Join(unlisted, " "))
	}

	if r.Machine, err = in.machine(ctx); err != nil {
		return r, planner.Plan{}, err
	}
	r.Machine.Notes = slices.Concat(notes, r.Machine.Notes)
	if in.Lessons != nil {
		r.Lessons = in.Lessons(r.Machine)
	}

	p := planner.Decide(r)
	if invalid := p.Footprint.Invalid; invalid != "" && !observing {
		return r, planner.Plan{}, fmt.Errorf("%w: %s", ErrInvalid, invalid)
	}
	if in.Machine == nil && in.Imagined == nil && inDoubt(p.Footprint) {
		// Without a dry run the doubt stands, and the live server settles it.
		if measured, err := survey.DryRun(ctx, p.Launch); err == nil {
			r.Estimator = r.Estimator.Calibrated(measured, r.Machine.Devices)
			p = planner.Decide(r)
		}
	}
	return r, p, ctx.Err()
}

func readFiles(l llama.Launch) (estimator.Files, error) {
	if l.Service.Router {
		return estimator.Files{}, errors.New("with no model the server is a router, which loads models on demand")
	}
	return survey.Files(l)
}

func (in Inputs) machine(ctx context.Context) (estimator.Machine, error) {
	switch {
	case in.Machine != nil:
		return *in.Machine, nil
	case in.Imagined != nil:
		// This host's RAM is only a hint of the imagined one's, so it can warn but not refuse.
		machine, err := new(survey.Surveyor).Machine(ctx, llama.Launch{})
		machine.Host.Certain = false
		return estimator.Machine{Devices: in.Imagined, Host: machine.Host}, err
	}
	return in.Surveyor.Machine(ctx, in.Launch)
}

// inDoubt reports whether the header leaves open a buffer that a dry run would size.
func inDoubt(f estimator.Footprint) bool {
	return len(f.Doubts) > 0 && slices.ContainsFunc(f.Devices, func(u estimator.Usage) bool {
		return u.Certain < u.Model+u.KV+u.Compute
	})
}
