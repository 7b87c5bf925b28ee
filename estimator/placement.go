package estimator

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"llama-warden/estimator/cuda"
	"llama-warden/estimator/ggml"
	"llama-warden/estimator/model"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
	"llama-warden/llama/gguf"
)

// loaded is a model with the overrides of its launch already matched, which is slow.
type loaded struct {
	*model.Model
	matches matches
	sizes   weightSizes
}

// matches says which override, if any, decides where each weight goes.
type matches struct {
	overrides  []llama.TensorOverride
	first      []int  // for each weight, an index into overrides, or -1
	unreadable string // a pattern that Go's regular expressions lack the syntax for
}

func load(m *model.Model, overrides []llama.TensorOverride) *loaded {
	return &loaded{m, match(m.Weights, overrides), sizeWeights(m.Weights)}
}

func match(weights []*model.Weight, overrides []llama.TensorOverride) matches {
	m := matches{overrides: overrides, first: slices.Repeat([]int{-1}, len(weights))}
	for i, o := range overrides {
		pattern, err := regexp.Compile(o.Pattern)
		if err != nil {
			m.unreadable = o.Pattern
			continue
		}
		for j, w := range weights {
			if m.first[j] < 0 && pattern.MatchString(w.Name) {
				m.first[j] = i
			}
		}
	}
	return m
}

// A run is one model placed on devices, with a context.
type run struct {
	*model.Context
	tally      *tally
	sizes      weightSizes
	spec       llama.Spec
	accounts   []*account // indexed by ggml.Place
	shares     []float32  // of each account in the split
	layers     []Layer
	classes    []model.Class
	predicting bool           // the blocks for multi-token prediction are loaded
	copies     bytesize.Bytes // how many such contexts there are

	flashUnsupported bool
	sees             bool // it is given the embeddings of a projector
}

func (t *tally) place(m *loaded, spec llama.Spec, predicting bool) *run {
	r := &run{Context: m.NewContext(spec), tally: t, sizes: m.sizes, spec: spec, predicting: predicting, copies: 1}
	for _, d := range t.choose(spec) {
		r.accounts = append(r.accounts, t.open(d))
	}
	if !m.Known {
		t.doubt(caches|compute, fmt.Sprintf("the estimator does not know the architecture %q, and goes by its tensors", m.Architecture))
	}
	if m.Outdated() {
		t.doubt(caches|compute, fmt.Sprintf("the estimator knows the architecture %q only as later builds compute it", m.Architecture))
	}
	if first := m.FirstBuild(); t.build.Last < first {
		// A fork may have it all the same, so the server is left to refuse.
		t.doubt(weights|caches|compute, fmt.Sprintf("this build of llama.cpp is too old to load the architecture %q, which came with b%d", m.Architecture, first))
	}
	if r.TypeK == gguf.F8 || r.TypeV == gguf.F8 {
		t.doubt(compute, "the estimator does not know the kernels for an f8_e4m3 cache")
	}
	r.placeLayers()
	found := m.matches
	if !slices.Equal(found.overrides, spec.Overrides) {
		found = match(m.Weights, spec.Overrides)
	}
	if found.unreadable != "" {
		t.doubt(weights, fmt.Sprintf("the estimator cannot read the tensor override %q", found.unreadable))
	}
	layout := r.layOut(func() layout {
		r.placeWeights(found)
		return layout{r.Homes, r.Classes()}
	})
	r.Homes, r.classes = layout.homes, layout.classes
	r.chooseAttention()
	return r
}

// predictor is a second context on the same weights, for the blocks that predict further tokens.
func (r *run) predictor(spec llama.Spec) *run {
	p := &run{Context: r.NewContext(spec), tally: r.tally, spec: spec, accounts: r.accounts, shares: r.shares, copies: 1}
	p.Layers, p.Homes, p.Pinned, p.Predict = r.Layers, r.Homes, r.Pinned, true
	p.classes = p.Classes()
	p.chooseAttention()
	return p
}

// choose applies -dev and -sm none.
func (t *tally) choose(spec llama.Spec) []Device {
	chosen := t.devices
	if spec.Devices != nil {
		chosen = nil
		for _, name := range spec.Devices {
			if i := slices.IndexFunc(t.devices, func(d Device) bool { return strings.EqualFold(d.Name, name) }); i >= 0 {
				chosen = append(chosen, t.devices[i])
			}
		}
	}
	switch {
	case spec.SplitMode != llama.SplitNone || len(chosen) == 0:
		return chosen
	case spec.MainGPU >= len(chosen):
		t.summary.Invalid = fmt.Sprintf("--main-gpu is %d, but the devices are numbered 0 to %d", spec.MainGPU, len(chosen)-1)
	case spec.MainGPU >= 0:
		return chosen[spec.MainGPU:][:1]
	}
	return nil
}

// placeLayers deals out the layers by count, in float32 as llama.cpp does.
func (r *run) placeLayers() {
	units, asked := r.Blocks()+1, r.spec.GPULayers
	r.Layers = slices.Repeat([]ggml.Place{ggml.Host}, units)
	if asked < 0 {
		asked = units
	}
	if len(r.accounts) == 0 {
		return
	}
	count, first := min(asked, units), max(units-asked, 0)
	if !r.tally.build.Has(llama.OutputLayerFirst) {
		first = max(first-1, 0)
	}
	r.Pinned = count == units

	bounds := r.splitBounds()
	for i := range count {
		at := float32(i) / float32(count)
		r.Layers[first+i] = ggml.Place(slices.IndexFunc(bounds, func(bound float32) bool { return bound > at }))
	}
}

// share is the i-th account's part of the split.
func (r *run) share(i int) float64 {
	var total float32
	for _, share := range r.shares {
		total += share
	}
	return float64(r.shares[i] / total)
}

// typedShares has a share for each device, all zero unless -ts gives some.
func (r *run) typedShares() []float32 {
	shares := make([]float32, len(r.accounts))
	for i, share := range r.spec.TensorSplit[:min(len(shares), len(r.spec.TensorSplit))] {
		if share > 0 { // and so not NaN
			shares[i] = min(share, math.MaxInt64)
		}
	}
	return shares
}

// splitBounds is the running total of the devices' shares, ending in 1.
func (r *run) splitBounds() []float32 {
	if r.joined() {
		r.shares = r.tensorSplit()
		return []float32{1}
	}
	r.shares = r.typedShares()
	if slices.Max(r.shares) == 0 {
		for i, a := range r.accounts {
			r.shares[i] = float32(max(a.Device.Free-a.static(), 1))
		}
	}
	bounds, total := make([]float32, len(r.shares)), float32(0)
	for i, share := range r.shares {
		total += share
		bounds[i] = total
	}
	for i := range bounds {
		bounds[i] /= total
		r.shares[i] /= total
	}
	return bounds
}

func (r *run) placeWeights(found matches) {
	targets := make([]ggml.Place, len(found.overrides))
	for i, o := range found.overrides {
		name, _, _ := strings.Cut(o.Buffer, "[") // "RPC0[host:port]"
		targets[i] = ggml.Place(r.placeOf(slices.IndexFunc(r.accounts, func(a *account) bool { return a.Device.Name == name || a.Device.Name == o.Buffer })))
	}
	moved := make([]bool, len(r.Layers))
	for _, block := range r.spec.CPUExperts {
		if block >= 0 && block < len(moved) {
			moved[block] = true
		}
	}
	r.Homes = make([]ggml.Place, len(r.Weights))
	for i, w := range r.Weights {
		switch {
		case w.Adapts != nil:
			r.Homes[i] = r.Homes[w.Adapts.Index]
		case w.Expert && w.Layer != model.InputLayer && moved[w.Layer]:
			r.Homes[i] = ggml.Host
		case found.first[i] >= 0:
			r.Homes[i] = targets[found.first[i]]
		case w.Layer == model.InputLayer || !cuda.Multiplies(w.Type) || r.tooLarge(w):
			r.Homes[i] = ggml.Host
		default:
			r.Homes[i] = r.Layers[w.Layer]
		}
	}
}

// tooLarge repeats the loader's test of whether a layer's device can use w: it tries a batch of 512 tokens.
func (r *run) tooLarge(w *model.Weight) bool {
	const tokens = 512
	place := r.Layers[w.Layer]
	if place == ggml.Host {
		return false
	}
	limit := r.accounts[place].Device.LargestTensor
	return limit > 0 && max(w.Size, bytesize.Bytes(gguf.F32.Bytes(w.Shape[1]*tokens))) > limit
}

// chooseAttention resolves -fa auto, which is on unless some layer's device has no kernel.
func (r *run) chooseAttention() {
	for i := range r.Blocks() {
		head, attends := r.Head(i)
		if place := r.Layers[i]; attends && place != ggml.Host {
			a := r.accounts[place]
			if a.Device.usesCUDACode() && !a.card.HasFlashKernel(r.TypeK, r.TypeV, head.Key, head.Value, head.Group) {
				r.flashUnsupported = true
			}
		}
	}
	forced := r.spec.FlashAttn == llama.On || r.spec.SplitMode == llama.SplitTensor ||
		r.TypeV.Quantized() && r.tally.build.Has(llama.QuantizedVForcesFlash)
	r.Flash = r.spec.FlashAttn != llama.Off && r.AllowsFlash() && (forced || !r.flashUnsupported)
	if r.Flash && !forced && r.strays(ggml.FlashAttn, 1) {
		r.Flash = false
	}
	const deltaProbe = 16 // tokens
	if r.FusedDelta && r.strays(ggml.DeltaRule, deltaProbe) {
		r.FusedDelta = false
	}
}

// strays repeats llama.cpp's test of a fused operation: in a small batch, does it ever run away from its layer?
// Weights that are left on the host can draw it away even where there is a kernel for it.
func (r *run) strays(op ggml.Op, tokens int64) bool {
	if len(r.accounts) == 0 || r.Pinned && len(r.spec.Overrides) == 0 && r.spec.KVOffload {
		return false
	}
	if r.tally.sketches == nil {
		return r.replayStrays(op, tokens)
	}
	question := strayQuestion{r.outline(1), op}
	question.total, question.microBatch = 0, 0
	return r.tally.sketches.strays.ask(question, func() bool { return r.replayStrays(op, tokens) })
}

func (r *run) replayStrays(op ggml.Op, tokens int64) bool {
	batch := r.Reservation(1)
	batch.Tokens, batch.Outputs, batch.Unpinned = tokens, tokens*batch.Sequences, false
	g := ggml.NewGraph()
	defer g.Release()
	r.Trace(g, batch, r.blocks(r.Distinct))
	r.scheduler().Assign(g)
	return slices.ContainsFunc(g.Nodes(), func(t *ggml.Tensor) bool { return t.Op == op && t.Place() != r.Layers[t.Block] })
}
