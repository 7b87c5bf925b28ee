package model

import (
	"cmp"

	"llama-warden/estimator/ggml"
	"llama-warden/llama"
	"llama-warden/llama/gguf"
)

const (
	maskPadding  = 64 // of a mask's rows, in older builds
	rotationUnit = 64 // heads whose size is a multiple of this are rotated before they are quantized
)

// cacheInputs are what the host tells the blocks that share a kind of cache.
type cacheInputs struct {
	cells, streams             int64
	mask, keyRows, valueRows   *ggml.Tensor
	keyRotation, valueRotation *ggml.Tensor // nil if they are stored as they are
}

func (t *tracer) cacheInputs() *cacheInputs {
	cells, inWindow := t.CellsRead(t.batch)
	in := &t.full
	if t.block.slides {
		in, cells = &t.sliding, inWindow
	}
	if in.mask != nil {
		return in
	}
	in.cells, in.streams = cells, min(t.Streams, t.batch.Sequences)
	if t.arch.has(encoder) {
		in.cells, in.streams = t.tokens, 1
	}
	rows := t.tokens / in.streams
	if !t.build.Has(llama.MaskUnpadded) {
		rows = ggml.Pad(rows, maskPadding)
	}
	in.mask = t.g.Input(gguf.F32, ggml.Dims(in.cells, rows, 1, in.streams))
	switch {
	case t.Flash && t.build.Has(llama.HalfPrecisionMask):
		in.mask.Type = gguf.F16
	case t.Flash:
		in.mask = t.g.Cast(in.mask, gguf.F16)
	}
	in.keyRows, in.valueRows = t.g.Input(gguf.I64, ggml.Dims(t.tokens)), t.g.Input(gguf.I64, ggml.Dims(t.tokens))
	in.keyRotation, in.valueRotation = t.rotation(t.TypeK, t.block.key&-t.block.key), t.rotation(t.TypeV, rotationUnit)
	if t.transposed {
		in.valueRows.Shape[0] *= t.widestValue // every element goes to a row of its own
	}
	return in
}

func (t *tracer) attention(x *ggml.Tensor) *ggml.Tensor {
	g, b := t.g, t.block
	var q, k, v, gate *ggml.Tensor
	if t.parts.has("attn_qkv") {
		q = t.linear("attn_qkv", x)
		k, v = q, q
	} else {
		q, k = t.linear("attn_q", x), t.linear("attn_k", x)
		v = k
		if t.parts.has("attn_v") {
			v = t.linear("attn_v", x)
		}
	}
	gated := t.parts.shape("attn_q")[1] == 2*b.heads*b.key
	switch {
	case gated:
		gate = g.Copy(g.View(q, b.heads*b.key, t.tokens))
		if !t.build.Has(llama.FusedDeltaNet) {
			q = g.Copy(g.View(q, b.key, b.heads, t.tokens))
		}
	case t.parts.has("attn_gate"):
		gate = t.linear("attn_gate", x)
	}

	q = t.positioned("attn_q_norm", q, b.heads)
	k = t.positioned("attn_k_norm", k, b.kvHeads)
	v = t.heads(v, b.value, b.kvHeads)
	if t.arch.has(normedValues) {
		v = g.Map(v)
	}
	if b.cache != t.layer {
		k, v = nil, nil
	}
	y := t.attend(x, q, k, v)
	if gate != nil {
		y = g.Map(y, g.Map(gate))
	}
	return t.linear("attn_output", y)
}

// heads views a projection, or its share of a fused one, head by head.
func (t *tracer) heads(x *ggml.Tensor, size, count int64) *ggml.Tensor {
	shape := ggml.Dims(size, count, t.tokens)
	switch {
	case x.Shape == shape:
		return x
	case x.Shape.Elements() == shape.Elements():
		return t.g.Reshape(x, shape[:]...)
	}
	return t.g.View(x, shape[:]...)
}

// positioned turns a projection into normalised and rotated heads.
func (t *tracer) positioned(norm string, x *ggml.Tensor, count int64) *ggml.Tensor {
	if size := t.block.key; t.parts.shape(norm)[0] > size {
		x = t.heads(t.norm(norm, x), size, count)
	} else {
		x = t.norm(norm, t.heads(x, size, count))
	}
	if t.arch.has(unrotated) {
		return x
	}
	return t.g.Rope(x, t.positions, t.hostFrequencies())
}

// hostFrequencies is the small table that scales the rotations, for a block on the host.
// A device keeps its copy from the first such block to the last, which divides its buffer.
func (t *tracer) hostFrequencies() *ggml.Tensor {
	if t.Layers[t.layer] != ggml.Host {
		return nil
	}
	if table := cmp.Or(t.global["rope_freqs"], t.global["rope_factors_long"]); t.frequencies == nil && table != nil && table.weight != nil {
		t.frequencies = t.g.Weight(table.weight.Tensor, ggml.Host)
	}
	return t.frequencies
}

// latentAttention expands compressed keys for each head, or, in newer files, compresses the queries.
func (t *tracer) latentAttention(x *ggml.Tensor) *ggml.Tensor {
	g, heads := t.g, t.block.heads
	rank, rotary := t.number("attention.kv_lora_rank", 0), t.number("rope.dimension_count", 0)
	lowRank := t.norm("attn_q_a_norm", t.linear("attn_q_a", t.linear("attn_q", x)))
	if t.block.indexes {
		t.chooseCells(x, lowRank)
	}
	q := t.linear("attn_q_b", lowRank)
	plain := max(q.Shape[0]/heads-rotary, 0)
	qRotated := g.Rope(g.View(q, rotary, heads, t.tokens), t.positions, nil)

	both := t.linear("attn_kv_a_mqa", x)
	kRotated := g.Rope(g.View(both, rotary, 1, t.tokens), t.positions, nil)
	compressed := t.norm("attn_kv_a_norm", g.View(both, rank, t.tokens))

	var k, v *ggml.Tensor
	if t.parts.has("attn_k_b") {
		q = t.linear("attn_k_b", g.View(q, plain, t.tokens, heads))
		q = g.Concat(g.View(q, rank, heads, t.tokens), qRotated, 0)
		v = g.Reshape(compressed, rank, 1, t.tokens)
		k = g.Concat(v, kRotated, 0)
	} else {
		expanded := t.linear("attn_kv_b", compressed)
		q = g.Concat(g.View(q, plain, heads, t.tokens), qRotated, 0)
		v = g.Copy(g.View(expanded, t.block.value, heads, t.tokens))
		k = g.Concat(g.View(expanded, plain, heads, t.tokens), g.Apply(ggml.Fresh, qRotated.Shape, kRotated), 0)
	}
	return t.linear("attn_output", t.attend(x, q, k, v))
}

// attend caches the new keys and values, if there are any, and attends to the whole cache.
func (t *tracer) attend(x, q, k, v *ggml.Tensor) *ggml.Tensor {
	g, in := t.g, t.cacheInputs()
	var indexQuery, indexKeys *ggml.Tensor
	if t.block.indexes && t.PicksBlocks() {
		indexQuery, indexKeys = t.blockIndexer(x)
	}
	q, k, v = t.rotated(q, in.keyRotation), t.rotated(k, in.keyRotation), t.rotated(v, in.valueRotation)
	g.Expand(q)
	if t.build.Has(llama.ValuesBeforeKeys) && !t.slides && !t.arch.has(encoder) {
		g.Expand(v)
	}
	g.Expand(k)
	g.Expand(v)
	if t.arch.has(encoder) && k != nil {
		k, v = g.View(k, k.Shape[0], t.tokens, k.Shape[1]), g.View(v, v.Shape[0], t.tokens, v.Shape[1])
	} else {
		k, v = t.cached(in, k, v)
	}

	q = g.View(q, q.Shape[0], t.tokens/in.streams, q.Shape[1], in.streams)
	var y *ggml.Tensor
	mask := in.mask
	if t.index.chosen != nil {
		mask = t.maskOf(t.index.chosen, mask, gguf.F32)
	}
	if indexKeys != nil {
		y = t.attendToBlocks(q, k, v, indexQuery, indexKeys)
	} else {
		y = t.attendTo(q, k, v, mask)
	}
	g.Expand(y)
	return t.rotated(y, in.valueRotation)
}

// rotation is the matrix that spreads the outliers of a head before it is stored as a quantized type, if there is one.
// A device keeps its copy from the first block to the last, which divides its buffer.
func (t *tracer) rotation(stored gguf.Type, side int64) *ggml.Tensor {
	if !stored.Quantized() || t.keysOnly && t.block.mixer != compressedAttention || t.arch.has(encoder) || t.block.key%rotationUnit != 0 || !t.build.Has(llama.QuantizedKVRotated) {
		return nil
	}
	return t.g.Input(gguf.F32, ggml.Dims(side, side))
}

func (t *tracer) rotated(x, rotation *ggml.Tensor) *ggml.Tensor {
	if x == nil || rotation == nil {
		return x
	}
	return t.g.Reshape(t.g.Apply(ggml.Fresh, x.Shape, rotation, x), x.Shape[:]...)
}

// cached stores k and v, and returns views of the cells in use: rows of one head, for each cell.
func (t *tracer) cached(in *cacheInputs, k, v *ggml.Tensor) (keys, values *ggml.Tensor) {
	g, b, place := t.g, t.block, t.CachePlace(t.block.cache)
	keys = g.Resident(t.TypeK, ggml.Dims(b.key, in.cells, b.kvHeads, in.streams), place)
	keys.Cells = in.cells
	values = keys
	if !t.keysOnly {
		values = g.Resident(t.TypeV, ggml.Dims(b.value, in.cells, b.kvHeads, in.streams), place)
		values.Cells = in.cells
	}
	if k != nil {
		g.Store(keys, k, in.keyRows)
	}
	if v != nil && !t.keysOnly {
		if t.transposed && v.Strided {
			v = g.Copy(v)
		}
		if t.transposed && b.kvHeads*b.value < t.widestValue {
			v = g.Apply(ggml.Fresh, ggml.Dims(t.widestValue, t.tokens), v)
		}
		g.Store(values, v, in.valueRows)
	}
	return g.View(keys, keys.Shape[:]...), g.View(values, b.value, in.cells, b.kvHeads, in.streams)
}

func (t *tracer) attendTo(q, k, v, mask *ggml.Tensor) *ggml.Tensor {
	if t.Flash {
		return t.flashAttention(q, k, v, mask)
	}
	return t.plainAttention(q, k, v, mask)
}

func (t *tracer) flashAttention(q, k, v, mask *ggml.Tensor) *ggml.Tensor {
	g := t.g
	if k.Type == gguf.F32 {
		k = g.Cast(k, gguf.F16)
	}
	if v.Type == gguf.F32 {
		v = g.Cast(v, gguf.F16)
	}
	y := g.Apply(ggml.FlashAttn, ggml.Dims(v.Shape[0], q.Shape[2], q.Shape[1], q.Shape[3]), q, k, v, mask, t.weight("attn_sinks"))
	if t.parts.has("attn_v_b") {
		y = t.linear("attn_v_b", g.View(y, y.Shape[0], y.Shape[2], y.Shape[1], y.Shape[3]))
		y = g.Copy(g.View(y, y.Shape[0], y.Shape[2], y.Shape[1], y.Shape[3]))
	}
	return g.Reshape(y, y.Shape[0]*y.Shape[1], y.Shape[2]*y.Shape[3])
}

func (t *tracer) plainAttention(q, k, v, mask *ggml.Tensor) *ggml.Tensor {
	g := t.g
	scores := g.MulMat(k, q)
	scores.Precise = true
	scores = g.Map(scores, mask, t.weight("attn_sinks"))
	v = g.Transpose(v)
	if !t.transposed || t.keysOnly || t.arch.has(encoder) {
		v = g.Copy(v)
	}
	y := t.linear("attn_v_b", g.MulMat(v, scores))
	y = g.Copy(g.View(y, y.Shape[0]*y.Shape[2], t.tokens))
	if !t.offload {
		y.Pin(ggml.Host)
	}
	return y
}
