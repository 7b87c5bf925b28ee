// Package cuda models ggml's CUDA back end: which operations it can run, and the memory that
// they take from its pool, which no log line shows.
package cuda

import (
	"llama-warden/estimator/ggml"
	"llama-warden/llama"
	"llama-warden/llama/gguf"
)

// The compute capabilities at which kernels change, as ggml numbers them.
const (
	pascal   = 600
	pascalDP = 610 // has integer dot products, but slow f16
	volta    = 700
	turing   = 750
	ampere   = 800
	ada      = 890
)

// multiprocessors stands in for the card's own count, which NVML does not report. It is the
// middle of the range that cards have, and sizes only the kernels' partial results.
const multiprocessors = 80

// rowPadding is the number of elements to which kernels read past the end of a quantized row.
const rowPadding = 512

// Card is a GPU under one build of ggml.
type Card struct {
	build      llama.Build
	capability int
}

// NewCard describes a GPU by its compute capability. If that is 0, a common one is assumed.
func NewCard(build llama.Build, major, minor int) *Card {
	if major == 0 {
		return &Card{build, ampere}
	}
	return &Card{build, 100*major + 10*minor}
}

func (c *Card) fastF16() bool { return c.capability >= pascal && c.capability != pascalDP }

// ReducesInPairs reports whether ggml's own all-reduce, for two cards, runs on this one.
func (c *Card) ReducesInPairs() bool { return c.capability >= volta }

// Supports reports whether the card has a kernel for t.
func (c *Card) Supports(t *ggml.Tensor) bool {
	switch t.Op {
	case ggml.FlashAttn:
		q, k, v := t.Source(0), t.Source(1), t.Source(2)
		return c.HasFlashKernel(k.Type, v.Type, k.Shape[0], v.Shape[0], q.Shape[2]/max(k.Shape[2], 1))
	case ggml.Scan:
		size, head := t.Source(0).Shape[0], t.Source(0).Shape[1]
		return head == 1 && size == 16 || head%16 == 0 && (size == 128 || size == 256)
	default:
		return true
	}
}

// Multiplies reports whether weights of this type can be used on a card at all.
func Multiplies(t gguf.Type) bool { return t != gguf.TQ1_0 && t != gguf.TQ2_0 }

// Size is the memory that t takes in a compute buffer.
func (c *Card) Size(t *ggml.Tensor) int64 {
	size := t.Bytes()
	switch {
	case t.Type != gguf.F32:
		size += Padding(t.Type, t.Shape[0])
	case t.Op == ggml.FlashAttn && c.build.Has(llama.DequantizedKVReserved):
		keys, values := c.dequantized(t)
		size += keys + values
	}
	return size
}

// Padding is what follows a tensor whose rows have this type and length.
func Padding(t gguf.Type, row int64) int64 {
	if row%rowPadding == 0 || !t.Quantized() {
		return 0
	}
	return t.Bytes(rowPadding - row%rowPadding)
}

func ceilDiv(n, unit int64) int64 { return (n + unit - 1) / unit }

// efficiency is the percentage of a card that is busy when it runs this many blocks in waves.
func efficiency(blocks, wave int64) int64 { return 100 * blocks / max(ggml.Pad(blocks, wave), 1) }
