package model

import (
	"llama-warden/estimator/ggml"
	"llama-warden/llama"
	"llama-warden/llama/gguf"
)

// A tracer writes one graph. Its methods follow llama.cpp's operation by operation wherever the
// order decides what is alive at once, and they pass over any weight that the file lacks.
type tracer struct {
	*Context
	g      *ggml.Graph
	batch  Batch
	tokens int64 // in the whole batch

	layer int // the block being traced, or InputLayer outside the blocks
	block *block
	parts parts

	embedded, positions, frequencies, outputRows *ggml.Tensor
	full, sliding                                cacheInputs
	stateRows, idleRows                          *ggml.Tensor
	index                                        indexInputs
	shortRuns, longRuns, indexedRuns             runInputs
	decays, banked                               *ggml.Tensor
	layerInputs, firstValue                      *ggml.Tensor
}

// Trace adds to g what the given blocks compute for one batch, between the input and output layers.
func (c *Context) Trace(g *ggml.Graph, batch Batch, blocks []int) {
	t := &tracer{Context: c, g: g, batch: batch, tokens: batch.Tokens * batch.Sequences, layer: InputLayer, parts: c.global}
	g.Enter(ggml.NoBlock)
	t.positions = g.Input(gguf.I32, ggml.Dims(t.tokens))
	if c.arch.has(readsFeatures) {
		batch.Outputs = t.tokens
	}
	t.outputRows = g.Input(gguf.I32, ggml.Dims(batch.Outputs))
	late := c.arch.has(feedsDraft) && c.build.Has(llama.RowsPickedLast) || c.global.has("altup_proj") ||
		c.global.has("output_res_score") || c.mixes(rwkv) || c.Predict || c.arch.has(readsFeatures)

	x := t.embed()
	if t.parts.has("output_hc_fn") {
		x = t.splitLanes(x)
	}
	for n, i := range blocks {
		t.layer, t.block, t.parts = i, &c.blocks[i], c.blocks[i].parts
		g.Enter(i)
		t.keepFeatures(x)
		x = t.traceBlock(x, n == len(blocks)-1 && !late)
	}
	t.layer, t.parts = InputLayer, c.global
	g.Enter(ggml.NoBlock)
	t.output(x, late || len(blocks) == 0)
}

// output traces what follows the blocks. If picks is set, x still has a row for every token.
func (t *tracer) output(x *ggml.Tensor, picks bool) {
	g := t.g
	switch {
	case t.parts.has("altup_unembd_proj"):
		x = t.mergeStreams(x)
	case t.parts.has("output_hc_fn"):
		x, picks = t.mergeLanes(x), false
	}
	x = t.norm("output_norm", t.recollect("output_res_score", x))
	x.Keep()
	if t.arch.has(readsFeatures) {
		g.Expand(t.draftLogits(x))
		return
	}
	if picks {
		x = g.GetRows(x, t.outputRows)
		x.Keep()
	}
	if !t.arch.has(encoder) {
		g.Expand(t.linear("output", x))
	}
	g.Expand(x)
	if t.embeddings {
		g.Expand(t.pool(x))
	}
}

// Reserve returns the compute buffers that the given blocks need for one batch. Readers see the graph once it
// has its places.
func (c *Context) Reserve(s ggml.Scheduler, batch Batch, blocks []int, readers ...func(*ggml.Graph)) ggml.Buffers {
	g := ggml.NewGraph()
	defer g.Release()
	c.Trace(g, batch, blocks)
	s.Assign(g)
	for _, read := range readers {
		read(g)
	}
	return s.Reserve(g)
}

func (t *tracer) embed() *ggml.Tensor {
	g, ids := t.g, t.g.Input(gguf.I32, ggml.Dims(t.tokens))
	x := g.Input(gguf.F32, ggml.Dims(t.width*(1+t.deepstack), t.tokens))
	if t.build.Has(llama.EmbeddingInputReserved) {
		g.Expand(x)
	}
	if t.batch.Embedded {
		t.embedded = x
		return t.slice(x)
	}
	if table := t.weight("token_embd"); table != nil {
		x = g.GetRows(table, ids)
	}
	if t.deepstack > 0 && t.build.Has(llama.EmbeddingInputReserved) {
		t.embedded = g.Apply(ggml.Fresh, ggml.Dims(t.width*(1+t.deepstack), t.tokens), x)
		x = g.View(t.embedded, t.width, t.tokens)
	}
	if t.has("embedding_scale") || t.arch.has(scaledInput) {
		x = g.Map(x)
	}
	if table := t.weight("position_embd"); table != nil {
		x = g.Map(g.GetRows(table, t.positions), x)
	}
	x = t.norm("token_embd_norm", x)
	if t.parts.has("per_layer_token_embd") {
		t.layerInputs = t.projectLayerInputs(x, ids)
	}
	if t.parts.has("altup_proj") {
		x = t.splitStreams(x)
	}
	return x
}

// slice is one block's part of the embeddings. A device that copies it takes the gaps between its rows too.
func (t *tracer) slice(embedded *ggml.Tensor) *ggml.Tensor {
	if !t.batch.Embedded {
		return t.g.View(embedded, t.width, t.tokens)
	}
	return t.g.Apply(ggml.Fresh, ggml.Dims(t.width, t.tokens), t.g.View(embedded, embedded.Shape[:]...))
}

// pool reduces the embeddings of a batch to one for each sequence.
func (t *tracer) pool(x *ggml.Tensor) *ggml.Tensor {
	const mean = 1
	if g := t.g; t.number("pooling_type", mean) == mean { // --pooling may ask for it, and it costs most
		return g.MulMat(g.Copy(g.Transpose(x)), g.Input(gguf.F32, ggml.Dims(x.Shape[1], t.batch.Sequences)))
	}
	return x
}

// traceBlock traces one block. If picks is set, its feed-forward half sees only the output rows.
func (t *tracer) traceBlock(x *ggml.Tensor, picks bool) *ggml.Tensor {
	switch {
	case t.parts.has("altup_router"):
		return t.alternatingBlock(x)
	case t.block.mixer == rwkv:
		return t.rwkvBlock(x)
	case t.parts.has("nextn.eh_proj"):
		hidden := t.g.Input(gguf.F32, x.Shape)
		x = t.linear("nextn.eh_proj", t.g.Concat(t.norm("nextn.enorm", x), t.norm("nextn.hnorm", hidden), 0))
	}
	if t.parts.has("hc_attn_fn") {
		x = t.laneBlock(x)
	} else {
		x = t.residualBlock(x, picks)
	}
	if t.layerInputs != nil {
		x = t.g.Map(x, t.gateLayerInput(x))
	}
	if scale := t.weight("layer_output_scale"); scale != nil {
		x = t.g.Map(x, scale)
	}
	if t.embedded != nil && int64(t.layer) < t.deepstack {
		x = t.g.Map(x, t.slice(t.embedded))
	}
	if t.build.Has(llama.BlockOutputPinned) {
		t.pin(x)
	}
	return x
}

func (t *tracer) residualBlock(x *ggml.Tensor, picks bool) *ggml.Tensor {
	g, p := t.g, t.parts
	pick := func(a *ggml.Tensor) *ggml.Tensor {
		if picks {
			return g.GetRows(a, t.outputRows)
		}
		return a
	}
	normed := t.norm("attn_norm", t.recollect("attn_res_score", x))
	if t.arch.has(readsFeatures) && p.has("attn_norm_2") { // the features go in beside the token, and are the residual
		x = g.Input(gguf.F32, x.Shape)
		normed = g.Concat(normed, t.norm("attn_norm_2", x), 0)
	}
	t.bank(x)
	mixed := t.mix(x, normed)
	feeds := p.has("ffn_down") || p.has("ffn_down_exps")
	// This norm closes the first half if the second has norms of its own, and else opens the second.
	closing, opening := "post_attention_norm", "ffn_norm"
	if !p.has("ffn_norm") && !p.has("post_ffw_norm") {
		closing, opening = "", closing
		if p.has("attn_output_norm") && p.has("attn_norm") {
			opening = "attn_output_norm"
		}
	}

	switch {
	case mixed == nil && !feeds:
		return pick(x)
	case mixed == nil:
		return t.sum(pick(t.feedForward(x, t.norm(opening, normed))), pick(x))
	case !feeds:
		return t.sum(pick(mixed), pick(x))
	case p.has("layer_output_norm"):
		x = t.norm("attn_output_norm", t.sum(pick(mixed), pick(x)))
		return t.norm("layer_output_norm", t.sum(t.feedForward(x, x), x))
	case p.has("attn_norm") && !p.has(opening) && !p.has("post_ffw_norm"): // the two halves run side by side
		return g.Map(g.Map(t.feedForward(x, pick(normed)), pick(x)), pick(mixed))
	}
	x = t.sum(t.norm(closing, pick(mixed)), pick(x))
	return t.sum(t.norm("post_ffw_norm", t.feedForward(x, t.norm(opening, t.recollect("ffn_res_score", x)))), x)
}

// mix traces the half of a block that passes information between tokens, or returns nil.
func (t *tracer) mix(x, normed *ggml.Tensor) *ggml.Tensor {
	var mixed *ggml.Tensor
	switch {
	case t.block.cache == noCache:
	case t.block.mixer == latentAttention:
		mixed = t.latentAttention(normed)
	case t.block.mixer == compressedAttention:
		mixed = t.compressedAttention(normed)
	default:
		mixed = t.attention(normed)
	}
	switch t.block.mixer {
	case mamba1, mamba2:
		if mixed != nil {
			return t.g.Map(mixed, t.mamba(t.norm("attn_norm", x)))
		}
		return t.mamba(normed)
	case deltaNet:
		return t.deltaNet(normed)
	case kimiDelta:
		return t.kimiDelta(normed)
	case lightning:
		return t.lightning(normed)
	case shortConvolution:
		return t.shortConvolution(normed)
	default:
		return mixed
	}
}

// sum adds the output of half a block to the residual stream.
func (t *tracer) sum(output, residual *ggml.Tensor) *ggml.Tensor {
	if t.arch.has(residualFirst) {
		return t.g.Map(residual, output)
	}
	if t.scalesResidual {
		output = t.g.Map(output)
	}
	return t.g.Map(output, residual)
}

func (t *tracer) tensor(w *Weight) *ggml.Tensor {
	if w == nil {
		return nil
	}
	return t.g.Weight(w.Tensor, t.Homes[w.Index])
}

// weight is the named weight of the current layer, or nil.
func (t *tracer) weight(name string) *ggml.Tensor {
	if p := t.parts[name]; p != nil {
		return t.tensor(p.weight)
	}
	return nil
}

// biased adds the named bias to x.
func (t *tracer) biased(name string, x *ggml.Tensor) *ggml.Tensor {
	if p := t.parts[name]; p != nil && p.bias != nil {
		return t.g.Map(x, t.tensor(p.bias))
	}
	return x
}

func (t *tracer) linear(name string, x *ggml.Tensor) *ggml.Tensor {
	g, p := t.g, t.parts[name]
	if p == nil || p.weight == nil {
		return x
	}
	y := g.MulMat(t.tensor(p.weight), x)
	y.Precise = t.arch.has(precise) && (name == "attn_output" || name == "ffn_down")
	for _, lora := range p.adapters {
		y = g.Map(y, g.MulMat(t.tensor(lora.b), g.MulMat(t.tensor(lora.a), x)))
	}
	if p.bias != nil {
		y = g.Map(y, t.tensor(p.bias))
	}
	return y
}

func (t *tracer) norm(name string, x *ggml.Tensor) *ggml.Tensor {
	p := t.parts[name]
	if p == nil || p.weight == nil {
		return x
	}
	if t.layerNorm {
		x = t.g.Copy(x)
	} else {
		x = t.g.Map(x)
	}
	t.pin(x)
	x = t.g.Map(x, t.tensor(p.weight))
	if p.bias != nil {
		x = t.g.Map(x, t.tensor(p.bias))
	}
	return x
}

// pin keeps an operation that has no weights from running on the previous layer's device.
func (t *tracer) pin(x *ggml.Tensor) {
	if (t.Pinned || t.tokens < ggml.OffloadBatch) && !t.batch.Unpinned && t.layer != InputLayer {
		x.Pin(t.Layers[t.layer])
	}
}
