package planner

import (
	"slices"

	"llama-warden/estimator"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

// guess plans a launch whose figures are unknown or not to be trusted; estimated is the best that is
// known. It runs as typed, and where the server has --fit that is told what it cannot see. If
// memory runs out all the same, the steps that help any model are taken in full.
func (s solver) guess(estimated candidate, waiting int) Plan {
	spec := s.Launch.Spec
	spec.CacheRAM, spec.Checkpoints = estimated.spec.CacheRAM, estimated.spec.Checkpoints
	typed := unestimated(s.Launch.Spec)
	leftToFit := s.fitKnowsBetter(estimated)

	var mistakes int
	var caution bytesize.Bytes
	for name, lesson := range s.Lessons.Memory {
		if name != HostDevice {
			mistakes, caution = max(mistakes, lesson.Mistakes), max(caution, lesson.Caution)
		}
	}
	if leftToFit {
		spec.FitTarget = s.fitTargets(estimated, caution)
		mistakes-- // a wider target answers the first
	}

	if s.Estimator == nil {
		s.model = estimator.Model{Causal: true, Projector: !spec.Projector.IsZero()}
	}
	d := s.descent(unestimated(spec), waiting)
	path := d.path()
	for i, f := range path {
		if forHost := f.step == stepCache; f.anyModel && (forHost && s.Lessons.Memory[HostDevice].RanOut || !forHost && mistakes > 0) {
			path[i].depth = len(f.moves)
		}
	}
	p := s.accept(typed, unestimated(d.specAt(path)))
	p.Verdict, p.Footprint, p.LeftToFit, p.Asked = Unknown, estimated.Footprint, leftToFit, estimated.spec
	p.Degraded = len(adjustments(d.from, unestimated(d.specAt(path)))) > 0
	if !slices.Equal(spec.FitTarget, typed.spec.FitTarget) {
		p.Adjustments = append(p.Adjustments, Adjustment{What: "--fit-target", From: fitTarget(typed.spec, 0).String(), To: slices.Max(spec.FitTarget).String()})
	}
	if s.Estimator != nil {
		p.Warnings = append(s.warnings(estimated), "the server's --fit will choose the context and the placement, because it knows this launch better")
	}
	return p
}

// unestimated is a candidate that knows only what its flags say.
func unestimated(spec llama.Spec) candidate {
	c := candidate{spec: spec}
	c.Context, c.Slots = spec.Context, spec.Slots
	c.SlotContext = c.Context / c.streams()
	return c
}

// fitTargets is what --fit must leave free: room for the scratch pool, which it does not count,
// and for the memory that is free but not this server's to use.
func (s solver) fitTargets(estimated candidate, caution bytesize.Bytes) []bytesize.Bytes {
	spec := s.Launch.Spec
	targets := make([]bytesize.Bytes, max(len(estimated.Devices), 1))
	raised := false
	for i := range targets {
		var unseen bytesize.Bytes
		if i < len(estimated.Devices) {
			u := estimated.Devices[i]
			available, _ := s.Available(u.Device)
			unseen = u.Scratch + s.Policy.Margin + max(u.Device.Free-available, 0)
		}
		targets[i] = (max(fitTarget(spec, i), unseen) + caution).RoundUp(bytesize.MiB)
		raised = raised || targets[i] > fitTarget(spec, i)
	}
	switch {
	case !raised:
		return spec.FitTarget
	case !s.Launch.Build.Has(llama.FitTargetList):
		return []bytesize.Bytes{slices.Max(targets)}
	}
	return targets
}
