// Package ggml replays a compute graph through ggml's scheduler and allocator, with shapes and no data.
//
// A compute buffer is a peak with reuse, so no formula gives its size: it depends on the order of
// the operations, on which of them overwrite their input, and on the holes that the others leave.
package ggml

import "llama-warden/llama/gguf"

// Place is where a tensor lives or an operation runs: the index of a device, or Host.
type Place int16

// Host is the CPU and its memory.
const Host Place = -1

const unplaced Place = -2

// Shape is the length of each dimension, rows first.
type Shape [4]int64

// Dims makes a Shape whose remaining dimensions are 1.
func Dims(lengths ...int64) Shape {
	s := Shape{1, 1, 1, 1}
	for i, length := range lengths { //nolint:staticcheck // copy would be a call, for every tensor
		s[i] = length
	}
	return s
}

// Rows is the number of rows.
func (s Shape) Rows() int64 { return s[1] * s[2] * s[3] }

// Elements is the number of elements.
func (s Shape) Elements() int64 { return s[0] * s.Rows() }

// Op is a class of ggml operations that use memory alike.
type Op uint8

// The classes of operation.
const (
	leaf    Op = iota
	view       // reshape, permute and the like, which compute nothing
	store      // cpy and set_rows, which write into an existing tensor
	inPlace    // may overwrite an operand that nothing else reads
	rope
	getRows
	Fresh     // any other operation: its result needs memory of its own
	DeltaRule // the fused recurrence of linear attention
	MulMat
	MulMatID
	FlashAttn
	Scan  // a state-space layer's recurrence
	Solve // a triangular system
	TopK
)

// maxSources is the number of operands that Scan has.
const maxSources = 7

// Tensor is a value in a Graph.
type Tensor struct {
	Shape Shape
	Cells int64 // if not 0, its size is proportional to this many cells of a KV cache
	Type  gguf.Type
	Op    Op
	Block int16 // that it was made in

	Strided bool // a view whose elements are not in order
	Precise bool // a product that must accumulate in f32

	input    bool // written by the host before each batch
	weight   bool
	resident bool // has memory outside the compute buffer
	kept     bool // never freed or overwritten
	visited  bool
	owns     bool // holds the memory at offset
	nSources uint8

	place          Place
	readers, views int32
	offset, size   int64
	sources        [maxSources]*Tensor
	base           *Tensor // whose memory a view or store uses
	nextCopy       *Tensor // links the copies of a tensor in other places
}

// Source is operand i.
func (t *Tensor) Source(i int) *Tensor { return t.sources[i] }

func (t *Tensor) operands() []*Tensor { return t.sources[:t.nSources] }

// Place is where the scheduler put t.
func (t *Tensor) Place() Place { return t.place }

// Pin makes t run in a place, whatever the scheduler would choose.
func (t *Tensor) Pin(p Place) { t.place = p }

// Keep marks t as a result of the graph, which is never freed.
func (t *Tensor) Keep() { t.kept = true }

// Shares reports whether t and u are views of the same memory.
func (t *Tensor) Shares(u *Tensor) bool { return t.base != nil && t.base == u.base }

// Bytes is the memory from t's first element to its last, all of which a copy of t takes.
func (t *Tensor) Bytes() int64 {
	if t.weight || t.Strided {
		return t.size
	}
	return t.Type.Bytes(t.Shape.Elements())
}

// Largest is the Bytes of t or of an operand, whichever is more.
func (t *Tensor) Largest() int64 {
	largest := t.Bytes()
	for _, source := range t.operands() {
		largest = max(largest, source.Bytes())
	}
	return largest
}

// batch is the size that ggml weighs against the cost of copying weights to a GPU.
func (t *Tensor) batch() int64 {
	switch t.Op {
	case getRows:
		return 0
	case MulMat:
		return t.Shape[1]
	case MulMatID:
		return t.Shape[2]
	default:
		return t.Shape.Rows()
	}
}
