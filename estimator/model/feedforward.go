package model

import (
	"llama-warden/estimator/ggml"
	"llama-warden/llama"
	"llama-warden/llama/gguf"
)

// feedForward traces the half of a block that treats each token alone.
func (t *tracer) feedForward(x, normed *ggml.Tensor) *ggml.Tensor {
	g := t.g
	switch {
	case !t.parts.has("ffn_down_exps"):
		return t.perceptron(normed, "ffn_up", "ffn_gate", "ffn_down")
	case t.parts.has("pre_ffw_norm_2"): // a dense network beside the experts, each with its own norms
		dense := t.norm("post_ffw_norm_1", t.perceptron(normed, "ffn_up", "ffn_gate", "ffn_down"))
		routing := g.Map(g.Map(x), t.tensor(t.parts.scaleOf("ffn_gate_inp")))
		return g.Map(dense, t.norm("post_ffw_norm_2", t.mixture(t.norm("pre_ffw_norm_2", x), routing)))
	}
	y := t.mixture(t.linear("ffn_routed_down", t.linear("ffn_latent_down", normed)), normed)
	y = t.linear("ffn_routed_up", t.norm("ffn_routed_norm", t.linear("ffn_latent_up", y)))
	if !t.parts.has("ffn_down_shexp") {
		return y
	}
	shared := t.perceptron(normed, "ffn_up_shexp", "ffn_gate_shexp", "ffn_down_shexp")
	if t.parts.has("ffn_gate_inp_shexp") {
		shared = g.Map(shared, g.Map(t.linear("ffn_gate_inp_shexp", normed)))
	}
	return g.Map(y, shared)
}

func (t *tracer) perceptron(x *ggml.Tensor, up, gate, down string) *ggml.Tensor {
	y := t.linear(up, x)
	if t.parts.has(gate) {
		return t.linear(down, t.g.Copy(t.linear(gate, x), y))
	}
	return t.linear(down, t.activate(y, t.parts.shape(down)[0]))
}

// activate applies a gate that is fused into y if y is wider than it should be, and else a plain activation.
func (t *tracer) activate(y *ggml.Tensor, width int64) *ggml.Tensor {
	if y.Shape[0] == width {
		return t.g.Map(y)
	}
	return t.g.Apply(ggml.Fresh, ggml.Shape{width, y.Shape[1], y.Shape[2], y.Shape[3]}, y)
}

// mixture sends each token of x through the experts that the router picks from routing.
func (t *tracer) mixture(x, routing *ggml.Tensor) *ggml.Tensor {
	g, width, tokens := t.g, x.Shape[0], x.Shape[1]
	chosen, shares := t.route(routing)
	g.Expand(shares)
	x = g.Reshape(x, width, 1, tokens)
	if t.arch.has(weighsFirst) {
		x = g.Map(g.Apply(ggml.Fresh, ggml.Dims(width, t.experts, tokens), x), shares)
	}

	var y *ggml.Tensor
	switch inner := t.parts.shape("ffn_down_exps")[0]; {
	case t.parts.has("ffn_gate_up_exps"):
		y = t.activate(t.expert("ffn_gate_up_exps", x, chosen), inner)
	case t.parts.has("ffn_gate_exps"):
		y = g.Copy(t.expert("ffn_gate_exps", x, chosen), t.expert("ffn_up_exps", x, chosen))
	default:
		y = t.activate(t.expert("ffn_up_exps", x, chosen), inner)
	}
	y = t.expert("ffn_down_exps", y, chosen)
	if !t.arch.has(weighsFirst) {
		y = g.Map(y, shares)
	}
	g.Expand(y)
	total := g.View(y, width, tokens)
	for range max(t.experts-1, 1) {
		total = g.Map(total, g.View(y, width, tokens))
	}
	// Until then, the sums could be put off past the start of the next block. They then ran on
	// its device, which got a copy of all the experts' results for each one.
	if t.build.Has(llama.ExpertsSummedAtOnce) {
		g.Expand(total)
	}
	return total
}

// route returns the experts chosen for each token, and the share that each has in the result.
func (t *tracer) route(x *ggml.Tensor) (chosen, shares *ggml.Tensor) {
	g, tokens := t.g, x.Shape[1]
	odds := g.Map(t.linear("ffn_gate_inp", x))
	ranked := t.biased("exp_probs_b", odds)
	if t.groups > 1 && t.build.Has(llama.ExpertGroups) {
		ranked = g.Copy(ranked, g.Copy(ranked))
	}
	chosen = g.View(g.Cast(ranked, gguf.I32), t.experts, tokens)
	shares = g.GetRows(g.Reshape(odds, 1, odds.Shape[0], tokens), chosen)
	shares = g.Reshape(shares, t.experts, tokens)
	return chosen, g.Reshape(g.Map(shares, g.SumRows(shares)), 1, t.experts, tokens)
}

func (t *tracer) expert(name string, x, chosen *ggml.Tensor) *ggml.Tensor {
	g, p := t.g, t.parts[name]
	if p == nil || p.weight == nil {
		return x
	}
	y := g.MulMatID(t.tensor(p.weight), x, chosen)
	for _, lora := range p.adapters {
		y = g.Map(y, g.MulMatID(t.tensor(lora.b), g.MulMatID(t.tensor(lora.a), x, chosen), chosen))
	}
	if p.bias != nil {
		y = g.Map(y, t.tensor(p.bias), chosen)
	}
	return y
}
