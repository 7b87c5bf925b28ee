package model

import (
	"llama-warden/estimator/ggml"
	"llama-warden/llama/gguf"
)

// withState reads one of the current block's two recurrent caches with an operation on the rows
// that the batch uses. It returns the cache and the result.
func (t *tracer) withState(elements int64, read func(all, rows *ggml.Tensor) *ggml.Tensor) (all, result *ggml.Tensor) {
	g := t.g
	if t.stateRows == nil {
		rows := g.Input(gguf.I32, ggml.Dims(t.batch.Sequences+t.batch.Idle))
		t.stateRows, t.idleRows = g.Reshape(rows, t.batch.Sequences), g.Reshape(rows, t.batch.Idle)
	}
	all = g.Resident(gguf.F32, ggml.Dims(elements, t.Slots), t.CachePlace(t.layer))
	g.Store(all, nil, nil) // clears the state of a new sequence
	result = read(all, t.stateRows)
	g.Expand(result)
	g.Store(all, g.GetRows(all, t.idleRows), nil)
	return all, result
}

// recall copies the batch's states out of a cache.
func (t *tracer) recall(elements int64) (all, loaded *ggml.Tensor) {
	return t.withState(elements, t.g.GetRows)
}

func (t *tracer) bySequence(x *ggml.Tensor) *ggml.Tensor {
	return t.g.Reshape(x, x.Shape[0], t.batch.Tokens, t.batch.Sequences)
}

// A history is the recent inputs of a causal convolution.
type history struct{ all, loaded *ggml.Tensor }

func (t *tracer) loadHistory() history {
	all, loaded := t.recall(t.state.shifted)
	return history{all, loaded}
}

// convolve puts the history before x, saves the new history, and convolves each channel over time.
func (t *tracer) convolve(kernel string, h history, x *ggml.Tensor, channels int64) *ggml.Tensor {
	g, tokens, sequences := t.g, t.batch.Tokens, t.batch.Sequences
	joined := g.Apply(ggml.Fresh, ggml.Dims(t.state.kernel-1+tokens, channels, sequences), h.loaded, x)
	g.Store(h.all, g.View(joined, h.loaded.Shape[:]...), nil)
	return t.biased(kernel, g.Apply(ggml.Fresh, ggml.Dims(channels, tokens, sequences), joined, t.weight(kernel)))
}

// mamba traces a state-space mixer of either generation.
func (t *tracer) mamba(x *ggml.Tensor) *ggml.Tensor {
	g, s, tokens, sequences := t.g, t.state, t.batch.Tokens, t.batch.Sequences
	heads, groups := s.heads, max(s.groups, 1)
	if t.block.mixer == mamba1 {
		heads = max(s.inner, 1)
	}
	past := t.loadHistory()
	projected := t.linear("ssm_in", t.bySequence(x))
	convolved := g.Map(t.convolve("ssm_conv1d", past, projected, s.inner+2*s.groups*s.size))
	inputs := g.View(convolved, s.inner/heads, heads, tokens, sequences)

	var steps, selectors *ggml.Tensor
	if t.block.mixer == mamba1 {
		selectors = t.linear("ssm_x", convolved)
		steps = t.linear("ssm_dt", t.norm("ssm_dt_norm", g.View(selectors, s.heads, tokens, sequences)))
	} else {
		selectors = convolved
		steps = t.biased("ssm_dt", g.Copy(g.View(projected, heads, tokens, sequences)))
	}
	all, scanned := t.withState(s.carried, func(all, rows *ggml.Tensor) *ggml.Tensor {
		return g.Apply(ggml.Scan, ggml.Dims(s.inner*t.tokens+s.carried*sequences*t.snapshots),
			g.Reshape(all, s.size, s.inner/heads, heads, t.Slots), inputs, steps, t.weight("ssm_a"),
			g.View(selectors, s.size, groups, tokens, sequences), rows)
	})
	g.Store(all, g.Reshape(scanned, s.carried, sequences), nil)

	y := g.Map(g.Reshape(scanned, inputs.Shape[:]...), g.Map(inputs, t.weight("ssm_d")))
	y = g.Copy(g.Copy(g.View(projected, inputs.Shape[:]...)), y)
	if t.parts.has("ssm_norm") {
		y = t.norm("ssm_norm", g.Reshape(y, s.inner/groups, groups, tokens, sequences))
	}
	return g.Reshape(t.linear("ssm_out", g.Reshape(y, s.inner, tokens, sequences)), t.width, t.tokens)
}

// shortConvolution traces a gated convolution, which has no state but its history.
func (t *tracer) shortConvolution(x *ggml.Tensor) *ggml.Tensor {
	g := t.g
	projected := t.linear("shortconv.in_proj", t.bySequence(x))
	third := func() *ggml.Tensor { return g.View(projected, t.width, t.batch.Tokens, t.batch.Sequences) }
	y := t.convolve("shortconv.conv", t.loadHistory(), g.Map(third(), third()), t.width)
	return g.Reshape(t.linear("shortconv.out_proj", g.Map(third(), y)), t.width, t.tokens)
}

// rwkvBlock traces a whole RWKV-7 block, both halves of which mix each token with the one before.
func (t *tracer) rwkvBlock(x *ggml.Tensor) *ggml.Tensor {
	g := t.g
	x = t.bySequence(x)
	past := t.loadHistory()
	change := func(now *ggml.Tensor) *ggml.Tensor {
		return g.Map(g.Apply(ggml.Fresh, now.Shape, past.loaded, now), now)
	}
	first := t.norm("attn_norm", x)
	x = g.Map(t.timeMix(first, change(first)), x)
	second := t.norm("attn_norm_2", x)
	g.Store(past.all, g.Apply(ggml.Fresh, past.loaded.Shape, first, second), nil)

	y := g.Map(g.Map(g.Copy(change(second)), t.weight("channel_mix_lerp_k")), second)
	y = t.linear("channel_mix_value", g.Map(t.linear("channel_mix_key", g.Reshape(y, t.width, t.tokens))))
	return g.Map(y, g.Reshape(x, t.width, t.tokens))
}

func (t *tracer) timeMix(x, change *ggml.Tensor) *ggml.Tensor {
	const blends = 6 // of each token with the one before, one for each projection
	g, s := t.g, t.state
	blended := g.Apply(ggml.Fresh, ggml.Dims(t.width, t.batch.Tokens, t.batch.Sequences, blends), change)
	blended = g.Map(g.Map(blended, t.weight("time_mix_lerp_fused")), x)
	project := func(name string) *ggml.Tensor { return t.linear(name, g.Reshape(blended, t.width, t.tokens)) }
	lowRank := func(down, up string) *ggml.Tensor { return g.Map(t.linear(up, project(down))) }

	r, decay, rate := project("time_mix_receptance"), lowRank("time_mix_w1", "time_mix_w2"), lowRank("time_mix_a1", "time_mix_a2")
	k, v := project("time_mix_key"), project("time_mix_value")
	if t.firstValue == nil {
		t.firstValue = v
	} else {
		v = g.Map(v, g.Map(g.Map(t.firstValue, v), lowRank("time_mix_v1", "time_mix_v2")))
	}
	removed, scaled := g.Copy(g.Map(k, t.weight("time_mix_k_k"))), g.Map(k, t.weight("time_mix_k_a"))
	k = g.Map(k, g.Map(g.Map(rate, scaled), scaled))

	all, state := t.recall(s.carried)
	both := g.Apply(ggml.Fresh, ggml.Dims(t.width, t.tokens+s.size*t.batch.Sequences), r, decay, k, v, g.Map(removed), g.Map(removed, rate), state)
	g.Store(all, g.Reshape(both, s.carried, t.batch.Sequences), nil)
	y := g.Copy(g.Copy(g.Reshape(both, t.width, t.tokens)))
	y = g.Map(y, g.Copy(v, g.SumRows(g.Copy(k, r))))
	return t.bySequence(t.linear("time_mix_output", g.Map(y, lowRank("time_mix_g1", "time_mix_g2"))))
}
