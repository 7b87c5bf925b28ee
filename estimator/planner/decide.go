package planner

import (
	"cmp"
	"maps"

	"llama-warden/estimator"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

// Decide plans a launch. It chooses what the user left unset, and changes what they typed only in
// Fit mode, when a failure is remembered, or when clients at once would kill the server.
//
// No lesson refuses a launch: it goes ahead without, and is measured again.
func Decide(r Request) Plan {
	p := decide(r)
	if doubter := r.withoutHypotheses(); p.Verdict == Refused && !maps.Equal(doubter.Lessons.Memory, r.Lessons.Memory) {
		return decide(doubter)
	}
	return p
}

func (r Request) withoutHypotheses() Request {
	if !r.FailedTwice {
		r.Lessons = r.Lessons.WithoutFailures()
	}
	if !r.Measured {
		r.Lessons = r.Lessons.WithoutMeasurements()
	}
	return r
}

func decide(r Request) Plan {
	s := newSolver(r)
	switch {
	case r.Policy.Mode == Observe:
		return s.observe()
	case r.Estimator == nil:
		return s.guess(candidate{spec: r.Launch.Spec}, 0)
	}
	chosen, ok := s.choose()
	mayDegrade := r.Policy.Mode == Fit || r.Lessons.Failed
	if ok && !mayDegrade && !s.under(concurrent).fits(chosen) {
		// Nobody has allowed a change, so it goes no further than it must, margin or not.
		s, mayDegrade = s.under(tight), true
	}
	switch {
	case s.fitKnowsBetter(chosen):
		return s.guess(s.sizeCaches(chosen), 0)
	case ok && (!mayDegrade || s.safe(chosen)):
		return s.accept(s.roughly(r.Launch.Spec), chosen)
	}
	// What is asked for is what would run with the machine to itself, had nothing ever failed.
	alone := s.under(comfortable).vacated()
	alone.Lessons = s.Lessons.WithoutFailures()
	asked, fitsAlone := alone.choose()
	if mayDegrade {
		wanted := s.estimate(alone.sizeCaches(asked).spec)
		p := s.recover(wanted, 0)
		if p.Degraded && fitsAlone && !r.Lessons.Failed && alone.safe(asked) {
			p.CrowdedOff = s.shortfall(wanted).Device
		}
		return p
	}
	if fitsAlone && s.placementOpen() {
		if c, ok := s.chooseOnCPU(); ok {
			return s.accept(s.estimate(r.Launch.Spec), c)
		}
	}
	p := s.refuse(s.modest(s.estimate(r.Launch.Spec)), asked.spec, fitsAlone)
	p.Shortfall.Degradable = s.descent(s.roughly(asked.spec), 0).possible()
	return p
}

// accept is the plan to run c, with the changes that lead to it.
func (s solver) accept(from, c candidate) Plan {
	asked := c.spec
	if s.Lessons.BlamesGraphs() && s.Policy.ActsOnLeaks() {
		c.spec.CUDAGraphs = false
	}
	p := Plan{
		Verdict: Fits, Launch: s.Launch.With(s.pinned(c)), Footprint: c.Footprint,
		Asked: asked, Adjustments: adjustments(from, c), Warnings: s.warnings(c), Speed: s.speed(c),
	}
	if len(p.Adjustments) > 0 {
		p.Relative = s.relative(from, c)
	}
	for i, a := range p.Adjustments {
		if a.AffectsSpeed && p.Relative != (estimator.Ratio{}) {
			p.Adjustments[i].Effect = p.Relative.String()
		}
	}
	switch {
	case !s.promises(c):
		p.Verdict = Unknown
	case len(p.Adjustments) > 0:
		p.Verdict = Adjusted
	}
	return p
}

// promises reports whether c fits by figures that can be trusted.
func (s solver) promises(c candidate) bool {
	s.cachesLater = true
	return s.Estimator != nil && !c.guessed() && s.under(tight).fits(c)
}

// pinned is the spec that makes the server run c and nothing else. Left on, its --fit would plan
// again by other rules.
func (s solver) pinned(c candidate) llama.Spec {
	spec := c.spec
	if !spec.Fit || len(c.Devices) == 0 || c.guessed() {
		return spec
	}
	if !s.typed(llama.Context) {
		spec.Context = cmp.Or(spec.Context, c.Context)
	}
	switch {
	case !s.typed(llama.Fit):
		spec.Fit = false
	case !s.typed(llama.GPULayers):
		spec.GPULayers = c.GPULayers
		spec.Typed |= llama.GPULayers
	}
	return spec
}

// observe launches as typed and only says what it expects.
func (s solver) observe() Plan {
	p := Plan{Verdict: Unknown, Launch: s.Launch, Asked: s.Launch.Spec, Warnings: s.Machine.Notes}
	if s.Estimator == nil {
		return p
	}
	c := s.estimate(s.Launch.Spec)
	p.Footprint, p.Warnings, p.Speed = c.Footprint, s.warnings(c), s.speed(c)
	for i, u := range c.Devices {
		if s.fitMayChoose() && u.Device.Free-u.Peak() < fitTarget(c.spec, i) {
			p.LeftToFit = true
		}
	}
	if s.promises(c) && !p.LeftToFit {
		p.Verdict = Fits
	}
	return p
}

// fitMayChoose reports whether the server's --fit is on and has something left to decide. It knows no -sm tensor.
func (s solver) fitMayChoose() bool {
	return s.Launch.Spec.Fit && s.Launch.Spec.SplitMode != llama.SplitTensor && (!s.typed(llama.Context) || !s.typed(llama.GPULayers|llama.TensorSplit|llama.Overrides))
}

// fitKnowsBetter reports whether to leave the choices to the server, which sees real sizes.
func (s solver) fitKnowsBetter(c candidate) bool {
	return s.fitMayChoose() && (s.Estimator == nil || c.guessed())
}

// fitTarget is what the server's --fit leaves free on the i-th device.
func fitTarget(spec llama.Spec, i int) bytesize.Bytes {
	if len(spec.FitTarget) == 0 {
		return 0
	}
	return spec.FitTarget[min(i, len(spec.FitTarget)-1)]
}
