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
	"llama-warden/llama/bytesize"
	"llama-warden/llama/gguf"
	"llama-warden/supervisor/survey"
)

// Hopeless reports whether an error means that a launch can never work as it is written. Any other may pass.
func Hopeless(err error) bool {
	return errors.Is(err, llama.ErrInvalid) || errors.Is(err, gguf.ErrDamaged)
}

// Inputs is a launch and where to look for the facts about it.
type Inputs struct {
	Launch   llama.Launch
	Policy   planner.Policy
	Surveyor *survey.Surveyor
	Earlier  Facts // what has not changed since is not read again

	Files *estimator.Files // stand in for the launch's own

	// With either of these, no GPU is touched.
	Imagined []estimator.Device // stand in for this machine's devices
	Machine  *estimator.Machine // stands in for the survey
	// RAM, unless zero, stands in for the host's.
	RAM bytesize.Bytes
}

// Facts is what a plan is made from. The caller adds the Lessons.
type Facts struct {
	planner.Request
	Files estimator.Files

	mayDryRun bool
}

// Gather looks at the files and the machine.
//
// An error means that the server could not start either. It matches fs.ErrNotExist for a missing
// file, gguf.ErrDamaged, survey.ErrBeingWritten, or survey.ErrUnavailable for a missing GPU or
// worker. In observe mode the server is left to judge its own files.
func Gather(ctx context.Context, in Inputs) (Facts, error) {
	f := Facts{Launch: in.Launch, Policy: in.Policy, mayDryRun: in.Machine == nil && in.Imagined == nil}
	if in.Launch.Service.Router { // it takes no memory to speak of, and its models are planned one by one
		return f, nil
	}
	var (
		notes []string
		err   error
	)
	switch f.Files, err = in.files(ctx); {
	case err == nil && f.sameFiles(in.Earlier):
		f.Estimator = in.Earlier.Estimator
	case err == nil:
		f.Estimator = estimator.New(f.Files, in.Launch)
	case in.Policy.Mode != planner.Observe && unusable(err):
		return f, err
	default:
		notes = append(notes, fmt.Sprintf("no estimate: %v", err))
	}
	if download := f.Files.Download(); download > 0 {
		f.mayDryRun = false
		if in.Imagined == nil && in.Files == nil && in.Policy.Mode != planner.Observe {
			if err := survey.CheckDisk(in.Launch, download); err != nil {
				return f, err
			}
		}
	}
	if unlisted := in.Launch.Unlisted; len(unlisted) > 0 {
		notes = append(notes, "passed on, though the server's --help does not list it: "+strings.Join(unlisted, " "))
	}
	if f.Machine, err = in.machine(ctx); err != nil {
		return f, err
	}
	if in.RAM > 0 {
		f.Machine.Host = estimator.Host{Available: in.RAM, Limit: in.RAM, LockLimit: in.RAM, Certain: true, Source: "imagined"}
	}
	if in.Machine == nil {
		f.Machine.Notes = slices.Concat(notes, f.Machine.Notes)
	}
	return f, nil
}

func (in Inputs) files(ctx context.Context) (estimator.Files, error) {
	if in.Files != nil {
		return *in.Files, nil
	}
	files, err := survey.Files(in.Launch, in.Earlier.Files.All()...)
	switch {
	case !errors.Is(err, survey.ErrNotDownloaded):
		return files, err
	case in.Earlier.Files.Download() > 0 && in.Launch.Same(in.Earlier.Launch): // a wait asks the hub only once
		return in.Earlier.Files, nil
	}
	return survey.RemoteFiles(ctx, in.Launch)
}

func unusable(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, gguf.ErrDamaged) || errors.Is(err, survey.ErrBeingWritten)
}

// Continues reports whether these facts are about the same launch, files and devices as the earlier ones, so that
// what was decided and learned then still applies.
func (f Facts) Continues(earlier Facts) bool {
	return f.sameFiles(earlier) && slices.EqualFunc(f.Machine.Devices, earlier.Machine.Devices, func(a, b estimator.Device) bool {
		return a.Name == b.Name && a.Description == b.Description
	})
}

func (f Facts) sameFiles(earlier Facts) bool {
	return f.Launch.Same(earlier.Launch) && slices.Equal(f.Files.All(), earlier.Files.All())
}

// Decide plans the launch. A refusal is a plan, not an error, and so is a launch with no estimate.
// If it takes a dry run to size the launch, the facts' estimator is corrected by it.
func (f *Facts) Decide(ctx context.Context) (planner.Plan, error) {
	p := planner.Decide(f.Request)
	if invalid := p.Footprint.Invalid; invalid != "" && f.Policy.Mode != planner.Observe {
		return planner.Plan{}, llama.Invalid(errors.New("invalid settings: " + invalid))
	}
	// Without a dry run the doubt stands, and the live server settles it. What an unknown flag takes may not be in
	// proportion to anything, so the choice that the first one leads to is measured too.
	if f.mayDryRun && inDoubt(p.Footprint) && f.dryRun(ctx, p.Launch) {
		first := p
		if p = planner.Decide(f.Request); len(p.Launch.Spec.Unmodelled) > 0 && !p.Launch.Same(first.Launch) && f.dryRun(ctx, p.Launch) {
			p = planner.Decide(f.Request)
		}
	}
	return p, ctx.Err()
}

func (f *Facts) dryRun(ctx context.Context, l llama.Launch) bool {
	measured, err := survey.DryRun(ctx, l)
	if err == nil {
		f.Estimator = f.Estimator.Calibrated(measured, f.Machine.Devices)
	}
	return err == nil
}

func (in Inputs) machine(ctx context.Context) (estimator.Machine, error) {
	switch {
	case in.Machine != nil:
		return *in.Machine, nil
	case in.Imagined != nil && in.RAM > 0:
		return estimator.Machine{Devices: in.Imagined}, nil
	case in.Imagined != nil:
		// This host's RAM is only a hint of the imagined one's, so it can warn but not refuse.
		machine, err := new(survey.Surveyor).Machine(ctx, llama.Launch{})
		machine.Host.Certain = false
		if d := in.Imagined[0]; d.Shared {
			machine.Host = estimator.Host{Available: d.Total, Limit: d.Total, LockLimit: d.Total, Source: "imagined"}
		}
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
