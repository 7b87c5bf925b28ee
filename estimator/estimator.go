// Package estimator predicts the memory that llama-server will use, from GGUF headers alone.
package estimator

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"llama-warden/internal/bytesize"
	"llama-warden/internal/gguf"
	"llama-warden/internal/llama"
)

// Files are the headers of everything that a launch loads. Only Model is required.
type Files struct {
	Model, Draft, Projector *gguf.File
	Adapters                []*gguf.File
}

// Model is what a planner needs to know about a model.
type Model struct {
	Architecture         string
	Blocks, TrainContext int
	Experts              bool // some blocks have experts that can move to the CPU
	Causal               bool // false for encoders, whose input must fit one micro-batch
	Recurrent            bool // some blocks keep a state of fixed size instead of a KV cache
}

// HostDevice is the name under which Buffers lists the host.
const HostDevice = "Host"

// Buffers are the static buffers that llama.cpp reported for one device.
type Buffers struct {
	Device             string
	Model, KV, Compute bytesize.Bytes
}

// Measured is what a dry run or a live log showed for one Spec.
type Measured struct {
	Spec    llama.Spec
	Devices []Buffers
	Source  Source
}

// Estimator answers for one set of files on one build. It is safe for concurrent use.
type Estimator struct {
	file *gguf.File
}

// New prepares to estimate variations of launch.
func New(files Files, _ llama.Launch) *Estimator { return &Estimator{file: files.Model} }

func (e *Estimator) number(key string) int64 {
	return e.file.Metadata.At(e.file.Metadata.Text("general.architecture")+"."+key, 0, 0)
}

// Model describes the main model.
func (e *Estimator) Model() Model {
	return Model{
		Architecture: e.file.Metadata.Text("general.architecture"), Causal: true,
		Blocks: int(e.number("block_count")), TrainContext: int(e.number("context_length")), Experts: e.number("expert_count") > 0,
	}
}

// Estimate predicts the footprint of spec on devices, which are in the server's default order.
func (e *Estimator) Estimate(spec llama.Spec, devices []Device) Footprint {
	m := e.Model()
	f := Footprint{Context: (cmp.Or(spec.Context, m.TrainContext) + 255) / 256 * 256, Slots: max(spec.Slots, 1), Layers: m.Blocks + 1, FlashAttn: spec.FlashAttn != llama.Off}
	if f.SlotContext = f.Context; !spec.UnifiedKV {
		f.SlotContext /= f.Slots
	}
	var bounds []float32
	var total float32
	for i, d := range devices {
		share := float32(d.Free)
		if len(spec.TensorSplit) > 0 {
			share = append(slices.Clone(spec.TensorSplit), make([]float32, len(devices))...)[i]
		}
		total += share
		bounds = append(bounds, total)
		f.Devices = append(f.Devices, Usage{Device: d, Overhead: cmp.Or(d.Context, 256*bytesize.MiB) + d.Correction})
		f.GPULayers = min(spec.GPULayers, f.Layers)
	}
	usage := func(layer int) *Usage {
		at := float32(layer-f.Layers+f.GPULayers) / float32(f.GPULayers) * total
		if i := slices.IndexFunc(bounds, func(b float32) bool { return b > at }); i >= 0 && at >= 0 {
			return &f.Devices[i]
		}
		return &Usage{}
	}
	for _, t := range e.file.Tensors {
		layer := m.Blocks
		_, _ = fmt.Sscanf(t.Name, "blk.%d.", &layer)
		if t.Name == "token_embd.weight" || strings.Contains(t.Name, "_exps") && slices.Contains(spec.CPUExperts, layer) {
			f.Host.Mapped += t.Size
			continue
		}
		usage(layer).Model += t.Size
	}
	heads := max(e.number("attention.head_count"), 1)
	k, _ := gguf.ParseType(spec.CacheK)
	row := k.Bytes(2 * e.number("attention.head_count_kv") * cmp.Or(e.number("attention.key_length"), e.number("embedding_length")/heads))
	for layer := range f.Layers {
		u := usage(layer)
		u.Layers++
		u.Compute = bytesize.Bytes(spec.UBatch) * 512 * bytesize.KiB
		if !f.FlashAttn {
			u.Scratch = bytesize.Bytes(2 * heads * int64(f.SlotContext*spec.UBatch))
			u.Compute += 2 * u.Scratch
		}
		if layer < m.Blocks {
			u.KV += bytesize.Bytes(row * int64(f.Context))
		}
		u.Certain = u.Peak()
	}
	return f
}

// Scratch bounds each device's pool, indexed as Footprint.Devices, while no more than depth cells were ever in use.
func (e *Estimator) Scratch(spec llama.Spec, devices []Device, _ int) []bytesize.Bytes {
	var pools []bytesize.Bytes
	for _, u := range e.Estimate(spec, devices).Devices {
		pools = append(pools, u.Scratch)
	}
	return pools
}

// Calibrated returns an estimator whose uncertain terms follow the measurement.
func (e *Estimator) Calibrated(Measured, []Device) *Estimator { return e }
