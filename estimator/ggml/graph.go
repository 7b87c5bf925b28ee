package ggml

import (
	"sync"

	"llama-warden/llama/gguf"
)

// Graph is a computation in the order in which ggml would run it.
type Graph struct {
	nodes, leaves []*Tensor
	working       []*Tensor // the nodes whose places Assign has yet to carry on
	crossings     []crossing
	pipeline      []*Tensor

	slabs [][]Tensor
	used  int
	block int16
}

const slabSize = 256

// A plan replays hundreds of graphs, so their memory is reused.
var graphs = sync.Pool{New: func() any { return new(Graph) }}

// NewGraph returns an empty graph. Call Release when done with it and its tensors.
func NewGraph() *Graph { return graphs.Get().(*Graph) }

// Release ends the use of g.
func (g *Graph) Release() {
	*g = Graph{nodes: g.nodes[:0], leaves: g.leaves[:0], working: g.working[:0], crossings: g.crossings[:0], pipeline: g.pipeline[:0], slabs: g.slabs}
	graphs.Put(g)
}

// NoBlock is the Block of what comes before and after the blocks.
const NoBlock = -1

// Enter says which block the next tensors belong to.
func (g *Graph) Enter(block int) { g.block = int16(block) }

// Nodes lists the operations in order.
func (g *Graph) Nodes() []*Tensor { return g.nodes }

// Expand appends t to the graph, after whatever it needs that is not there yet.
func (g *Graph) Expand(t *Tensor) {
	if t == nil || t.visited {
		return
	}
	t.visited = true
	for _, source := range t.operands() {
		if !source.visited {
			g.Expand(source)
		}
	}
	switch {
	case t.Op != leaf:
		g.nodes = append(g.nodes, t)
	case !t.resident:
		g.leaves = append(g.leaves, t)
	}
}

// Apply makes the f32 result of an operation. Nil operands are left out, here and in every other method.
func (g *Graph) Apply(op Op, shape Shape, sources ...*Tensor) *Tensor {
	if g.used == len(g.slabs)*slabSize {
		g.slabs = append(g.slabs, make([]Tensor, slabSize))
	}
	t := &g.slabs[g.used/slabSize][g.used%slabSize]
	g.used++
	*t = Tensor{}
	t.Op, t.Shape, t.place, t.Block = op, shape, unplaced, g.block
	for _, source := range sources {
		t.read(source)
	}
	return t
}

func (t *Tensor) read(source *Tensor) {
	if source != nil {
		t.sources[t.nSources] = source
		t.nSources++
	}
}

// Input makes a tensor that the host fills before each batch.
func (g *Graph) Input(kind gguf.Type, shape Shape) *Tensor {
	t := g.Apply(leaf, shape)
	t.Type, t.input, t.place = kind, true, Host
	return t
}

// Blank makes a tensor that nothing computes. It has its memory from the start of the graph until it is read.
func (g *Graph) Blank(kind gguf.Type, shape Shape, p Place) *Tensor {
	t := g.Apply(leaf, shape)
	t.Type, t.place = kind, p
	return t
}

// Resident makes a tensor with a buffer of its own, such as a KV cache.
func (g *Graph) Resident(kind gguf.Type, shape Shape, p Place) *Tensor {
	t := g.Apply(leaf, shape)
	t.Type, t.resident, t.place = kind, true, p
	return t
}

// Weight makes a resident tensor that draws the operations on it to its place.
func (g *Graph) Weight(w *gguf.Tensor, p Place) *Tensor {
	t := g.Resident(w.Type, w.Shape, p)
	t.weight, t.size = true, int64(w.Size)
	return t
}

func (g *Graph) alias(op Op, shape Shape, a *Tensor) *Tensor {
	t := g.Apply(op, shape)
	t.Type, t.Cells, t.base = a.Type, a.Cells, a
	if a.base != nil {
		t.base = a.base
	}
	return t
}

// Reshape views consecutive elements of a with other dimensions.
func (g *Graph) Reshape(a *Tensor, lengths ...int64) *Tensor {
	t := g.alias(view, Dims(lengths...), a)
	t.read(a)
	return t
}

// View is part of each row of a, or a with its dimensions permuted.
func (g *Graph) View(a *Tensor, lengths ...int64) *Tensor {
	t := g.Reshape(a, lengths...)
	t.Strided, t.size = true, a.Bytes()
	return t
}

// Transpose swaps the first two dimensions of a.
func (g *Graph) Transpose(a *Tensor) *Tensor {
	return g.View(a, a.Shape[1], a.Shape[0], a.Shape[2], a.Shape[3])
}

// Store writes value into a resident tensor, at rows if they are given, and does so now.
func (g *Graph) Store(into, value, rows *Tensor) {
	t := g.alias(store, into.Shape, into)
	t.read(value)
	t.read(rows)
	t.read(into)
	g.Expand(t)
}

// Update writes into a, which is computed, and returns it as it is afterwards. The operands are computed in their order.
func (g *Graph) Update(a *Tensor, operands ...*Tensor) *Tensor {
	t := g.alias(store, a.Shape, a)
	for _, operand := range operands {
		t.read(operand)
	}
	return t
}

// Map is an element-wise operation, or another that can overwrite its operand: rms_norm or soft_max.
func (g *Graph) Map(a *Tensor, others ...*Tensor) *Tensor {
	t := g.Apply(inPlace, a.Shape, a)
	t.Cells = a.Cells
	for _, other := range others {
		t.read(other)
	}
	return t
}

// Rope applies rotary position embeddings.
func (g *Graph) Rope(a, positions, frequencies *Tensor) *Tensor {
	return g.Apply(rope, a.Shape, a, positions, frequencies)
}

// Copy is an operation that keeps a's shape and cannot overwrite it: cont, norm or a gated activation.
func (g *Graph) Copy(a *Tensor, others ...*Tensor) *Tensor {
	t := g.Map(a, others...)
	t.Op, t.Type = Fresh, a.Type
	return t
}

// Cast copies a as a given type, and may combine it with others on the way.
func (g *Graph) Cast(a *Tensor, kind gguf.Type, others ...*Tensor) *Tensor {
	t := g.Copy(a, others...)
	t.Type = kind
	return t
}

// Concat joins a and b along one dimension.
func (g *Graph) Concat(a, b *Tensor, dimension int) *Tensor {
	shape := a.Shape
	shape[dimension] += b.Shape[dimension]
	return g.Apply(Fresh, shape, a, b)
}

// SumRows reduces each row of a to one element.
func (g *Graph) SumRows(a *Tensor) *Tensor {
	return g.Apply(Fresh, Shape{1, a.Shape[1], a.Shape[2], a.Shape[3]}, a)
}

// GetRows picks rows of a.
func (g *Graph) GetRows(a, rows *Tensor) *Tensor {
	return g.Apply(getRows, Shape{a.Shape[0], rows.Shape[0], rows.Shape[1], rows.Shape[2]}, a, rows)
}

// MulMat multiplies each row of b by the matrix a.
func (g *Graph) MulMat(a, b *Tensor) *Tensor {
	t := g.Apply(MulMat, Shape{a.Shape[1], b.Shape[1], b.Shape[2], b.Shape[3]}, a, b)
	if b.Cells == 0 {
		t.Cells = a.Cells
	}
	return t
}

// MulMatID multiplies each token of b by the experts in a that ids chooses for it.
func (g *Graph) MulMatID(a, b, ids *Tensor) *Tensor {
	return g.Apply(MulMatID, Shape{a.Shape[1], ids.Shape[0], b.Shape[2], 1}, a, b, ids)
}
