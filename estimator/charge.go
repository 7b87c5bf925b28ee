package estimator

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"llama-warden/estimator/cuda"
	"llama-warden/estimator/ggml"
	"llama-warden/estimator/model"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
	"llama-warden/llama/gguf"
)

// onDevice is the size of a weight in a device's buffer.
func onDevice(t *gguf.Tensor) int64 {
	return ggml.Pad(int64(t.Size)+cuda.Padding(t.Type, t.Shape[0]), ggml.DeviceAlignment)
}

// weightSizes is what every estimate would otherwise work out for each weight.
type weightSizes struct {
	onDevice []int64
	unknown  []gguf.Type
}

func sizeWeights(weights []*model.Weight) (sizes weightSizes) {
	for _, w := range weights {
		sizes.onDevice = append(sizes.onDevice, onDevice(w.Tensor))
		if !w.Type.Known() && !slices.Contains(sizes.unknown, w.Type) {
			sizes.unknown = append(sizes.unknown, w.Type)
		}
	}
	return sizes
}

func (r *run) chargeWeights() {
	r.layers = make([]Layer, len(r.Layers))
	sizes := make([]int64, len(r.accounts))
	for _, kind := range r.sizes.unknown {
		r.tally.doubt(compute, fmt.Sprintf("the estimator does not know the tensors of %v", kind))
	}
	for i, w := range r.Weights {
		home := r.Homes[i]
		switch {
		case !r.Loads(w.Layer, r.predicting):
			continue
		case home == ggml.Host:
			r.chargeHostWeight(w)
			continue
		}
		size := r.sizes.onDevice[i]
		if w.Layer != model.InputLayer && home == r.Layers[w.Layer] {
			r.layers[w.Layer].Bytes += bytesize.Bytes(size)
			if w.Expert {
				r.layers[w.Layer].Experts += bytesize.Bytes(size)
			}
		}
		if r.joined() {
			r.chargeShares(w, sizes)
			continue
		}
		if r.sliced(w.Shape) {
			r.chargeSlices(w)
			continue
		}
		sizes[home] += size
		if w.Layer < r.Blocks() {
			r.accounts[home].blocks += bytesize.Bytes(size)
		}
	}
	for i, a := range r.accounts {
		a.buffer(&a.Model, sizes[i], 1)
	}
}

// chargeExpertCache adds the cache for experts that are on the host, which is divided as the layers are.
func (r *run) chargeExpertCache() {
	if r.spec.ExpertCache <= 0 || !slices.ContainsFunc(r.Weights, func(w *model.Weight) bool { return w.Expert && r.Homes[w.Index] == ggml.Host }) {
		return
	}
	for i, a := range r.accounts {
		a.buffer(&a.Model, int64(float64(r.spec.ExpertCache)*r.share(i)), 1)
	}
}

// sliced reports whether -sm row gives every device a share of a weight of this shape.
func (r *run) sliced(shape ggml.Shape) bool {
	return r.spec.SplitMode == llama.SplitRow && shape[1] > 1 && shape[2] == 1 && r.accounts[0].Device.usesCUDACode()
}

// chargeSlices deals out the rows of a matrix in whole tiles. Each slice is an allocation of its own.
func (r *run) chargeSlices(w *model.Weight) {
	const tile = 128
	rows, taken, bound := w.Shape[1], int64(0), float32(0)
	for i, a := range r.accounts {
		bound += r.shares[i]
		end := min(max(int64(float32(rows)*bound)/tile*tile, taken), rows)
		if i == len(r.accounts)-1 {
			end = rows
		}
		a.buffer(&a.Model, int64(w.Size)/rows*(end-taken), 1)
		taken = end
	}
}

// chargeContext adds the caches, compute buffers and pools of a context that never has more outputs than that.
// Any prompt exercises the main context, but only some exercise a draft.
func (r *run) chargeContext(outputs int64, main bool) {
	if r.joined() && r.spec.FlashAttn == llama.Off && !r.tally.build.Newer() {
		r.tally.summary.Invalid = "--split-mode tensor needs flash attention, which is off"
	}
	if reason := r.Invalid(); reason != "" && r.tally.summary.Invalid == "" && (r.spec.FlashAttn == llama.Off || r.tally.doubted == 0) {
		r.tally.summary.Invalid = reason
	}
	r.chargeCaches()
	switch {
	case r.tally.noGraphs:
	case r.tally.sketches != nil:
		r.chargeSketch(outputs, main)
	default:
		r.chargeGraphs(outputs, main)
	}
}

func (r *run) chargeGraphs(outputs int64, main bool) {
	s := r.scheduler()
	pools, prompt := make([]cuda.Pool, len(r.accounts)), r.Prompt(1, r.tally.depth)
	if reservation := r.Reservation(outputs); r.tally.sketches != nil && r.Resembles(reservation, prompt) && reservation.Outputs <= cuda.SmallQuantBatch {
		r.chargeCompute(s, outputs, func(g *ggml.Graph) { r.draw(g, false, pools) })
	} else {
		r.chargeCompute(s, outputs)
		r.serve(s, prompt, false, pools)
	}
	r.chargePools(s, pools, outputs, main)
	r.chargeAllReduce()
}

// chargeCompute shows the reserved graph to any readers.
func (r *run) chargeCompute(s ggml.Scheduler, outputs int64, readers ...func(*ggml.Graph)) {
	if r.tally.allLogits {
		outputs = r.MicroBatch
	}
	r.tally.pipelined = r.tally.pipelined || s.Pipelined
	blocks := r.blocks(r.Sample)
	if s.Pipelined && r.Flash && r.flashUnsupported {
		blocks = r.All() // every trip to the CPU and back leaves copies that last
	}
	reservation, prompt := r.Reservation(outputs), r.Prompt(1, math.MaxInt32)
	// A graph of another form is allocated afresh, and its holes can add up to more.
	// A sketch does without, unless the difference can be large.
	reshaped := (r.Recurrent() || !r.Pinned || r.overridden()) && !prompt.SameShape(reservation)
	var served ggml.Buffers
	var serving sync.WaitGroup
	if reservation.Unpinned || r.PicksBlocks() || reshaped && r.tally.sketches == nil {
		serving.Go(func() { served = r.Reserve(s, prompt, blocks) })
	}
	reserved := r.Reserve(s, reservation, blocks, readers...)
	if serving.Wait(); served == nil {
		served = reserved
	}
	shown := served
	if r.sees {
		prompt.Embedded = true
		shown = r.Reserve(s, prompt, blocks)
	}
	for i, a := range r.accounts {
		place := ggml.Place(r.placeOf(i))
		forImages := bytesize.Bytes(max(shown.At(place)-max(served.At(place), reserved.At(place)), 0))
		a.Scratch, a.Unlikely = a.Scratch+forImages, a.Unlikely+forImages
		a.buffer(&a.Compute, reserved.At(place), r.copies)
		a.Scratch += r.copies * bytesize.Bytes(max(served.At(place)-reserved.At(place), 0))
	}
	r.tally.summary.Host.Compute += r.copies * bytesize.Bytes(reserved.At(ggml.Host))
}

func (r *run) chargeCaches() {
	sums := make([]model.Cache, len(r.accounts))
	for i := range r.Blocks() {
		cache, place := r.Cache(i), r.CachePlace(i)
		if place == ggml.Host {
			r.tally.summary.Host.KV += r.copies * bytesize.Bytes(cache.Bytes())
			continue
		}
		if r.copies > 1 {
			r.tally.summary.SlotBytes += bytesize.Bytes(cache.Bytes())
		} else {
			r.tally.summary.SlotBytes += bytesize.Bytes(r.SlotShare(cache))
		}
		if r.layers != nil {
			r.layers[i].Bytes += bytesize.Bytes(cache.Bytes())
		}
		if r.joined() {
			for j, share := range r.CacheShares(i, r.shares) {
				sums[j].Full += int64(float64(cache.Bytes()) * share)
			}
			continue
		}
		sums[place].Full += cache.Full
		sums[place].Window += cache.Window
		sums[place].State += cache.State
	}
	for i, a := range r.accounts {
		for _, size := range [...]int64{sums[i].Full, sums[i].Window, sums[i].State} {
			a.buffer(&a.KV, size, r.copies)
		}
	}
}

// anyKernel is a device whose back end is not modelled. It is taken to pad nothing, and to run everything whose
// tensors are within its limit, if it has one.
type anyKernel struct{ largest bytesize.Bytes }

func (k anyKernel) Supports(t *ggml.Tensor) bool {
	return k.largest == 0 || t.Largest() <= int64(k.largest)
}
func (anyKernel) Size(t *ggml.Tensor) int64 { return t.Bytes() }

func (a *account) backend() ggml.Backend {
	if a.Device.usesCUDACode() {
		return a.card
	}
	return anyKernel{a.Device.LargestTensor}
}

func (r *run) overridden() bool { return len(r.spec.Overrides)+len(r.spec.CPUExperts) > 0 }

func (r *run) scheduler() ggml.Scheduler {
	spec := r.spec
	s := ggml.Scheduler{OpOffload: spec.OpOffload, SinksPullFlash: !r.tally.build.Has(llama.BlockOutputPinned)}
	for _, a := range r.accounts[:r.places()] {
		s.Devices = append(s.Devices, a.backend())
	}
	s.Pipelined = len(r.accounts) > 1 && r.Pinned && spec.SplitMode == llama.SplitLayer && spec.KVOffload &&
		!r.overridden() && !r.tally.unpipelined &&
		!slices.ContainsFunc(r.accounts, func(a *account) bool { return a.Device.Backend == RPC })
	return s
}

// describe records how the main model was set up.
func (t *tally) describe(main *run) {
	f := &t.summary
	f.Context, f.SlotContext, f.Slots, f.Layers = int(main.Total), int(main.SlotTokens()), int(main.Slots), len(main.Layers)
	f.LongestInput = int(main.LongestInput(main.spec))
	f.FlashAttn, f.FlashAttnUnsupported, f.AttentionOnCPU = main.Flash, main.flashUnsupported, main.Flash && main.flashUnsupported
	f.Offloaded = main.layers[:0]
	for i, place := range main.Layers {
		if place != ggml.Host {
			layer := main.layers[i]
			layer.Block, layer.Device = i, slices.Index(t.accounts, main.accounts[place])
			f.Offloaded = append(f.Offloaded, layer)
			for j, a := range main.accounts {
				if main.placeOf(j) == int(place) {
					a.Layers++
				}
			}
		}
	}
	f.GPULayers = len(f.Offloaded)
	if kind := main.Accessory(); kind != "" {
		f.Invalid = "the file given as the model is " + kind
	}
	if main.spec.SplitMode == llama.SplitRow && t.build.First >= int(llama.RowSplitFailsOnCUDA) && f.GPULayers > 0 && main.accounts[0].Device.Backend == CUDA {
		f.Invalid = "this build cannot load a model with --split-mode row on CUDA"
	}
}
