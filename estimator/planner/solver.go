package planner

import (
	"slices"

	"llama-warden/estimator"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

// A solver searches the variations of one request for those that meet a standard.
type solver struct {
	Request
	standard

	model        estimator.Model
	typedTargets []bytesize.Bytes
	keepsLayers  bool // no more may leave the GPUs
	cachesLater  bool // the caches will be sized to the room that is left

	// Searches under different standards cross the same ground, so results are remembered.
	estimates map[variation]*candidate
	sketch    *sketch
	sketching bool
	bounding  bool             // it counts only what takes no graph to work out
	bias      []bytesize.Bytes // by how much the last sketch fell short on each device
}

// A candidate is a variation and what it would use.
type candidate struct {
	spec llama.Spec
	estimator.Footprint
}

func newSolver(r Request) solver {
	r.Machine.Devices = slices.Clone(r.Machine.Devices)
	for i, d := range r.Machine.Devices {
		r.Machine.Devices[i].Correction = r.Lessons.Memory[d.Name].Correction
	}
	s := solver{Request: r, standard: comfortable}
	if r.Estimator != nil {
		s.model = r.Estimator.Model()
		s.estimates, s.sketch = map[variation]*candidate{}, (&sketch{Estimator: r.Estimator.Sketching()}).withoutFootprints()
	}
	if s.typed(llama.FitTarget) {
		s.typedTargets = r.Launch.Spec.FitTarget
	}
	return s
}

func (s solver) under(st standard) solver {
	s.standard = st
	return s
}

// vacated is s on the same machine with no other program running.
func (s solver) vacated() solver {
	s.Machine.Devices = slices.Clone(s.Machine.Devices)
	for i, d := range s.Machine.Devices {
		if readable(d) && d.Free < d.Total {
			s.Machine.Devices[i].Free = d.Total
			s.estimates = nil
		}
	}
	if s.estimates == nil && s.Estimator != nil {
		s.estimates, s.sketch = map[variation]*candidate{}, s.sketch.withoutFootprints()
	}
	s.Machine.Host.Available = max(s.Machine.Host.Available, s.Machine.Host.Limit)
	return s
}

func (s solver) typed(options llama.Options) bool { return s.Launch.Spec.Typed.Has(options) }

func (s solver) estimate(spec llama.Spec) candidate {
	estimate, known := s.Estimator.Estimate, s.estimates
	switch {
	case s.bounding:
		estimate, known = s.sketch.Floor, s.sketch.floors
	case s.sketching:
		estimate, known = s.sketch.Estimate, s.sketch.footprints
	}
	key := variationOf(spec)
	c, ok := known[key]
	if !ok {
		c = &candidate{spec, estimate(spec, s.Machine.Devices)}
		known[key] = c
	}
	f := c.Footprint
	if c.spec.CacheRAM != spec.CacheRAM || c.spec.Checkpoints != spec.Checkpoints { // these change nothing else
		host := s.sketch.Floor(spec, s.Machine.Devices).Host
		f.Host.PromptCache, f.Host.Checkpoints = host.PromptCache, host.Checkpoints
	}
	if len(s.bias) == len(f.Devices) {
		f.Devices = slices.Clone(f.Devices)
		for i, bias := range s.bias {
			f.Devices[i].Overhead += bias
		}
	}
	return candidate{spec, f}
}

// speed is zero without an estimate.
func (s solver) speed(c candidate) estimator.Speed {
	if c.Layers == 0 {
		return estimator.Speed{}
	}
	key := variationOf(c.spec)
	if _, ok := s.sketch.speeds[key]; !ok {
		s.sketch.speeds[key] = s.sketch.Speed(c.spec, s.Machine)
	}
	return s.sketch.speeds[key]
}

// relative is the speed of to over that of from.
func (s solver) relative(from, to candidate) estimator.Ratio { return s.speed(to).Over(s.speed(from)) }

// floor is a candidate without its compute buffers and pools, which are most of the work.
func (s solver) floor(spec llama.Spec) candidate {
	s.bounding, s.bias = true, nil
	return s.estimate(spec)
}

// streams is the number of parts that the context is cut into.
func (c candidate) streams() int {
	if c.spec.UnifiedKV {
		return 1
	}
	return max(c.Slots, 1)
}

// guessed reports whether a large figure is in doubt: free memory, the weights or the KV cache.
func (c candidate) guessed() bool {
	return slices.ContainsFunc(c.Devices, func(u estimator.Usage) bool {
		return !readable(u.Device) || u.Source == estimator.Header && u.Certain < u.Model+u.KV
	})
}
