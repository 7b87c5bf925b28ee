package cuda

import (
	"slices"

	"llama-warden/estimator/ggml"
)

// Page is the unit in which the driver hands out memory.
const Page = 2 << 20

// A request is memory that an operation holds while it runs.
type request struct {
	bytes int64
	cells int64 // if not 0, bytes is for this many cells of a KV cache, and is less for fewer
}

// Ramp is how a prompt fills the cache.
type Ramp struct {
	Step      int64   // cells at a time
	LastShort float64 // the fraction by which the requests of the last step fall short of a full batch's
}

// at is the size of the request once used of the depth cells are filled.
func (r request) at(used, depth int64, ramp Ramp) int64 {
	switch {
	case r.cells == 0:
		return r.bytes
	case used < depth:
		return r.bytes / r.cells * min(used, r.cells)
	}
	return int64(float64(r.bytes) * max(1-ramp.LastShort, 0))
}

type operation struct {
	requests [6]request
	count    int
	cuBLAS   bool
	sudden   bool

	input, result int64 // bytes, for a product with a weight
}

func (op *operation) take(bytes, cells int64) {
	if bytes > 0 {
		op.requests[op.count] = request{bytes, cells}
		op.count++
	}
}

// Pool is the scratch memory of one context on one card. It grows and never shrinks.
type Pool struct {
	operations []operation // each different one, in order
	Sudden     bool        // operations from now on come at their full size, not after every smaller one
	Share      float64     // if not 0, the part of each weight that the card holds
}

// Run records what the operation t takes from the pool.
func (p *Pool) Run(c *Card, t *ggml.Tensor) {
	if t.Op < ggml.MulMat {
		return
	}
	op := operation{sudden: p.Sudden}
	switch t.Op {
	case ggml.MulMat:
		c.mulMat(t, &op)
		if t.Source(0).Cells == 0 {
			op.input, op.result = t.Source(1).Bytes(), t.Bytes()
			if p.Share > 0 && op.cuBLAS && t.Source(0).Type.Quantized() {
				op.requests[0].bytes = int64(float64(op.requests[0].bytes) * p.Share) // the weight, converted
			}
		}
	case ggml.MulMatID:
		c.mulMatID(t, &op)
	case ggml.FlashAttn:
		c.flashAttention(t, &op)
	case ggml.Scan:
		c.scan(t, &op)
	case ggml.TopK:
		const chunk = 64 << 20 // rows are sorted this many bytes at a time, with their indexes and the result
		op.take(3*min(t.Source(0).Bytes(), chunk), 0)
	default:
		op.cuBLAS = true
	}
	if !slices.Contains(p.operations, op) {
		const usual = 32
		p.operations = append(slices.Grow(p.operations, max(usual-len(p.operations), 0)), op)
	}
}

// UsesCuBLAS reports whether any operation has created a cuBLAS handle.
func (p *Pool) UsesCuBLAS() bool {
	return slices.ContainsFunc(p.operations, func(op operation) bool { return op.cuBLAS })
}

// Stacked is the size of the usual pool, which is a stack: what the hungriest operation needs.
func (p *Pool) Stacked(ramp Ramp) int64 {
	depth, peak := p.depth(), int64(0)
	for _, used := range []int64{max(depth-ramp.Step, 0), depth} {
		for _, op := range p.operations {
			var sum int64
			for _, r := range op.requests[:op.count] {
				sum += r.at(used, depth, ramp)
			}
			peak = max(peak, sum)
		}
	}
	return ggml.Pad(peak, Page)
}

func (p *Pool) depth() (cells int64) {
	for _, op := range p.operations {
		for _, r := range op.requests[:op.count] {
			cells = max(cells, r.cells)
		}
	}
	return cells
}

// Guest is the size of the pool that this context keeps on another card, which holds a share of
// each matrix: the input, its 8-bit copy, and that share of the result.
func (p *Pool) Guest(share float32) int64 {
	var peak int64
	for _, op := range p.operations {
		peak = max(peak, op.input+op.input*36/32/4+int64(float32(op.result)*share))
	}
	return ggml.Pad(peak, Page)
}

// Cached is the size of the legacy pool after a prompt has filled the cache.
// That pool keeps every block that it was ever asked for, so a request that grows strands them all.
func (p *Pool) Cached(ramp Ramp) int64 {
	const maxSteps = 512 // finer steps strand no more, since each block has room to spare
	depth := p.depth()
	step := max(ramp.Step, depth/maxSteps, 1)

	var blocks []int64 // in order of size
	for used := step; used < max(depth, 1)+step; used += step {
		for _, op := range p.operations {
			if !op.sudden || used >= depth {
				blocks = op.draw(blocks, used, depth, ramp)
			}
		}
	}
	var total int64
	for _, size := range blocks {
		total += ggml.Pad(size, Page)
	}
	return total
}

// draw serves each request with the smallest free block that holds it, or a new one 5% larger than needed.
func (op *operation) draw(blocks []int64, used, depth int64, ramp Ramp) []int64 {
	held := make([]int64, 0, len(op.requests))
	for _, r := range op.requests[:op.count] {
		size := r.at(used, depth, ramp)
		if i, _ := slices.BinarySearch(blocks, size); i < len(blocks) {
			held = append(held, blocks[i])
			blocks = slices.Delete(blocks, i, i+1)
		} else {
			held = append(held, size+size/20)
		}
	}
	for _, size := range held {
		i, _ := slices.BinarySearch(blocks, size)
		blocks = slices.Insert(blocks, i, size)
	}
	return blocks
}
