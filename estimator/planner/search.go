package planner

import (
	"math"

	"llama-warden/llama"
)

// A move edits a spec. Moves come in lists, from the mildest to the most drastic, and each
// starts from the same spec.
type move func(*llama.Spec)

func (m move) on(spec llama.Spec) llama.Spec {
	m(&spec)
	return spec
}

// movesTo makes a move of each value.
func movesTo[Value any](values []Value, set func(*llama.Spec, Value)) []move {
	moves := make([]move, len(values))
	for i, value := range values {
		moves[i] = func(spec *llama.Spec) { set(spec, value) }
	}
	return moves
}

// mildest returns the result of the first of moves that is good. If none is, it returns the
// result of the last.
func (s solver) mildest(from llama.Spec, moves []move, good func(candidate) bool) (candidate, bool) {
	c, _, found := s.least(len(moves), good, func(depth int) candidate {
		if depth == 0 {
			return s.place(from)
		}
		return s.place(moves[depth-1].on(from))
	})
	return c, found
}

// least finds the least depth, up to deepest, at which a launch is good, and returns that launch.
// If there is none, it returns the deepest.
//
// Memory falls almost in proportion to the depth. So the search starts where that says the devices have room, aims
// again while the launches that it finds lack memory, strides until it has passed the answer, and bisects the rest.
func (s solver) least(deepest int, good func(candidate) bool, at func(depth int) candidate) (best candidate, depth int, found bool) {
	first := at(0)
	if good(first) {
		return first, 0, true
	}
	best = at(deepest)
	if !good(best) {
		return best, deepest, false
	}
	probe, stride := deepest/2, deepest
	if lack, spare := -s.totalSlack(first), s.totalSlack(best); lack > 0 && spare >= 0 {
		probe, stride = int(math.Ceil(float64(deepest)*float64(lack)/float64(lack+spare))), 1
	}
	aims, lack := 3, s.deviceDeficit(first)
	for bad := 0; deepest-bad > 1; stride *= 2 {
		probe = min(max(probe, bad+1), deepest-1)
		c := at(probe)
		if good(c) {
			best, deepest = c, probe
			probe = max(probe-stride, (bad+deepest)/2)
			continue
		}
		left, moved := s.deviceDeficit(c), probe-bad
		bad, probe = probe, min(probe+stride, (probe+deepest)/2)
		if aims > 0 && 0 < left && left < lack {
			aims, probe, stride = aims-1, bad+int(math.Ceil(float64(moved)*float64(left)/float64(lack-left))), 1
		}
		lack = left
	}
	return best, deepest, true
}
