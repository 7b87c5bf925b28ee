// Package estimator predicts the memory and the speed of llama-server, from GGUF headers alone.
//
// Weights and caches are arithmetic on tensor shapes. Compute buffers and scratch pools come from
// replaying the model's graph (package model) through ggml's scheduler and allocator (package ggml)
// and the CUDA back end's choice of kernels (package cuda). No size is fitted to measurements.
// The same graphs give the work that each device does, and so the speed.
package estimator

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"llama-warden/estimator/ggml"
	"llama-warden/estimator/model"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
	"llama-warden/llama/gguf"
)

// Files are the headers of everything that a launch loads. Only Model is required.
type Files struct {
	Model, Draft, Projector *gguf.File
	Adapters                []*gguf.File
}

// All lists the files that are there.
func (f Files) All() []*gguf.File {
	all := append([]*gguf.File{f.Model, f.Draft, f.Projector}, f.Adapters...)
	return slices.DeleteFunc(all, func(file *gguf.File) bool { return file == nil })
}

// Unchanged reports whether every file is on disk as it was read.
func (f Files) Unchanged() bool {
	return !slices.ContainsFunc(f.All(), func(file *gguf.File) bool { return !file.Unchanged() })
}

// Download is the size of the files that are still to be downloaded.
func (f Files) Download() (size bytesize.Bytes) {
	for _, file := range f.All() {
		if file.Remote {
			size += file.Size
		}
	}
	return size
}

// Model is what a planner needs to know about a model.
type Model struct {
	Architecture         string
	Blocks, TrainContext int
	Experts              bool // some blocks have experts that can move to the CPU
	Causal               bool // false for encoders, whose input must fit one micro-batch
	Projector            bool // images or sound are encoded too
	Recurrent            bool // some blocks keep a state of fixed size instead of a KV cache
}

// Estimator answers for one set of files on one build. It is safe for concurrent use.
type Estimator struct {
	build       llama.Build
	main, draft *loaded
	projector   *gguf.File
	encoders    []*model.Encoder
	calibration *calibration
	memory      *sketches
	sketches    *sketches // its memory, if it only sketches
}

// New prepares to estimate launch, and variations of its Spec.
func New(files Files, launch llama.Launch) *Estimator {
	spec, build := launch.Spec, launch.Build
	e := &Estimator{build: build, projector: files.Projector}
	e.main = load(model.Load(files.Model, files.Adapters, spec.KVOverrides, build), spec.Overrides)
	if files.Draft != nil {
		e.draft = load(model.Load(files.Draft, nil, spec.KVOverrides, build), spec.Draft.Overrides)
	}
	if files.Projector != nil {
		e.encoders = model.LoadProjector(files.Projector, spec.Details, build)
	}
	return e
}

// Model describes the main model.
func (e *Estimator) Model() Model {
	m := e.main
	return Model{
		Architecture: m.Architecture, Blocks: m.Blocks(), TrainContext: int(m.TrainContext),
		Experts: m.Experts(), Causal: m.Causal(), Recurrent: m.Recurrent(), Projector: e.projector != nil,
	}
}

// Estimate predicts the footprint of spec on devices, which are in the server's default order.
func (e *Estimator) Estimate(spec llama.Spec, devices []Device) Footprint {
	t := e.tally(spec, devices, options{depth: math.MaxInt32})
	f := e.calibration.apply(t.footprint(), spec, t.doubted)
	if !t.retriesUnpipelined(0) {
		return f
	}
	retried := e.tally(spec, devices, options{depth: math.MaxInt32, unpipelined: true})
	if t.retriesForSure(spec) {
		return e.calibration.apply(retried.footprint(), spec, retried.doubted)
	}
	// Peak stays as it is, so that no choice relies on the retry, but it is no reason to refuse.
	for i, u := range retried.footprint().Devices {
		f.Devices[i].Certain = min(f.Devices[i].Certain, u.Certain)
	}
	return f
}

// Scratch bounds each device's pool, indexed as Footprint.Devices, while no more than depth cells
// were ever in use. At full depth it is Usage.Scratch, plus whatever a legacy pool keeps but would
// give back if the card were full.
func (e *Estimator) Scratch(spec llama.Spec, devices []Device, depth int) []bytesize.Bytes {
	t := e.tally(spec, devices, options{depth: int64(max(depth, 1)), hoarded: true})
	pools := make([]bytesize.Bytes, len(t.accounts))
	for i, a := range t.accounts {
		pools[i] = a.Scratch
	}
	return pools
}

// Floor is an Estimate less its compute buffers and pools. It replays no graph, so it costs a small part of one.
func (e *Estimator) Floor(spec llama.Spec, devices []Device) Footprint {
	t := e.tally(spec, devices, options{noGraphs: true})
	return e.calibration.apply(t.footprint(), spec, t.doubted)
}

// options vary a tally in ways that a Spec cannot.
type options struct {
	depth       int64 // the most cells in use
	hoarded     bool  // count what a legacy pool would give back
	unpipelined bool  // as after a failed first attempt
	allLogits   bool  // as llama-fit-params reserves them
	noGraphs    bool  // leave out compute buffers and pools
}

// tally loads everything in the order in which the server does.
func (e *Estimator) tally(spec llama.Spec, devices []Device, o options) *tally {
	if spec.HideCards {
		devices = nil
	}
	t := &tally{build: e.build, devices: devices, options: o, sketches: e.sketches}
	predicts := slices.Contains(spec.Draft.Types, "draft-mtp")

	main := t.place(e.main, spec, predicts && e.draft == nil)
	main.sees = e.projector != nil
	t.doubtBuild(main)
	for _, u := range spec.Unmodelled {
		t.doubt(weights|caches|compute, "the estimator does not know what "+u.Flag+", as it is given, does to memory")
	}
	outputs := main.Slots * int64(1+max(spec.LongestDraft(), 0))
	if spec.Draft.RollsBack() {
		main.KeepSnapshots(spec.Draft.MaxTokens)
	}
	if e.draft != nil {
		main.Feed(e.draft.Model)
	}
	main.chargeWeights()
	main.chargeExpertCache()
	main.chargeContext(outputs, true)
	t.describe(main)

	switch {
	case spec.Draft.IsZero():
	case e.draft != nil:
		t.chargeDraft(e.draft, spec, main, predicts)
	case predicts && e.main.Predicts():
		spec.CacheK, spec.CacheV, spec.UBatch = spec.Draft.CacheK, spec.Draft.CacheV, cmp.Or(spec.DraftUBatch, spec.UBatch)
		main.predictor(spec).chargeContext(main.Slots, false)
	}
	if e.projector != nil {
		t.chargeProjector(e.projector, e.encoders, spec)
	}
	t.chargeHost(main)
	return t
}

// chargeDraft adds a draft model, which takes the main model's settings where it has none of its own.
func (t *tally) chargeDraft(m *loaded, spec llama.Spec, main *run, predicts bool) {
	d, contexts := spec.Draft, int64(1)
	spec.GPULayers, spec.Devices, spec.Overrides, spec.CPUExperts = d.GPULayers, d.Devices, d.Overrides, nil
	spec.CacheK, spec.CacheV, spec.Context, spec.UBatch = d.CacheK, d.CacheV, int(main.Total), cmp.Or(spec.DraftUBatch, spec.UBatch)
	if !t.build.Has(llama.DraftSharesContext) {
		spec.Context = cmp.Or(d.Context, int(main.SlotCells))
		spec.Slots, spec.Batch, contexts = 1, int(main.SlotCells), main.Slots
	}
	draft := t.place(m, spec, predicts)
	draft.Predict = predicts && m.Predicts()
	draft.copies = bytesize.Bytes(contexts)
	if output := main.Output(); output != nil {
		home := main.Homes[output.Index]
		if home != ggml.Host { // the draft numbers its devices afresh; without this one, its place is the host
			home = ggml.Place(min(slices.Index(draft.accounts, main.accounts[home]), draft.places()-1))
		}
		draft.Borrow(output, home)
	}
	draft.chargeWeights()
	draft.chargeContext(draft.Slots, false)
}

// doubtBuild distrusts the terms that the build may size differently from those that the estimator knows.
func (t *tally) doubtBuild(main *run) {
	b := t.build
	unsure := func(changes ...llama.Change) bool {
		return slices.ContainsFunc(changes, func(c llama.Change) bool { return !b.Knows(c) })
	}
	between := fmt.Sprintf("this build of llama.cpp does not say which it is, and those near b%d use memory differently", b.Number)
	switch {
	case b.Newer():
		t.doubt(compute, fmt.Sprintf("this build of llama.cpp is newer than b%d, the last that the estimator knows", llama.Newest))
	case unsure(llama.SlidingWindowCache), main.Recurrent() && main.Streams > 1 && unsure(llama.HybridCachePerSlot):
		t.doubt(caches|compute, between)
	case !b.Has(llama.FlashAttnAuto):
		t.doubt(compute, fmt.Sprintf("this build of llama.cpp is older than b%d, the first whose graphs the estimator knows", llama.FlashAttnAuto))
	case unsure(llama.FlashFixupExact, llama.HalfPrecisionMask, llama.LogitsPerSlot),
		main.Recurrent() && unsure(llama.FusedDeltaNet), !main.Pinned && unsure(llama.OutputLayerFirst):
		t.doubt(compute, between)
	}
}
