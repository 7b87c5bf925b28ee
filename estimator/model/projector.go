package model

import (
	"cmp"
	"strings"

	"llama-warden/estimator/ggml"
	"llama-warden/llama"
	"llama-warden/llama/gguf"
)

// An imageBudget is how many tokens a projector for images of any size reserves for, and allows.
type imageBudget struct{ reserved, limit, merge int64 }

// inFile stands for a limit that the file gives, in pixels.
const inFile = -1

// batchedImages has the tokens of one image, for the projectors that encode several at once.
var batchedImages = map[string]int64{"gemma4v": 280, "internvl": 256}

// imageBudgets is keyed by projector type. One with a zero budget scales every image to a fixed size.
var imageBudgets = map[string]imageBudget{
	"dots_ocr":         {46 * 46, inFile, 2},
	"exaone4_5":        {46 * 46, inFile, 2},
	"gemma3":           {},
	"gemma4v":          {256, 280, 3},
	"glm4v":            {46 * 46, 4096, 2},
	"hunyuanvl":        {32 * 32, 16384, 2},
	"idefics3":         {},
	"internvl":         {},
	"kimivl":           {256, 1024, 2},
	"lfm2":             {256, 256, 2},
	"llama4":           {},
	"mimovl":           {46 * 46, inFile, 2},
	"minimax_m3":       {256, 576, 2},
	"mlp":              {},
	"muse-glimmer":     {32 * 32, 4096, 2},
	"paddleocr":        {28 * 28, inFile, 2},
	"pixtral":          {256, 1024, 1},
	"qwen2.5vl_merger": {46 * 46, 4096, 2},
	"qwen2vl_merger":   {46 * 46, 4096, 2},
	"qwen3vl_merger":   {46 * 46, 4096, 2},
}

// audioPositions is the length of the 30 seconds that an audio encoder takes at a time.
const audioPositions = 1500

// Encoder is the vision or audio half of a projector file: a transformer with no cache.
type Encoder struct {
	Known             bool
	Reserved, Largest int64 // positions in the input that is reserved for at start-up, and in the largest
	Head              Head

	model            *Model
	patch            int64 // elements of input for each position
	heads            int64
	windowed, rotary bool
	taps             int // blocks whose output also goes to the language model
}

// LoadProjector finds the encoders in a projector file.
func LoadProjector(file *gguf.File, asked llama.Details, build llama.Build) []*Encoder {
	var encoders []*Encoder
	for _, medium := range []string{"vision", "audio"} {
		m := newModel("clip."+medium, file.Metadata, build)
		m.layerNorm = true
		for i := range file.Tensors {
			if name, ok := strings.CutPrefix(file.Tensors[i].Name, medium[:1]+".blk.0."); ok {
				m.global.add(name, m.keep(Weight{Tensor: &file.Tensors[i]}))
			}
		}
		m.width = m.number("embedding_length", 0)
		if m.width == 0 {
			continue
		}
		e := &Encoder{model: m, Reserved: audioPositions, Largest: audioPositions, heads: max(m.number("attention.head_count", 1), 1)}
		e.Head = Head{m.width / e.heads, m.width / e.heads, 1}
		if medium == "vision" {
			e.taps = min(countTaps(file), maxBlocks)
			e.sizeImages(cmp.Or(m.meta.Text("clip.projector_type"), m.meta.Text("clip.vision.projector_type")), asked)
		}
		encoders = append(encoders, e)
	}
	return encoders
}

func countTaps(file *gguf.File) (taps int) {
	for i := range file.Tensors {
		if name := file.Tensors[i].Name; strings.HasPrefix(name, "v.deepstack.") && strings.HasSuffix(name, ".fc1.weight") {
			taps++
		}
	}
	return taps
}

func (e *Encoder) sizeImages(kind string, asked llama.Details) {
	const colours, earlySide, earlyLimit, usualBatch = 3, 8, 1024, 1024
	m := e.model
	budget, known := imageBudgets[kind]
	patch := max(m.number("patch_size", 1), 1)
	e.Known, e.patch, e.windowed = known, colours*patch*patch, m.has("n_wa_pattern")
	side, merge := m.number("image_size", 0)/patch, max(m.number("spatial_merge_size", budget.merge), 1)
	switch {
	case budget.limit == inFile:
		budget.limit = max(m.number("image_max_pixels", 0)/(patch*patch)/(merge*merge), budget.reserved)
	case budget.limit > 0 && asked.ImageTokens > 0:
		budget.limit = min(int64(asked.ImageTokens), maxNumber)
	}
	e.rotary = budget.limit > 0 && kind != "lfm2"
	switch {
	case budget.limit == 0:
		e.Reserved, e.Largest = side*side, side*side
	case m.build.Has(llama.ProjectorWarmupTokens):
		e.Reserved, e.Largest = budget.reserved*merge*merge, budget.limit*merge*merge
	default:
		e.Reserved, e.Largest = earlySide*earlySide, (earlyLimit/patch)*(earlyLimit/patch)
	}
	if tokens := batchedImages[kind]; tokens > 0 && m.build.Has(llama.ImagesBatched) {
		e.Largest *= max(min(int64(cmp.Or(asked.ImageBatch, usualBatch)), maxNumber)/max(tokens, budget.limit), 1)
	}
}

// Trace adds to g the encoding of one input, all on the device at place. One block stands for all.
func (e *Encoder) Trace(g *ggml.Graph, positions int64, flash bool, place ggml.Place) {
	const repeats = 3 // for the allocator to settle
	c := &Context{Model: e.model, Homes: make([]ggml.Place, len(e.model.Weights))}
	for i := range c.Homes {
		c.Homes[i] = place
	}
	t := &tracer{Context: c, g: g, tokens: positions, layer: InputLayer, parts: c.global}
	up, down := "ffn_up", "ffn_down"
	if t.parts.shape(up)[0] != c.width { // early files have the names swapped
		up, down = down, up
	}
	var mask *ggml.Tensor
	if e.windowed {
		mask = g.Input(gguf.F32, ggml.Dims(positions, positions))
		if flash {
			mask = g.Cast(mask, gguf.F16)
		}
	}
	x := g.Apply(ggml.Fresh, ggml.Dims(c.width, positions), g.Copy(g.Input(gguf.F32, ggml.Dims(e.patch, positions))))
	var tapped []*ggml.Tensor
	for i := range repeats + e.taps {
		x = g.Map(t.linear("attn_out", e.attend(t, t.norm("ln1", x), mask, flash)), x)
		if x = g.Map(x, t.perceptron(t.norm("ln2", x), up, "ffn_gate", down)); i < e.taps {
			tapped = append(tapped, x)
		}
	}
	g.Expand(x)
	for _, kept := range tapped { // their own layers come last in the graph, so they are alive until then
		g.Expand(g.Copy(kept))
	}
}

func (e *Encoder) attend(t *tracer, x, mask *ggml.Tensor, flash bool) *ggml.Tensor {
	g, fused := t.g, t.linear("attn_qkv", x)
	project := func(name string, rotary bool) *ggml.Tensor {
		y := t.linear(name, fused)
		if rotary {
			y = g.Copy(g.View(y, t.width, t.tokens))
		}
		g.Expand(y)
		return g.View(y, e.Head.Key, t.tokens, e.heads)
	}
	q, k, v := project("attn_q", e.rotary), project("attn_k", e.rotary), project("attn_v", false)
	if flash {
		return t.flashAttention(q, g.Cast(k, gguf.F16), g.Cast(v, gguf.F16), mask)
	}
	y := g.MulMat(g.Copy(g.Transpose(v)), g.Map(g.MulMat(k, q), mask))
	return g.Copy(g.View(y, t.width, t.tokens))
}
