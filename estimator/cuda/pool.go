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

type operation struct {
	requests [6]request
	count    int
	cuBLAS   bool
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
}

// Run records what the operation t takes from the pool.
func (p *Pool) Run(c *Card, t *ggml.Tensor) {
	if t.Op <= ggml.Fresh {
		return
	}
	var op operation
	switch t.Op {
	case ggml.MulMat:
		c.mulMat(t, &op)
	case ggml.MulMatID:
		c.mulMatID(t, &op)
	case ggml.FlashAttn:
		c.flashAttention(t, &op)
	case ggml.Scan:
		c.scan(t, &op)
	default:
		op.cuBLAS = true
	}
	if !slices.Contains(p.operations, op) {
		p.operations = append(p.operations, op)
	}
}

// UsesCuBLAS reports whether any operation has created a cuBLAS handle.
func (p *Pool) UsesCuBLAS() bool {
	return slices.ContainsFunc(p.operations, func(op operation) bool { return op.cuBLAS })
}

// Stacked is the size of the usual pool, which is a stack: what the hungriest operation needs.
func (p *Pool) Stacked() int64 {
	var peak int64
	for _, op := range p.operations {
		var sum int64
		for _, r := range op.requests {
			sum += r.bytes
		}
		peak = max(peak, sum)
	}
	return ggml.Pad(peak, Page)
}

// Cached is the size of the legacy pool after a prompt has filled the cache step cells at a time.
// That pool keeps every block that it was ever asked for, so a request that grows strands them all.
func (p *Pool) Cached(step int64) int64 {
	const maxSteps = 512 // finer steps strand no more, since each block has room to spare
	var depth int64
	for _, op := range p.operations {
		for _, r := range op.requests {
			depth = max(depth, r.cells)
		}
	}
	step = max(step, depth/maxSteps)

	var blocks []int64 // in order of size
	for used := step; used < max(depth, 1)+step; used += step {
		for _, op := range p.operations {
			blocks = op.draw(blocks, used)
		}
	}
	var total int64
	for _, size := range blocks {
		total += ggml.Pad(size, Page)
	}
	return total
}

// draw serves each request with the smallest free block that holds it, or a new one 5% larger than needed.
func (op *operation) draw(blocks []int64, used int64) []int64 {
	held := make([]int64, 0, len(op.requests))
	for _, r := range op.requests[:op.count] {
		size := r.bytes
		if used < r.cells {
			size = size / r.cells * used
		}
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
