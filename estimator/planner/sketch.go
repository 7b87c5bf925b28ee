package planner

import (
	"encoding/binary"
	"maps"
	"math"

	"llama-warden/estimator"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

// A sketch estimates roughly, and many times faster.
type sketch struct {
	*estimator.Estimator
	floors, footprints map[variation]*candidate
	speeds             map[variation]estimator.Speed
}

func (k *sketch) withoutFootprints() *sketch {
	return &sketch{k.Estimator, map[variation]*candidate{}, map[variation]*candidate{}, map[variation]estimator.Speed{}}
}

// forked is s with a copy of its memories, so that it can work beside the original.
func (s solver) forked() solver {
	s.estimates = maps.Clone(s.estimates)
	s.sketch = &sketch{s.sketch.Estimator, maps.Clone(s.sketch.floors), maps.Clone(s.sketch.footprints), maps.Clone(s.sketch.speeds)}
	return s
}

// quickly runs a search on sketches, and checks its answer with an estimate. If the two disagree it searches again,
// allowing for the difference, and at last on estimates alone.
func (s solver) quickly(search func(solver) (candidate, bool)) (candidate, bool) {
	const rounds, wasted = 3, 64 * bytesize.MiB
	rough := s
	rough.sketching = true
	for round := range rounds {
		sketched, ok := search(rough)
		if !ok {
			return sketched, false
		}
		c, near := s.estimate(sketched.spec), true
		bias := make([]bytesize.Bytes, len(c.Devices))
		copy(bias, rough.bias)
		for i, u := range c.Devices {
			miss := u.Peak() - sketched.Devices[i].Peak()
			bias[i], near = bias[i]+miss, near && -miss <= wasted
		}
		// A search may have settled for less than the whole margin.
		if s.deficit(c) <= s.deficit(sketched) && s.under(tight).deviceDeficit(c) == 0 && (near || round > 0) {
			return c, true
		}
		rough.bias = bias
	}
	return search(s)
}

// A variation is all that the planner ever changes in a Spec, but for the host's caches.
type variation struct {
	context, layers, slots, batch, microBatch int
	flashAttn                                 llama.Switch
	cacheK, cacheV, split, experts            string

	unified, mapped, graphs, projectorOffload, drafts, allDevices, noDevices, hidden, typedContext bool
}

func variationOf(spec llama.Spec) variation {
	var split, experts []byte
	for _, share := range spec.TensorSplit {
		split = binary.LittleEndian.AppendUint32(split, math.Float32bits(share))
	}
	for _, block := range spec.CPUExperts {
		experts = binary.AppendVarint(experts, int64(block))
	}
	return variation{
		spec.Context, spec.GPULayers, spec.Slots, spec.Batch, spec.UBatch, spec.FlashAttn,
		spec.CacheK, spec.CacheV, string(split), string(experts),
		spec.UnifiedKV, spec.Mmap, spec.CUDAGraphs, spec.ProjectorOffload, !spec.Draft.IsZero(),
		spec.Devices == nil, len(spec.Devices) == 0, spec.HideCards, spec.Typed.Has(llama.Context),
	}
}

// roughly is estimate for a candidate whose buffers do not matter.
func (s solver) roughly(spec llama.Spec) candidate {
	s.sketching = true
	return s.estimate(spec)
}

// fitsAmply reports whether c would fit with buffers of twice the size, which makes a sketch proof enough.
func (s solver) fitsAmply(c candidate) bool {
	for i, u := range c.Devices {
		if s.slack(c, i) < u.Compute+u.Scratch {
			return false
		}
	}
	return s.fits(c) && s.hostSlack(s.hostNeed(c)+c.Host.Compute) >= 0
}
