package planner

import (
	"cmp"
	"slices"

	"llama-warden/estimator"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

// contextUnit is what llama.cpp rounds each stream of the context up to.
const contextUnit = 256

// contextMoves lowers the context of from to floor, in multiples of unit for each stream.
func contextMoves(from candidate, floor, unit int) []move {
	const mostMoves = 4096
	floor = roundUp(floor, contextUnit*from.streams())
	if floor >= from.Context {
		return nil
	}
	for unit *= from.streams(); from.Context/unit > mostMoves; {
		unit *= 2
	}
	var sizes []int
	for size := (from.Context - 1) / unit * unit; size > floor; size -= unit {
		sizes = append(sizes, size)
	}
	return movesTo(append(sizes, floor), func(spec *llama.Spec, size int) { spec.Context = size })
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// countdown lists the numbers below from, down to floor.
func countdown(from, floor int) []int {
	var numbers []int
	for n := from - 1; n >= floor; n-- {
		numbers = append(numbers, n)
	}
	return numbers
}

// layerMoves takes layers off the GPUs until floor are left.
func layerMoves(from candidate, floor int) []move {
	return movesTo(countdown(from.GPULayers, floor), func(spec *llama.Spec, n int) { spec.GPULayers = n })
}

// expertMoves sends the experts of one more block to the CPU each time. While the split is open
// it can follow them, so they go in order. Otherwise each comes from the device that is shortest.
func (s solver) expertMoves(from candidate, splitOpen bool) []move {
	layers := slices.DeleteFunc(slices.Clone(from.Offloaded), func(l estimator.Layer) bool { return l.Experts == 0 })
	slack := make([]bytesize.Bytes, len(from.Devices))
	for i := range slack {
		slack[i] = s.slack(from, i)
	}
	var sets [][]int
	for blocks := from.spec.CPUExperts; len(layers) > 0; {
		next := layers[0]
		if !splitOpen {
			next = slices.MinFunc(layers, func(a, b estimator.Layer) int { return cmp.Compare(slack[a.Device], slack[b.Device]) })
		}
		layers = slices.DeleteFunc(layers, func(l estimator.Layer) bool { return l == next })
		slack[next.Device] += next.Experts
		blocks = append(slices.Clone(blocks), next.Block)
		slices.Sort(blocks)
		sets = append(sets, blocks)
	}
	return movesTo(sets, func(spec *llama.Spec, blocks []int) { spec.CPUExperts = blocks })
}

// cacheMoves shrinks the prompt cache and the checkpoints in proportion, apart from those in keep.
func (s solver) cacheMoves(from candidate, keep llama.Options) []move {
	const parts = 32
	cache := from.spec.CacheRAM != 0 && !keep.Has(llama.CacheRAM)
	checkpoints := from.Host.Checkpoints > 0 && !keep.Has(llama.Checkpoints)
	if !cache && !checkpoints {
		return nil
	}
	// Halving, where the room itself would do, keeps the sizes round and the same from run to run.
	available, _ := s.HostAvailable()
	size := from.spec.CacheRAM
	if size < 0 {
		size = bytesize.TiB
	}
	for size/2 > max(available, bytesize.GiB) {
		size /= 2
	}
	return movesTo(countdown(parts, 0), func(spec *llama.Spec, n int) {
		if cache {
			spec.CacheRAM = size * bytesize.Bytes(n) / parts / bytesize.MiB * bytesize.MiB
		}
		if checkpoints {
			spec.Checkpoints = (from.spec.Checkpoints*n + parts - 1) / parts
		}
	})
}

// microBatchMoves halves the micro-batch until it is floor. Some inputs must fit in one: all that
// is embedded, and for some projectors an image.
func (s solver) microBatchMoves(from candidate, floor int) []move {
	if from.spec.Embeddings || !s.model.Causal || s.model.Projector {
		return nil
	}
	var sizes []int
	for size := from.spec.UBatch; size > floor; {
		size = max(size/2, floor)
		sizes = append(sizes, size)
	}
	return movesTo(sizes, func(spec *llama.Spec, size int) { spec.UBatch = min(spec.UBatch, size) })
}

// slotMoves drops slots. Each of those left keeps its share of the context, or more if the whole
// would fall below floor.
func slotMoves(from candidate, floor int) []move {
	return movesTo(countdown(from.Slots, 1), func(spec *llama.Spec, slots int) {
		if !spec.UnifiedKV {
			context := roundUp(cmp.Or(spec.Context, from.Context), contextUnit*from.Slots)
			spec.Context = min(context, roundUp(max(context/from.Slots*slots, floor), contextUnit*slots))
		}
		spec.Slots = slots
	})
}

// when makes m the only move of a step, if it applies.
func when(applies bool, m move) []move {
	if !applies {
		return nil
	}
	return []move{m}
}
