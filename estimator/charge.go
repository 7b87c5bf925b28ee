package estimator

import (
	"fmt"
	"slices"

	"llama-warden/estimator/cuda"
	"llama-warden/estimator/ggml"
	"llama-warden/estimator/model"
	"llama-warden/internal/bytesize"
	"llama-warden/internal/gguf"
	"llama-warden/internal/llama"
)

// onDevice is the size of a weight in a device's buffer.
func onDevice(t *gguf.Tensor) int64 {
	return ggml.Pad(int64(t.Size)+cuda.Padding(t.Type, t.Shape[0]), ggml.DeviceAlignment)
}

func (r *run) chargeWeights() {
	r.layers = make([]Layer, len(r.Layers))
	sizes := make([]int64, len(r.accounts))
	for i, w := range r.Weights {
		home := r.Homes[i]
		if !w.Type.Known() {
			r.ledger.doubt(compute, fmt.Sprintf("the estimator does not know the tensors of %v", w.Type))
		}
		switch {
		case !r.Loads(w.Layer, r.predicting):
			continue
		case home == ggml.Host:
			r.chargeHostWeight(w)
			continue
		}
		size := onDevice(w.Tensor)
		if w.Layer != model.InputLayer && home == r.Layers[w.Layer] {
			if r.layers[w.Layer].Bytes += bytesize.Bytes(size); w.Expert {
				r.layers[w.Layer].Experts += bytesize.Bytes(size)
			}
		}
		if r.slicesMatrices() && w.Shape[1] > 1 && (w.Shape[2] == 1 || r.spec.SplitMode == llama.SplitTensor) {
			r.chargeSlices(w, sizes)
			continue
		}
		if sizes[home] += size; w.Layer < r.Blocks() {
			r.accounts[home].blocks += bytesize.Bytes(size)
		}
	}
	for i, a := range r.accounts {
		a.buffer(&a.Model, sizes[i], 1)
	}
}

// slicesMatrices reports whether every device holds a share of each matrix, instead of whole layers.
func (r *run) slicesMatrices() bool {
	return r.spec.SplitMode == llama.SplitTensor || r.spec.SplitMode == llama.SplitRow && r.accounts[0].Device.usesCUDACode()
}

// chargeSlices deals out the rows of a matrix in whole tiles. Under -sm row each slice is an allocation of its own.
func (r *run) chargeSlices(w *model.Weight, sizes []int64) {
	const tile = 128
	rows, taken, bound := w.Shape[1], int64(0), float32(0)
	for i, a := range r.accounts {
		bound += r.shares[i]
		end := min(max(int64(float32(rows)*bound)/tile*tile, taken), rows)
		if i == len(r.accounts)-1 {
			end = rows
		}
		if size := int64(w.Size) / rows * (end - taken); r.spec.SplitMode == llama.SplitRow {
			a.buffer(&a.Model, size, 1)
		} else {
			sizes[i] += size
		}
		taken = end
	}
}

// chargeContext adds the caches, compute buffers and pools of a context that never has more outputs than that.
// Any prompt exercises the main context, but only some exercise a draft.
func (r *run) chargeContext(outputs int64, main bool) {
	if len(r.accounts) > 1 && r.slicesMatrices() {
		r.ledger.doubt(compute, fmt.Sprintf("compute buffers under --split-mode %v are estimated as if layers were split", r.spec.SplitMode))
	}
	if reason := r.Invalid(); reason != "" && r.ledger.summary.Invalid == "" && (r.spec.FlashAttn == llama.Off || r.ledger.doubted == 0) {
		r.ledger.summary.Invalid = reason
	}
	r.chargeCaches()
	if r.ledger.allLogits {
		outputs = r.MicroBatch
	}
	s, sample := r.scheduler(), r.Sample()
	r.ledger.pipelined = r.ledger.pipelined || s.Pipelined
	buffers := r.reserve(s, r.Reservation(outputs), sample)
	for i, a := range r.accounts {
		a.buffer(&a.Compute, buffers.At(ggml.Place(i)), r.copies)
	}
	r.ledger.summary.Host.Compute += r.copies * bytesize.Bytes(buffers.At(ggml.Host))
	r.chargePools(s, main)
}

func (r *run) chargeCaches() {
	sums := make([]model.Cache, len(r.accounts))
	for i := range r.Blocks() {
		cache, place := r.Cache(i), r.CachePlace(i)
		if place == ggml.Host {
			r.ledger.summary.Host.KV += r.copies * bytesize.Bytes(cache.Bytes())
			continue
		}
		if r.layers != nil {
			r.layers[i].Bytes += bytesize.Bytes(cache.Bytes())
		}
		for j := range sums {
			switch {
			case r.spec.SplitMode == llama.SplitTensor:
				sums[j].Full += int64(float64(cache.Bytes()) * float64(r.shares[j]))
			case j == int(place):
				sums[j] = model.Cache{Full: sums[j].Full + cache.Full, Window: sums[j].Window + cache.Window, State: sums[j].State + cache.State}
			}
		}
	}
	for i, a := range r.accounts {
		for _, size := range [...]int64{sums[i].Full, sums[i].Window, sums[i].State} {
			a.buffer(&a.KV, size, r.copies)
		}
	}
}

// anyKernel is a device whose back end is not modelled. It is taken to run everything, and to pad nothing.
type anyKernel struct{}

func (anyKernel) Supports(*ggml.Tensor) bool { return true }
func (anyKernel) Size(t *ggml.Tensor) int64  { return t.Bytes() }

func (a *account) backend() ggml.Backend {
	if a.Device.usesCUDACode() {
		return a.card
	}
	return anyKernel{}
}

func (r *run) scheduler() ggml.Scheduler {
	spec := r.spec
	s := ggml.Scheduler{OpOffload: spec.OpOffload, SinksPullFlash: !r.ledger.build.Has(llama.BlockOutputPinned)}
	for _, a := range r.accounts {
		s.Devices = append(s.Devices, a.backend())
	}
	s.Pipelined = len(r.accounts) > 1 && r.Pinned && spec.SplitMode == llama.SplitLayer && spec.KVOffload &&
		len(spec.Overrides)+len(spec.CPUExperts) == 0 && !r.ledger.unpipelined &&
		!slices.ContainsFunc(r.accounts, func(a *account) bool { return a.Device.Backend == RPC })
	return s
}

func (r *run) reserve(s ggml.Scheduler, batch model.Batch, blocks []int) ggml.Buffers {
	g := ggml.NewGraph()
	defer g.Release()
	r.Trace(g, batch, blocks)
	s.Assign(g)
	return s.Reserve(g)
}

// chargePools runs the batches that take most from the pools: one slot's longest prompt, then several slots' at once.
func (r *run) chargePools(s ggml.Scheduler, main bool) {
	// With fewer tokens than this for each slot, attention reads a quantized cache directly.
	const fewestTokens = 3
	if len(r.accounts) == 0 {
		return
	}
	pools, blocks := make([]cuda.Pool, len(r.accounts)), r.Distinct()
	serve := func(slots int64) {
		g := ggml.NewGraph()
		defer g.Release()
		r.Trace(g, r.Prompt(slots, r.ledger.depth), blocks)
		s.Assign(g)
		for _, t := range g.Nodes() {
			if p := t.Place(); p != ggml.Host {
				pools[p].Run(r.accounts[p].card, t)
			}
		}
	}
	serve(1)
	alone := slices.Clone(pools)
	if slots := min(r.Slots, r.MicroBatch/fewestTokens); slots > 1 && r.Prompt(slots, r.ledger.depth).Exceeds(r.Prompt(1, r.ledger.depth)) {
		serve(slots)
	}
	if slots := min(r.Slots, r.MicroBatch/cuda.ScanChunk); slots > 1 && slots < r.Slots && r.Recurrent() {
		serve(slots)
	}
	for i, a := range r.accounts {
		sure := &alone[i]
		if !main {
			sure = &cuda.Pool{}
		}
		if !r.Flash && main && !a.Device.LegacyPool {
			a.speculative += bytesize.Bytes(float64(sure.Stacked()) * r.Shortfall())
		}
		r.ledger.chargePool(a, &pools[i], sure, ggml.Pad(r.MicroBatch, model.CellPadding), r.copies)
	}
}

// chargePool adds count pools, each filled step cells at a time. Only as much as sure holds is certain.
func (l *ledger) chargePool(a *account, pool, sure *cuda.Pool, step int64, count bytesize.Bytes) {
	size, sureSize := pool.Stacked(), sure.Stacked()
	if a.Device.LegacyPool && (l.hoarded || !l.build.Has(llama.LegacyPoolFlushes)) {
		beyond := size - sureSize
		sureSize = sure.Cached(step)
		if size = sureSize; beyond > 0 {
			size = pool.Cached(step)
		}
	}
	a.Scratch += count * bytesize.Bytes(size)
	a.speculative += count * bytesize.Bytes(size-sureSize)
	if pool.UsesCuBLAS() && a.Device.usesCUDACode() {
		if a.CuBLAS += count * cuBLASPrior; !sure.UsesCuBLAS() {
			a.speculative += count * cuBLASPrior
		}
	}
}

// describe records how the main model was set up.
func (l *ledger) describe(main *run) {
	f := &l.summary
	f.Context, f.SlotContext, f.Slots, f.Layers = int(main.Total), int(main.SlotTokens()), int(main.Slots), len(main.Layers)
	f.FlashAttn, f.FlashAttnUnsupported, f.AttentionOnCPU = main.Flash, main.flashUnsupported, main.Flash && main.flashUnsupported
	f.Offloaded = main.layers[:0]
	for i, place := range main.Layers {
		if place != ggml.Host {
			layer := main.layers[i]
			layer.Block, layer.Device = i, slices.Index(l.accounts, main.accounts[place])
			f.Offloaded = append(f.Offloaded, layer)
			main.accounts[place].Layers++
		}
	}
	f.GPULayers = len(f.Offloaded)
	if main.spec.SplitMode == llama.SplitRow && l.build.First >= int(llama.RowSplitFailsOnCUDA) && f.GPULayers > 0 && main.accounts[0].Device.Backend == CUDA {
		f.Invalid = "this build cannot load a model with --split-mode row on CUDA"
	}
}
