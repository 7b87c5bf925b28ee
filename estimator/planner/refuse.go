package planner

import (
	"cmp"
	"slices"
	"strings"

	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

// refuse is the plan for c, which does not fit.
func (s solver) refuse(c candidate, asked llama.Spec, fitsAlone bool) Plan {
	shortfall := s.shortfall(c)
	shortfall.HeldByOthers = fitsAlone
	p := Plan{
		Verdict: Refused, Launch: s.Launch, Footprint: c.Footprint, Asked: asked,
		Warnings: s.traps(c), Shortfall: &shortfall, Alternatives: s.alternatives(c),
	}
	if shortfall.Device != HostDevice && !s.typed(llama.GPULayers) {
		if offloaded, ok := s.under(tight).offload(c); ok && s.under(tight).hostDeficit(offloaded) > 0 {
			p.Warnings = append(p.Warnings, s.hostShortage("moving the excess to the CPU would need", s.hostNeed(offloaded)))
		}
	}
	return p
}

// shortfall names the memory that c lacks most, going by certain figures where they show a lack.
func (s solver) shortfall(c candidate) Shortfall {
	sure, plain := s.under(unrefuted), s.under(tight)
	available, _ := s.HostAvailable()
	worst := Shortfall{Device: HostDevice, Need: plain.hostNeed(c), Available: available}
	worstSlack := sure.hostSlack(sure.hostNeed(c))
	for i, u := range c.Devices {
		if slack := sure.slack(c, i); slack < worstSlack {
			available, _ := s.Available(u.Device)
			worst, worstSlack = Shortfall{Device: u.Device.Name, Need: available - plain.slack(c, i), Available: available}, slack
		}
	}
	return worst
}

// alternatives lists launches like from that fit: each step that is enough by itself, or failing
// that a few together. The operator's floors and allowed steps do not bind advice.
func (s solver) alternatives(from candidate) []Alternative {
	s.cachesLater = !s.typed(llama.CacheRAM | llama.Checkpoints)
	d := descent{solver: s, from: s.withGPUKernel(from), minContext: contextUnit}
	if !s.typed(llama.TensorSplit) {
		d.from.spec.TensorSplit = nil
	}
	var found []Alternative
	offer := func(steps ...Step) {
		d.steps = steps
		c, ok := d.solve()
		if !ok {
			return
		}
		a := s.alternative(from, c)
		if len(a.Flags) > 0 && !slices.ContainsFunc(found, func(b Alternative) bool { return slices.Equal(a.Flags, b.Flags) }) {
			found = append(found, a)
		}
	}
	// Advice opens with the steps that the ladder leaves to a person: they cost the least speed.
	for _, step := range slices.Concat([]Step{stepSplit}, stepsWhere(func(r rung) bool { return r.optIn }), DefaultSteps()) {
		offer(step)
	}
	if d.minContext = usefulContext * from.streams(); len(found) < 2 {
		offer(stepSplit, stepFlashAttn, stepQuantizeKV, stepContext)
	}
	for _, d.mayPage = range []bool{false, true} {
		if len(found) == 0 {
			offer(DefaultSteps()...)
		}
	}
	if len(found) == 0 && len(from.Devices) > 0 {
		spec := withoutGPUs(d.from.spec)
		spec.HideCards = false
		if c := s.estimate(spec); s.under(tight).fits(c) && s.weightsStayInRAM(c) {
			found = append(found, s.alternative(from, c))
		}
	}
	if spec := d.from.spec; !spec.Mmap && s.under(tight).hostDeficit(from) > 0 {
		spec.Mmap = true // the kernel can reclaim mapped weights
		d.from = s.estimate(spec)
		offer(stepSplit, stepContext)
	}
	return found
}

// withGPUKernel swaps KV types that send attention to the CPU for the nearest that do not, so that
// no advice leads into that trap.
func (s solver) withGPUKernel(c candidate) candidate {
	if !c.FlashAttnUnsupported {
		return c
	}
	spec, nearest := c.spec, "q8_0"
	if strings.Contains(spec.CacheK, "q4") {
		nearest = "q4_0"
	}
	spec.CacheK, spec.CacheV = nearest, nearest
	if swapped := s.estimate(spec); !swapped.FlashAttnUnsupported && swapped.Invalid == "" {
		return swapped
	}
	return c
}

func (s solver) alternative(from, c candidate) Alternative {
	var prices []string
	for _, change := range adjustments(from, c) {
		if change.givesUp != "" {
			prices = append(prices, change.givesUp)
		}
	}
	if c.Host.Mapped > from.Host.Mapped && !s.under(tight).weightsStayInRAM(c) {
		prices = append(prices, "much speed: RAM cannot hold the weights, so they are read from disk")
	}
	// The warden sizes the caches and pins the result by itself, so those flags need not be shown.
	return Alternative{
		Launch: s.Launch.With(s.pinned(s.sizeCaches(c))), Flags: s.Launch.Diff(c.spec),
		GivesUp: cmp.Or(strings.Join(prices, "; "), "nothing"),
	}
}

func (s solver) hostShortage(what string, need bytesize.Bytes) string {
	available, _ := s.HostAvailable()
	return what + " " + need.String() + " of host RAM, and " + available.String() + " is available"
}
