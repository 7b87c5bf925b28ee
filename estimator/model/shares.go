package model

import (
	"strings"

	"llama-warden/llama/gguf"
)

// sliceUnit is the least that -sm tensor gives a device of a matrix, so that its kernels stay efficient.
const sliceUnit = 128

// A division is a length that -sm tensor cuts between the devices, in whole units.
type division struct{ length, unit int64 }

// WeightShares says how much of w each device holds under -sm tensor, given their shares of the split.
// It is nil for a weight that every device holds whole.
func (m *Model) WeightShares(w *Weight, split []float32) []float64 {
	_, _, name := m.locate(w.Name)
	stem, kind, _ := strings.Cut(name, ".")
	if w.Adapts != nil || w.Layer == InputLayer || kind == "scale" {
		return nil
	}
	if w.Layer == len(m.blocks) {
		if stem != "output" {
			return nil
		}
		return division{m.Vocabulary, 1}.shares(split, m.trunk)
	}
	switch b := &m.blocks[w.Layer]; strings.TrimSuffix(stem, "_exps") {
	case "attn_q", "attn_k", "attn_v", "attn_qkv", "attn_gate", "attn_output", "ssm_alpha", "ssm_beta", "ssm_ba", "ssm_conv1d", "ssm_out":
		return m.CacheShares(w.Layer, split)
	case "ffn_up", "ffn_gate", "ffn_gate_up", "ffn_down":
		if down := b.first("ffn_down", "ffn_down_exps"); down != nil {
			return division{down.Shape[0], lcm(down.Type.BlockElements(), sliceUnit)}.shares(split, m.turn(w.Layer))
		}
	}
	return nil
}

// CacheShares is WeightShares for the heads of a block, and so for its cache.
func (m *Model) CacheShares(i int, split []float32) []float64 {
	b, stored := &m.blocks[i], gguf.F16
	if out := b.first("attn_output", "ssm_out"); out != nil {
		stored = out.Type
	}
	unit := stored.BlockElements()
	if b.mixer.recurrent() {
		return division{m.state.groups * m.state.size, lcm(lcm(unit, sliceUnit), m.state.size)}.shares(split, m.turn(i))
	}
	group := b.heads / max(b.kvHeads, 1) * b.key
	for unit < sliceUnit && unit*int64(len(split)) < group {
		unit *= 2
	}
	return division{b.heads * b.key, lcm(group, unit)}.shares(split, m.turn(i))
}

func (p parts) first(names ...string) *Weight {
	for _, name := range names {
		if p.has(name) {
			return p[name].weight
		}
	}
	return nil
}

// turn counts the earlier blocks of the same sort. The device that is served first moves on with each.
func (m *Model) turn(i int) (turn int) {
	for j := range i {
		if a, b := &m.blocks[j], &m.blocks[i]; a.slides == b.slides && a.mixer.recurrent() == b.mixer.recurrent() {
			turn++
		}
	}
	return turn
}

// shares rounds every cut down, so the device that is served last gets the rest.
func (d division) shares(split []float32, turn int) []float64 {
	length, n := max(d.length, 1), len(split)
	var total, bound float32
	for j := range split {
		total += split[(j+turn)%n]
	}
	shares, taken := make([]float64, n), int64(0)
	for j := range split {
		device, end := (j+turn)%n, length
		if bound += split[device]; j < n-1 {
			end = min(int64(float32(length)*bound/total), length) / d.unit * d.unit
		}
		shares[device], taken = float64(end-taken)/float64(length), end
	}
	return shares
}
