package planner

import (
	"cmp"
	"slices"

	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

const (
	// usefulContext is where an unset context stops shrinking and weights leave the GPU instead,
	// on a build that has no --fit-ctx to say so.
	usefulContext = 4096
	// crampedContext is so small that the margin yields before an unset context goes below it.
	crampedContext = 1024
)

// choose fills in what the user left unset, and reports whether the result may be launched.
func (s solver) choose() (candidate, bool) {
	s.cachesLater = true
	typed := s.estimate(s.Launch.Spec)
	for _, st := range slices.Concat(margins, []standard{{margin: 1, caution: 1, lenientHost: true}, unrefuted}) {
		if c, ok := s.under(st).chooseFor(typed); ok {
			return s.sizeCaches(s.under(st).leaveRoom(c)), true
		}
	}
	return s.place(s.modest(typed).spec), false
}

// chooseFor gives up an unset context first, as the server's own --fit does, then experts, then
// layers. Whatever that placement leaves over goes back into the context.
func (s solver) chooseFor(typed candidate) (candidate, bool) {
	if s.lenientHost || len(typed.spec.Unmodelled) > 0 && typed.guessed() && !s.fits(s.place(typed.spec)) {
		typed = s.modest(typed) // memory that may not be there is no place for a large context
	}
	modest := s.modest(typed)
	good := func(c candidate) bool {
		// A larger context is not worth pushing the weights out of the page cache.
		return s.fits(c) && (c.Context <= modest.Context || c.Host.KV == 0 || s.weightsStayInRAM(c))
	}
	c := s.place(typed.spec)
	if good(c) {
		return c, true
	}
	if s.typed(llama.Context) {
		return s.makeRoom(typed)
	}
	floor := modest.Context
	if c, _ = s.offload(modest); !s.fits(c) {
		floor = s.leastContext(typed)
	}
	spec := typed.spec
	spec.GPULayers, spec.CPUExperts = c.spec.GPULayers, c.spec.CPUExperts
	c, ok := s.mildest(spec, contextMoves(typed, floor, contextUnit), good)
	if ok || s.margin > 0 {
		return c, ok
	}
	c.spec.TensorSplit = spec.TensorSplit
	return s.narrow(c)
}

// makeRoom finds room for a typed context.
func (s solver) makeRoom(typed candidate) (candidate, bool) {
	// If the layers are typed too and it fits, the margin alone is no reason to change it.
	if !s.typed(llama.GPULayers) || !s.under(tight).fits(s.under(tight).place(typed.spec)) {
		if c, ok := s.narrow(typed); ok {
			return c, true
		}
	}
	c, _ := s.offload(typed)
	return c, s.fits(c)
}

// narrow lowers an unset micro-batch as far as the ladder may, if that is all it takes to fit.
func (s solver) narrow(from candidate) (candidate, bool) {
	if s.typed(llama.UBatch) {
		return from, false
	}
	floor := from.spec.UBatch
	switch {
	case slices.Contains(s.Policy.Allow, stepSmallMicroBatch):
		floor = smallMicroBatch
	case slices.Contains(s.Policy.Allow, stepMicroBatch):
		floor = cheapMicroBatch
	}
	return s.mildest(from.spec, s.microBatchMoves(from, floor), s.fits)
}

// modest is typed with an unset context at the size below which weights leave the GPU instead.
func (s solver) modest(typed candidate) candidate {
	floor := cmp.Or(s.Policy.MinContext, typed.spec.FitContext, usefulContext)
	if floor = roundUp(floor, contextUnit*typed.streams()); s.typed(llama.Context) || floor >= typed.Context {
		return typed
	}
	typed.spec.Context = floor
	return s.estimate(typed.spec)
}

// leastContext is how small an unset context may get when nothing else can give.
func (s solver) leastContext(typed candidate) int {
	switch {
	case s.Policy.MinContext > 0 || s.typed(llama.FitContext):
		return s.modest(typed).Context
	case s.margin > 0:
		return crampedContext
	}
	return contextUnit
}

// offload moves as little as it can to the CPU, if the user left that open, until the devices
// have room. A user who placed some tensors has had their say on experts.
func (s solver) offload(from candidate) (candidate, bool) {
	devicesFit := func(c candidate) bool { return s.deviceDeficit(c) == 0 }
	spec := from.spec
	c := s.place(spec)
	if devicesFit(c) || s.typed(llama.GPULayers) {
		return c, devicesFit(c)
	}
	if moves := s.expertMoves(c, !s.typed(llama.TensorSplit)); len(moves) > 0 && !s.typed(llama.Overrides) {
		if c, ok := s.mildest(spec, moves, devicesFit); ok {
			return c, true
		}
		spec = moves[len(moves)-1].on(spec)
	}
	return s.mildest(spec, layerMoves(from, 0), devicesFit)
}

// sizeCaches shrinks the host's caches, unless they were typed, to the room that c leaves them.
func (s solver) sizeCaches(c candidate) candidate {
	s.standard = comfortable
	if !s.cachesFit(c) {
		fits := s.cachesFitBeside(c)
		s.cachesLater = true
		c, _ = s.mildest(c.spec, s.cacheMoves(c, s.Launch.Spec.Typed), fits)
	}
	return c
}

func (s solver) cachesFit(c candidate) bool { return s.cachesFitBeside(c)(c) }

// cachesFitBeside returns the test of whether full caches fit in the host, without pushing out weights that c keeps there.
func (s solver) cachesFitBeside(c candidate) func(candidate) bool {
	s.cachesLater = true
	var weights bytesize.Bytes
	if s.weightsStayInRAM(c) {
		weights = c.Host.Mapped
	}
	return func(c candidate) bool { return s.hostSlack(c.Host.Peak()+weights) >= 0 }
}
