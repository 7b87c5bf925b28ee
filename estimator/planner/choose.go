package planner

import (
	"cmp"
	"slices"

	"llama-warden/estimator"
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
	if c, ok := s.chooseAtBest(); ok {
		return c, true
	}
	s.cachesLater = true
	typed := s.upToWanted()
	if s.mightFit(typed) {
		for _, st := range slices.Concat(margins[1:], []standard{{margin: 1, caution: 1, lenientHost: true}, unrefuted}) {
			if c, ok := s.under(st).chooseFor(typed); ok {
				return s.sizeCaches(s.under(st).batchInputs(c)), true
			}
		}
	}
	return s.place(s.modest(typed).spec), false
}

// mightFit is false if no choice leaves room even for the weights and the caches.
func (s solver) mightFit(typed candidate) bool {
	s.standard, s.bounding = unrefuted, true
	_, ok := s.chooseFor(typed)
	return ok
}

// chooseAtBest is choose where the whole margin can be kept. Each step may use what the ones before have left.
func (s solver) chooseAtBest() (candidate, bool) {
	s.standard, s.cachesLater = comfortable, true
	return s.quickly(solver.chooseInOrder)
}

func (s solver) chooseInOrder() (candidate, bool) {
	typed := s.upToWanted()
	c, ok := s.fastest(typed)
	if ok && !c.guessed() {
		s.keepsLayers = c.GPULayers == c.Layers // a dense part that is whole stays whole
		c = s.batchPrompts(typed, s.lengthen(typed, c))
	} else if c, ok = s.chooseFor(typed); !ok {
		return c, false
	}
	return s.sizeCaches(s.batchInputs(s.extend(c))), true
}

// upToWanted is the launch as typed, with no more of an unset context than is worth paying for.
func (s solver) upToWanted() candidate {
	typed := s.roughly(s.Launch.Spec)
	if len(typed.spec.Unmodelled) > 0 && typed.guessed() && !s.fits(s.place(typed.spec)) {
		return s.modest(typed) // memory that may not be there is no place for a large context
	}
	if want := s.wantedContext(typed); !s.typed(llama.Context) && want < typed.Context {
		return s.resized(typed, want)
	}
	return s.estimate(typed.spec)
}

// fastest finds the fastest placement that has room for a useful context. It gives up an unset context first, as
// the server's own --fit does.
func (s solver) fastest(typed candidate) (candidate, bool) {
	c := s.place(typed.spec)
	switch {
	case s.fits(c) && (s.typed(llama.Context) || s.affords(c, s.modest(typed).Context)):
		return c, true
	case s.typed(llama.Context):
		return s.makeRoom(typed)
	}
	c, _ = s.offload(s.modest(typed))
	return c, s.fits(c)
}

// chooseFor is fastest, with whatever that leaves over given back to the context.
func (s solver) chooseFor(typed candidate) (candidate, bool) {
	if s.lenientHost {
		typed = s.modest(typed)
	}
	c, ok := s.fastest(typed)
	if s.typed(llama.Context) {
		return c, ok
	}
	floor := s.modest(typed).Context
	if !ok {
		floor = s.leastContext(typed)
	}
	if c, ok = s.fill(typed, c, floor); ok || s.margin > 0 {
		return c, ok
	}
	return s.narrow(s.withOpenSplit(c))
}

// affords reports whether c fits. A context beyond floor is not worth pushing the weights out of the page cache.
func (s solver) affords(c candidate, floor int) bool {
	return s.fits(c) && (c.Context <= floor || c.Host.KV == 0 || s.weightsStayInRAM(c))
}

// fill gives an unset context all the room that the placement of c leaves, between floor and what typed has.
func (s solver) fill(typed, c candidate, floor int) (candidate, bool) {
	if s.typed(llama.Context) {
		return c, s.fits(c)
	}
	spec, modest := s.withOpenSplit(c).spec, max(floor, s.modest(typed).Context)
	spec.Context = typed.spec.Context
	return s.mildest(spec, contextMoves(typed, floor, contextUnit), func(c candidate) bool { return s.affords(c, modest) })
}

// withOpenSplit takes back a split that was chosen for c, so that a variation of it gets one of its own.
func (s solver) withOpenSplit(c candidate) candidate {
	c.spec.TensorSplit = s.Launch.Spec.TensorSplit
	return c
}

// makeRoom finds room for a typed context.
func (s solver) makeRoom(typed candidate) (candidate, bool) {
	// If the layers are typed too and it fits, the margin alone is no reason to change it.
	if s.typed(llama.GPULayers) && s.under(tight).fits(s.under(tight).place(typed.spec)) {
		return s.place(typed.spec), false
	}
	if c, ok := s.narrow(typed); ok {
		return c, true
	}
	if moves := s.spareSlotMoves(typed); len(moves) > 0 && !s.mayMoveExperts(typed) {
		c, ok := s.mildest(typed.spec, moves, s.fits)
		if !ok {
			c, ok = s.narrow(s.withOpenSplit(c))
		}
		if ok {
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

// offload gives up as little as it can until the devices have room: experts, then slots, then layers, of those
// that the user left open.
func (s solver) offload(from candidate) (candidate, bool) {
	devicesFit := func(c candidate) bool { return s.deviceDeficit(c) == 0 }
	spec := from.spec
	c := s.place(spec)
	if devicesFit(c) {
		return c, true
	}
	var experts []move
	if s.mayMoveExperts(c) {
		experts = s.expertMoves(c, !s.typed(llama.TensorSplit))
	}
	slots := s.spareSlotMoves(c)
	var ok bool
	for _, moves := range [][]move{experts, slots} {
		if c, ok = s.mildest(spec, moves, devicesFit); ok {
			return c, true
		}
		spec = s.withOpenSplit(c).spec
	}
	if s.typed(llama.GPULayers) || s.keepsLayers {
		return c, false
	}
	if c, ok = s.mildest(spec, layerMoves(from, 0), devicesFit); !ok {
		return c, false
	}
	spec.GPULayers, spec.Slots = c.spec.GPULayers, from.spec.Slots // a layer is large, and may leave room for some
	return s.mildest(spec, slots, devicesFit)
}

// mayMoveExperts is false once the user has placed layers or tensors: they have had their say.
func (s solver) mayMoveExperts(c candidate) bool {
	return !s.typed(llama.GPULayers|llama.Overrides) && slices.ContainsFunc(c.Offloaded, func(l estimator.Layer) bool { return l.Experts > 0 })
}

// spareSlotMoves drops slots that nobody asked for, if they have memory of their own: a window or a recurrent state.
func (s solver) spareSlotMoves(from candidate) []move {
	const worthwhile = 16 * bytesize.MiB
	if s.typed(llama.Slots) || !from.spec.UnifiedKV || from.spec.SlotLimit > 0 || from.SlotBytes < worthwhile {
		return nil
	}
	return slotMoves(from, 0)
}
