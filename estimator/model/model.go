// Package model describes what llama.cpp makes of a GGUF file: where its weights go, what it
// caches, and the graph that it computes.
package model

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"llama-warden/llama"
	"llama-warden/llama/gguf"
)

// llama.cpp's own limits, and one that keeps the arithmetic on a nonsensical header in range.
const (
	maxBlocks  = 512
	maxExperts = 1024
	maxNumber  = 1 << 24
)

// Model is a language model as one build of llama.cpp loads it.
type Model struct {
	Architecture string
	Known        bool // the architecture is in our table
	TrainContext int64
	Vocabulary   int64
	Weights      []*Weight

	build  llama.Build
	arch   architecture
	meta   gguf.Metadata
	own    gguf.Metadata // the architecture's, without its name
	global parts
	blocks []block
	trunk  int // blocks that every token passes; any others predict further tokens

	width, window  int64
	experts        int64 // used for each token
	groups         int64 // of experts
	deepstack      int64 // blocks that add image features
	widestValue    int64
	layerNorm      bool // not rms_norm, so it cannot work in place
	state          stateShape
	slides         bool // some blocks do
	reusesCaches   bool
	scalesResidual bool
	keysOnly       bool // compressed keys serve as the values too
}

type block struct {
	parts
	mixer           mixer
	heads, kvHeads  int64
	key, value      int64 // the size of one head
	run             int64 // tokens that are compressed into one key, or 0
	slides, indexes bool
	cache           int    // the block whose KV cache this one reads, or noCache
	kind            uint64 // blocks of one kind have the same graph
	form            uint64 // likewise, whatever the types of their weights
}

const noCache = -1

// A mixer is how a block passes information between tokens.
type mixer int

const (
	noMixer mixer = iota
	attention
	latentAttention
	compressedAttention
	mamba1
	mamba2
	deltaNet
	kimiDelta
	lightning
	shortConvolution
	rwkv
)

func (m mixer) recurrent() bool { return m >= mamba1 }

// stateShape describes the recurrent blocks.
type stateShape struct {
	kernel, inner, size, heads, groups int64
	shifted, carried                   int64 // elements for one sequence: recent inputs, and the state proper
}

func newModel(architecture string, meta gguf.Metadata, build llama.Build) *Model {
	m := &Model{Architecture: architecture, build: build, meta: meta, own: gguf.Metadata{}, global: parts{}}
	for key, value := range meta {
		if key, found := strings.CutPrefix(key, architecture+"."); found {
			m.own[key] = value
		}
	}
	return m
}

// Load reads the model in file, with its LoRA adapters and --override-kv applied.
func Load(file *gguf.File, adapters []*gguf.File, overrides []llama.KVOverride, build llama.Build) *Model {
	meta := overridden(file.Metadata, overrides)
	m := newModel(meta.Text("general.architecture"), meta, build)
	m.arch, m.Known = architectures[m.Architecture]
	if !m.Known && m.number("attention.causal", 1) == 0 {
		m.arch.traits = encoder | headless
	}
	m.TrainContext = m.number("context_length", 0)
	m.width = m.number("embedding_length", 0)
	m.experts = min(max(m.number("expert_used_count", 1), 1), maxExperts)
	m.groups = m.number("expert_group_count", 0)
	m.deepstack = m.number("n_deepstack_layers", 0)
	m.layerNorm = m.has("attention.layer_norm_epsilon") && !m.has("attention.layer_norm_rms_epsilon")
	m.scalesResidual = m.has("residual_scale")
	m.keysOnly = m.number("attention.key_length_mla", 0) > 0 && build.Has(llama.MLADropsV) || m.has("attention.output_group_count")
	m.blocks = make([]block, min(m.number("block_count", 0), maxBlocks))
	m.trunk = max(len(m.blocks)-int(m.number("nextn_predict_layers", 0)), 0)

	m.loadWeights(file.Tensors, adapters)
	if m.arch.has(compresses) && m.Predicts() && !m.blocks[m.trunk].has("nextn.eh_proj") {
		m.trunk = len(m.blocks) // the header counts a block that is in a file of its own
	}
	m.repeatBlocks()
	m.loadWindow()
	for i := range m.blocks {
		m.loadBlock(i)
	}
	m.loadState()
	m.classifyBlocks()
	return m
}

// repeatBlocks adds the further passes of a model that runs its blocks several times. Each has a cache of its own.
func (m *Model) repeatBlocks() {
	if loops := int(m.number("num_loops", 1)); loops > 1 && loops*len(m.blocks) <= maxBlocks {
		once := len(m.blocks)
		m.blocks, m.trunk = slices.Repeat(m.blocks, loops), loops*once
		for _, w := range m.Weights {
			if w.Layer == once {
				w.Layer = len(m.blocks)
			}
		}
	}
}

func overridden(meta gguf.Metadata, overrides []llama.KVOverride) gguf.Metadata {
	meta = maps.Clone(meta)
	for _, o := range slices.Backward(overrides) { // the first one for a key wins
		value := gguf.Value{Text: o.Value}
		if n, err := strconv.ParseFloat(o.Value, 64); err == nil && o.Type != "str" {
			value.Numbers = []float64{n}
		} else if o.Type == "bool" {
			value.Numbers = []float64{map[string]float64{"true": 1}[o.Value]}
		}
		meta[o.Key] = value
	}
	return meta
}

func (m *Model) value(key string) gguf.Value { return m.own[key] }

func (m *Model) has(key string) bool { return len(m.value(key).Numbers) > 0 }

func (m *Model) number(key string, fallback int64) int64 { return m.numberAt(key, 0, fallback) }

func (m *Model) numberAt(key string, block int, fallback int64) int64 {
	return min(max(m.own.At(key, block, fallback), 0), maxNumber)
}

// loadWindow decides which blocks attend to a sliding window or a chunk. Both are cached alike.
func (m *Model) loadWindow() {
	const pattern = "attention.sliding_window_pattern"
	m.window = m.number("attention.sliding_window", m.arch.window)
	if m.window > 0 && m.arch.has(fixedWindow) {
		m.window = m.arch.window
	}
	if m.window == 0 || m.arch.has(windowFrom64) && m.trunk != 64 {
		return
	}
	listed := m.value(pattern).Array
	period := m.arch.period
	if !listed && (period > 0 || !m.Known) {
		period = m.number(pattern, period)
	}
	for i := range m.blocks {
		switch b := &m.blocks[i]; {
		case listed:
			b.slides = m.numberAt(pattern, i, 0) != 0
		case period == 0 || i >= m.trunk && !m.arch.has(compresses):
		case m.arch.has(fullFirst):
			b.slides = int64(i)%period != 0
		default:
			b.slides = int64(i)%period != period-1
		}
	}
}

func (m *Model) loadBlock(i int) {
	b := &m.blocks[i]
	b.mixer, b.indexes = b.inferMixer(), m.indexes(i)
	if m.arch.has(mostlyLightning) && m.lightningAt(i) {
		b.mixer = lightning
	}
	if b.mixer == compressedAttention && i < m.trunk {
		b.run = m.numberAt("attention.compress_ratios", i, 0)
	}
	b.heads = m.numberAt("attention.head_count", i, 0)
	b.kvHeads = m.numberAt("attention.head_count_kv", i, b.heads)
	if !m.Known && b.mixer == noMixer && b.kvHeads > 0 {
		b.mixer = attention // under names that we have not met
	}
	perHead := m.width / max(cmp.Or(m.number("attention.head_count", 0), b.heads), 1)
	b.key, b.value = m.number("attention.key_length", perHead), m.number("attention.value_length", perHead)
	if b.slides {
		m.slides = true
		b.key, b.value = m.number("attention.key_length_swa", b.key), m.number("attention.value_length_swa", b.value)
	}

	b.cache = noCache
	if !b.attends() || b.heads == 0 || b.kvHeads == 0 {
		return
	}
	m.widestValue = max(m.widestValue, b.kvHeads*b.value)
	b.cache = i
	if own := cmp.Or(m.arch.cached, len(m.blocks)-int(m.number("attention.shared_kv_layers", 0))); i >= own && own >= 2 {
		b.cache, m.reusesCaches = own-1, true
		if b.slides {
			b.cache--
		}
	}
}

func (m *Model) lightningAt(i int) bool {
	if m.has("attention.recurrent_layers") {
		return m.numberAt("attention.recurrent_layers", i, 0) != 0
	}
	return int64(i+1)%max(m.number("full_attention_interval", 8), 1) != 0
}

func (b *block) inferMixer() mixer {
	switch {
	case b.has("time_mix_key"):
		return rwkv
	case b.has("shortconv.conv"):
		return shortConvolution
	case b.has("ssm_conv1d_q"):
		return kimiDelta
	case b.has("ssm_x"):
		return mamba1
	case b.has("ssm_d"):
		return mamba2
	case b.has("ssm_a"):
		return deltaNet
	case b.has("attn_kv_a_mqa"):
		return latentAttention
	case b.has("attn_output_a"):
		return compressedAttention
	case b.has("attn_q") || b.has("attn_qkv"):
		return attention
	}
	return noMixer
}

// attends reports whether the block has attention, which a Mamba-2 block can have as well.
func (b *block) attends() bool {
	return b.mixer != noMixer && !b.mixer.recurrent() || b.mixer == mamba2 && b.has("attn_q")
}

func (m *Model) loadState() {
	s := &m.state
	s.kernel, s.inner = m.number("ssm.conv_kernel", 1), m.number("ssm.inner_size", 0)
	s.size, s.groups = m.number("ssm.state_size", 0), m.number("ssm.group_count", 0)
	s.heads = max(m.number("ssm.time_step_rank", 1), 1)
	heads := max(m.number("attention.head_count", 1), 1)
	switch {
	case m.mixes(lightning):
		s.heads, s.size = heads, m.number("attention.key_length", m.width/heads)
		s.inner, s.carried = s.size*heads, s.size*s.size*heads
	case m.mixes(rwkv):
		s.size = max(m.number("wkv.head_size", 1), 1)
		s.shifted, s.carried = m.number("token_shift_count", 2)*m.width, s.size*m.width
	case m.mixes(shortConvolution):
		s.kernel = m.number("shortconv.l_cache", 1)
		s.shifted = max(s.kernel-1, 0) * m.width
	default:
		if m.mixes(kimiDelta) {
			s.size, s.heads = m.number("kda.head_dim", 0), heads
			s.inner, s.groups = s.size*heads, heads
		}
		s.shifted, s.carried = max(s.kernel-1, 0)*(s.inner+2*s.groups*s.size), s.size*s.inner
	}
}

func (m *Model) mixes(kind mixer) bool {
	return slices.ContainsFunc(m.blocks, func(b block) bool { return b.mixer == kind })
}

// Accessory says what the file is, if it can only be loaded beside a model.
func (m *Model) Accessory() string {
	switch {
	case m.Architecture == "clip":
		return "a projector, which goes after --mmproj"
	case m.Architecture == "controlvector":
		return "a control vector, which goes after --control-vector"
	case m.meta.Text("general.type") == "adapter" && !m.global.has("token_embd"):
		return "a LoRA adapter, which goes after --lora"
	}
	return ""
}

// Outdated reports whether the build computes the architecture in an earlier way than the one that is traced.
func (m *Model) Outdated() bool { return !m.build.Has(m.arch.tracedFrom) }

// FirstBuild is the first upstream build that loads the architecture, or 0 if that is unknown.
func (m *Model) FirstBuild() int { return int(m.arch.since) }

// Blocks is the number of blocks that llama.cpp spreads over the devices.
func (m *Model) Blocks() int { return len(m.blocks) }

// Causal reports whether a token sees only earlier ones.
func (m *Model) Causal() bool { return !m.arch.has(encoder) && m.number("attention.causal", 1) != 0 }

// Recurrent reports whether some blocks keep a state of fixed size.
func (m *Model) Recurrent() bool {
	return slices.ContainsFunc(m.blocks, func(b block) bool { return b.mixer.recurrent() })
}

// Scans reports whether some blocks are Mamba's.
func (m *Model) Scans() bool { return m.mixes(mamba1) || m.mixes(mamba2) }

// Predicts reports whether the model has blocks for multi-token prediction.
func (m *Model) Predicts() bool { return m.trunk < len(m.blocks) }

// AllowsFlash reports whether llama.cpp lets the architecture use flash attention.
func (m *Model) AllowsFlash() bool { return !m.arch.has(noFlash) }
