package estimator

import (
	"math/bits"
	"slices"

	"llama-warden/estimator/model"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
	"llama-warden/llama/gguf"
)

// Under -sm tensor the scheduler sees one device, which stands for them all. Each real one holds a share of the
// weights and caches, and a whole compute buffer.

// pairStaging is what ggml's own all-reduce takes on each of two cards.
const pairStaging = 32 * bytesize.MiB

func (r *run) joined() bool { return r.spec.SplitMode == llama.SplitTensor && len(r.accounts) > 0 }

// places is the number of devices that the scheduler sees.
func (r *run) places() int {
	if r.joined() {
		return 1
	}
	return len(r.accounts)
}

// placeOf is the one of those that the i-th account belongs to.
func (r *run) placeOf(i int) int { return min(i, r.places()-1) }

// tensorSplit is even unless it was typed: free memory plays no part.
func (r *run) tensorSplit() []float32 {
	split := r.typedShares()
	if slices.Max(split) == 0 {
		return slices.Repeat([]float32{1}, len(split))
	}
	return split
}

func (r *run) chargeShares(w *model.Weight, sizes []int64) {
	shares := r.WeightShares(w, r.shares)
	for i, a := range r.accounts {
		size := onDevice(w.Tensor)
		if shares != nil {
			size = int64(float64(size) * shares[i])
		}
		if sizes[i] += size; w.Layer < r.Blocks() {
			a.blocks += bytesize.Bytes(size)
		}
	}
}

// chargeAllReduce adds the buffers through which the devices add up their partial results. NCCL's own are unknown.
func (r *run) chargeAllReduce() {
	n := len(r.accounts)
	if !r.joined() || n == 1 {
		return
	}
	ownKernel := n == 2 && !slices.ContainsFunc(r.accounts, func(a *account) bool { return !a.card.ReducesInPairs() })
	for _, a := range r.accounts {
		a.buffer(&a.Scratch, gguf.F32.Bytes(r.LargestSum()), bytesize.Bytes(bits.Len(uint(n-1))))
		if ownKernel {
			a.Scratch += pairStaging
			a.Unlikely += pairStaging // a build with NCCL does without
		}
	}
}
