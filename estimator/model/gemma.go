package model

import (
	"cmp"

	"llama-warden/estimator/ggml"
)

// The small Gemma models give each block an input of its own, and Gemma 3n also carries
// several residual streams, of which a block computes one and predicts the rest.

// sparseBlocks is how many of Gemma 3n's first blocks keep only their largest activations.
const sparseBlocks = 10

func (t *tracer) projectLayerInputs(x, ids *ggml.Tensor) *ggml.Tensor {
	g, blocks := t.g, int64(max(len(t.blocks), 1))
	looked := g.GetRows(t.weight("per_layer_token_embd"), ids)
	size := looked.Shape[0] / blocks
	looked = g.Map(g.Reshape(looked, size, blocks, t.tokens))
	projected := t.norm("per_layer_proj_norm", g.Reshape(t.linear("per_layer_model_proj", x), size, blocks, t.tokens))
	return g.Copy(g.View(g.Map(projected, looked), size, t.tokens, blocks))
}

func (t *tracer) gateLayerInput(x *ggml.Tensor) *ggml.Tensor {
	own := t.g.Reshape(t.layerInputs, t.layerInputs.Shape[0], x.Shape[1])
	return t.norm("post_norm", t.linear("proj", t.g.Map(t.linear("inp_gate", x), own)))
}

func (t *tracer) magnitude(x *ggml.Tensor) *ggml.Tensor { return t.g.SumRows(t.g.Map(x)) }

func (t *tracer) stream(x *ggml.Tensor) *ggml.Tensor { return t.g.Reshape(x, t.width, t.tokens) }

func (t *tracer) otherStreams(x *ggml.Tensor) *ggml.Tensor {
	return t.g.Reshape(x, t.width, t.tokens, x.Shape[2]-1)
}

func (t *tracer) splitStreams(x *ggml.Tensor) *ggml.Tensor {
	g := t.g
	added := t.linear("altup_proj", g.Apply(ggml.Fresh, ggml.Dims(t.width, t.tokens, t.parts.shape("altup_proj")[2]), x))
	return g.Concat(x, g.Map(g.Map(added, t.magnitude(x)), t.magnitude(added)), 2)
}

func (t *tracer) mergeStreams(x *ggml.Tensor) *ggml.Tensor {
	g := t.g
	others := t.linear("altup_unembd_proj", t.otherStreams(x))
	others = g.Map(g.Map(others, t.magnitude(t.stream(x))), t.magnitude(others))
	return g.Map(t.stream(x), t.stream(others))
}

func (t *tracer) alternatingBlock(x *ggml.Tensor) *ggml.Tensor {
	g, streams := t.g, x.Shape[2]
	weigh := func(name string, a *ggml.Tensor) *ggml.Tensor {
		return t.linear(name, t.linear("altup_router", t.norm("altup_router_norm", a)))
	}
	predicted := g.MulMat(g.Copy(g.View(x, streams, t.width, t.tokens)),
		g.Reshape(weigh("altup_predict_coef", t.stream(x)), streams, streams, t.tokens))
	predicted = g.Map(g.Copy(g.View(predicted, x.Shape[:]...)), x)

	normed := t.norm("attn_norm", t.stream(predicted))
	shortcut := g.Map(t.norm("laurel_post_norm", t.linear("laurel_r", t.linear("laurel_l", normed))), normed)
	y := g.Map(g.Map(t.norm("post_attention_norm", cmp.Or(t.mix(normed, normed), normed)), t.stream(predicted)), shortcut)

	normed = t.norm("ffn_norm", y)
	gate := t.linear("ffn_gate", normed)
	if t.layer < sparseBlocks {
		gate = g.Map(gate, t.magnitude(g.Map(gate, g.SumRows(gate))))
	}
	y = g.Map(t.norm("post_ffw_norm", t.linear("ffn_down", g.Map(t.linear("ffn_up", normed), gate))), y)

	corrected := g.Apply(ggml.Fresh, x.Shape, g.Map(y, t.stream(predicted)))
	corrected = g.Map(g.Map(corrected, weigh("altup_correct_coef", y)), predicted)
	if t.layerInputs == nil {
		return corrected
	}
	added := t.gateLayerInput(g.Map(t.stream(corrected), t.weight("altup_correct_scale")))
	return g.Concat(t.stream(corrected), g.Map(t.otherStreams(corrected), added), 2)
}
