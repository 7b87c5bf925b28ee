package estimator

import (
	"slices"
	"strings"

	"llama-warden/estimator/cuda"
	"llama-warden/estimator/ggml"
	"llama-warden/estimator/model"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
	"llama-warden/llama/gguf"
)

// chargeProjector adds the encoders of images and sound. They go on the GPU that is named, or the first local one, whatever the model's split.
func (t *tally) chargeProjector(file *gguf.File, encoders []*model.Encoder, spec llama.Spec) {
	var size int64
	for i := range file.Tensors {
		size += onDevice(&file.Tensors[i])
	}
	if !t.build.Has(llama.ProjectorFlashOptional) {
		spec.FlashAttn = llama.Auto
	}
	flash := spec.FlashAttn != llama.Off && t.build.Has(llama.ProjectorFlashAttn)
	local := slices.IndexFunc(t.devices, func(d Device) bool {
		return d.Backend != RPC && spec.ProjectorDevice == "" || strings.EqualFold(d.Name, spec.ProjectorDevice)
	})
	if local < 0 || !spec.ProjectorOffload {
		t.summary.Host.Model += bytesize.Bytes(size)
		for _, e := range encoders {
			buffers, _ := encode(e, e.Largest, flash, nil)
			t.summary.Host.Compute += bytesize.Bytes(buffers.At(ggml.Host))
		}
		return
	}

	a := t.open(t.devices[local])
	a.buffer(&a.Model, size, 1)
	a.projector = bytesize.Bytes(size)
	for _, e := range encoders {
		flash := flash && (spec.FlashAttn == llama.On || a.card.HasFlashKernel(gguf.F16, gguf.F16, e.Head.Key, e.Head.Value, e.Head.Group))
		buffers, pool := encode(e, e.Reserved, flash, a)
		reserved := buffers.At(0)
		sure := reserved
		if !e.Known {
			sure = 0
		}
		// The buffer grows for a larger image. Without flash attention the largest would need
		// tens of GiB, and only the size that llama.cpp reserves for is planned.
		if e.Largest > e.Reserved && (flash || !t.build.Has(llama.ProjectorWarmupTokens)) {
			buffers, pool = encode(e, e.Largest, flash, a)
		}
		a.buffer(&a.Compute, reserved, 1)
		a.Scratch += bytesize.Bytes(buffers.At(0) - reserved)
		a.Unlikely += bytesize.Bytes(buffers.At(0) - sure)
		t.summary.Host.Compute += bytesize.Bytes(buffers.At(ggml.Host))
		t.chargePool(a, pool, &cuda.Pool{}, cuda.Ramp{Step: 1}, 1)
	}
}

// encode replays one input on a device, or on the host if a is nil.
func encode(e *model.Encoder, positions int64, flash bool, a *account) (ggml.Buffers, *cuda.Pool) {
	g, pool := ggml.NewGraph(), &cuda.Pool{}
	defer g.Release()
	var s ggml.Scheduler
	if a != nil {
		s.Devices = []ggml.Backend{a.backend()}
	}
	e.Trace(g, positions, flash, ggml.Place(len(s.Devices)-1))
	s.Assign(g)
	for _, t := range g.Nodes() {
		if t.Place() != ggml.Host {
			pool.Run(a.card, t)
		}
	}
	return s.Reserve(g), pool
}
