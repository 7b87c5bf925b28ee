package model

import (
	"slices"
	"strconv"
	"strings"

	"llama-warden/llama"
	"llama-warden/llama/gguf"
)

// InputLayer is the Layer of the embedding tables, which stay on the host.
const InputLayer = -1

// Weight is a tensor that llama.cpp loads.
type Weight struct {
	*gguf.Tensor
	Layer  int     // a block, InputLayer, or Blocks for the output layer
	Index  int     // in Model.Weights
	Expert bool    // --cpu-moe moves it
	Tied   bool    // a second copy of the token embeddings, as the output matrix
	Adapts *Weight // for a LoRA tensor, the weight that it sits beside
}

// A part is a weight with its companions.
type part struct {
	weight, bias, scale *Weight
	adapters            []adapter
}

// An adapter is the two halves of a low-rank update.
type adapter struct{ a, b *Weight }

// parts is keyed by the middle of a tensor's name: "attn_q" for "blk.7.attn_q.bias".
type parts map[string]*part

func (p parts) has(name string) bool {
	found := p[name]
	return found != nil && found.weight != nil
}

// shape is that of a part's weight, or zeros.
func (p parts) shape(name string) [4]int64 {
	if found := p[name]; found != nil && found.weight != nil {
		return found.weight.Shape
	}
	return [4]int64{}
}

func (p parts) add(name string, w *Weight) {
	stem, isBias := strings.CutSuffix(name, ".bias")
	stem, isScale := strings.CutSuffix(stem, ".scale")
	stem = strings.TrimSuffix(stem, ".weight")
	if p[stem] == nil {
		p[stem] = &part{}
	}
	switch {
	case isBias:
		p[stem].bias = w
	case isScale:
		p[stem].scale = w
	default:
		p[stem].weight = w
	}
}

func (m *Model) loadWeights(tensors []gguf.Tensor, adapters []*gguf.File) {
	for i := range m.blocks {
		m.blocks[i].parts = parts{}
	}
	for i := range tensors {
		layer, owner, name := m.locate(tensors[i].Name)
		expert := strings.HasPrefix(name, "ffn_") && strings.Contains(name, "exps")
		owner.add(name, m.keep(Weight{Tensor: &tensors[i], Layer: layer, Expert: expert}))
	}
	m.Vocabulary = m.global.shape("token_embd")[1]
	if m.global.has("token_embd") && !m.global.has("output") && !m.arch.has(headless) {
		m.global.add("output", m.keep(Weight{Tensor: m.global["token_embd"].weight.Tensor, Layer: len(m.blocks), Tied: true}))
	}
	for _, file := range adapters {
		m.loadAdapter(file.Tensors)
	}
}

func (m *Model) keep(w Weight) *Weight {
	w.Index = len(m.Weights)
	m.Weights = append(m.Weights, &w)
	return &w
}

// locate finds the layer that a tensor belongs to, and its name within that layer.
func (m *Model) locate(name string) (layer int, owner parts, rest string) {
	if numbered, ok := strings.CutPrefix(name, "blk."); ok {
		number, rest, _ := strings.Cut(numbered, ".")
		if i, err := strconv.Atoi(number); err == nil && i >= 0 && i < len(m.blocks) {
			return i, m.blocks[i].parts, rest
		}
	}
	switch stem, _, _ := strings.Cut(name, "."); stem {
	case "token_embd", "position_embd", "token_types", "token_embd_norm":
		return InputLayer, m.global, name
	case "per_layer_token_embd":
		if m.build.Has(llama.LayerInputsOnHost) {
			return InputLayer, m.global, name
		}
	case "per_layer_model_proj", "per_layer_proj_norm":
		if m.build.Has(llama.LayerInputsOnHost) {
			return 0, m.global, name
		}
	}
	return len(m.blocks), m.global, name
}

func (m *Model) loadAdapter(tensors []gguf.Tensor) {
	seconds := map[string]*gguf.Tensor{}
	for i := range tensors {
		if base, ok := strings.CutSuffix(tensors[i].Name, ".weight.lora_b"); ok {
			seconds[base] = &tensors[i]
		}
	}
	for i := range tensors {
		base, ok := strings.CutSuffix(tensors[i].Name, ".weight.lora_a")
		layer, owner, name := m.locate(base)
		if !ok || seconds[base] == nil || !owner.has(name) {
			continue
		}
		p := owner[name]
		p.adapters = append(p.adapters, adapter{
			m.keep(Weight{Tensor: &tensors[i], Layer: layer, Adapts: p.weight}),
			m.keep(Weight{Tensor: seconds[base], Layer: layer, Adapts: p.weight}),
		})
	}
}

// Experts reports whether some weights can be moved with --cpu-moe.
func (m *Model) Experts() bool {
	return slices.ContainsFunc(m.Weights, func(w *Weight) bool { return w.Expert })
}

// Loads reports whether the weights of a layer are read from the file.
// Those for multi-token prediction usually are not, unless it is used.
func (m *Model) Loads(layer int, predicting bool) bool {
	if layer < m.trunk || layer == len(m.blocks) || predicting {
		return true
	}
	return m.arch.has(loadsPredictor) && m.build.Has(llama.MultiTokenPrediction) && !m.build.Has(llama.MTPLoadedOnDemand)
}

func (p parts) scaleOf(name string) *Weight {
	if p[name] == nil {
		return nil
	}
	return p[name].scale
}
