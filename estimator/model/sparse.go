package model

import (
	"llama-warden/estimator/ggml"
	"llama-warden/llama/gguf"
)

// Sparse attention keeps a second, small key for each cell. An indexer scores every cell with it, and the block
// attends to the best. Either way of doing so works on whole masks, so it costs more memory than it saves.

// indexInputs are what the host tells the indexers, and what one hands on to later blocks.
type indexInputs struct {
	mask, rows, rotation  *ggml.Tensor
	chosen                *ggml.Tensor
	bias, wideMask, order *ggml.Tensor
}

// indexes reports whether the i-th block has an indexer of its own.
func (m *Model) indexes(i int) bool {
	const types, sharingFrom, period = "attention.indexer.types", 1 << 20, 4
	switch b := &m.blocks[i]; {
	case i >= m.trunk || !b.has("indexer.attn_k") && !b.has("indexer.k_proj"):
		return false
	case !m.arch.has(sharesIndexers):
		return true
	case m.has(types):
		return m.numberAt(types, i, 0) != 0
	}
	return m.TrainContext < sharingFrom || i < 2 || i%period == 2 // GLM-5.2 is known by its training length
}

func (m *Model) indexKey() int64 { return m.number("attention.indexer.key_length", 0) }

func (m *Model) indexHeads() int64 { return m.number("attention.indexer.head_count", 1) }

// fusedIndexer reports whether CUDA has a kernel for the indexer's shape.
func (m *Model) fusedIndexer() bool {
	return m.indexKey() == 128 && (m.indexHeads() == 32 || m.indexHeads() == 64)
}

// indexCellBytes is what one cell of an indexer's cache takes. Beside a plain cache it has values too, though unused.
func (c *Context) indexCellBytes(b *block) int64 {
	if c.keysOnly {
		return c.TypeK.Bytes(c.indexKey())
	}
	return c.TypeK.Bytes(c.indexKey()) + c.TypeV.Bytes(b.value)
}

// storeIndexKey caches a batch's keys, and returns those of the cells in use.
func (t *tracer) storeIndexKey(in *cacheInputs, key *ggml.Tensor) *ggml.Tensor {
	if t.index.rows == nil {
		t.index.rows = t.g.Input(gguf.I64, ggml.Dims(t.tokens))
	}
	keys := t.g.Resident(t.TypeK, ggml.Dims(t.indexKey(), in.cells, 1, in.streams), t.CachePlace(t.layer))
	keys.Cells = in.cells
	t.g.Store(keys, key, t.index.rows)
	return t.g.View(keys, keys.Shape[:]...)
}

// chooseCells is DeepSeek's lightning indexer, which picks single cells for each token.
func (t *tracer) chooseCells(x, lowRankQuery *ggml.Tensor) {
	g, in, index := t.g, t.cacheInputs(), &t.index
	size := t.indexKey()
	if index.mask == nil {
		index.mask, index.rotation = g.Input(gguf.F32, in.mask.Shape), g.Input(gguf.F32, ggml.Dims(size, size))
		if t.fusedIndexer() {
			index.mask.Type = gguf.F16
		}
	}
	positioned := func(a *ggml.Tensor, heads int64) *ggml.Tensor {
		return t.rotated(g.Rope(g.Reshape(a, size, heads, t.tokens), t.positions, nil), index.rotation)
	}
	keys := t.storeIndexKey(in, positioned(g.Copy(t.linear("indexer.attn_k", x)), 1))
	q := positioned(t.linear("indexer.attn_q_b", lowRankQuery), t.indexHeads())
	index.chosen = t.bestCells(q, keys, t.linear("indexer.proj", x), index.mask)
}

// bestCells scores every key for each token, and returns the places of the highest.
func (t *tracer) bestCells(q, keys, weights, mask *ggml.Tensor) *ggml.Tensor {
	g, cells, rows, streams := t.g, mask.Shape[0], mask.Shape[1], mask.Shape[3]
	var scores *ggml.Tensor
	if t.fusedIndexer() {
		scores = g.Apply(ggml.Fresh, mask.Shape, q, keys, weights, mask)
	} else {
		scores = g.MulMat(keys, g.View(q, t.indexKey(), rows, t.indexHeads(), streams))
		scores = g.SumRows(g.Map(g.Copy(g.View(scores, t.indexHeads(), rows, cells, streams)), weights))
		scores = g.Map(g.Copy(g.View(scores, mask.Shape[:]...)), mask)
	}
	return g.Copy(g.Apply(ggml.TopK, ggml.Dims(min(t.number("attention.indexer.top_k", 1), cells), rows, 1, streams), scores))
}

// Zeros is about what the i-th block adds to a compute buffer even while other blocks run. See maskOf.
func (c *Context) Zeros(i int) int64 {
	chosen := c.number("attention.indexer.top_k", 0)
	switch b := &c.blocks[i]; {
	case b.mixer == compressedAttention && b.run == indexedRun:
		return gguf.F16.Bytes(min(chosen, b.runsIn(c.cells)) * c.MicroBatch)
	case b.mixer == latentAttention && c.indexKey() > 0:
		return gguf.F32.Bytes(min(chosen, c.cells) * c.MicroBatch)
	}
	return 0
}

// maskOf hides every cell but the chosen ones. Each block does so with zeros of its own, which all exist from the start.
func (t *tracer) maskOf(chosen, mask *ggml.Tensor, zeroType gguf.Type) *ggml.Tensor {
	g := t.g
	zeros := g.Map(g.Blank(zeroType, chosen.Shape, t.Layers[t.layer]))
	zeros.Type = zeroType
	hidden := g.Cast(mask, mask.Type)
	return g.Cast(g.Update(hidden, zeros, chosen, hidden), mask.Type, mask)
}

// PicksBlocks reports whether MiniMax's indexer is in use. It needs flash attention, and a stream for each slot.
func (c *Context) PicksBlocks() bool {
	return c.has("attention.indexer.block_size") && !c.keysOnly && c.Flash && c.Streams == c.Slots
}

// blockIndexer caches the keys of MiniMax's indexer, and returns them with its queries.
func (t *tracer) blockIndexer(x *ggml.Tensor) (q, keys *ggml.Tensor) {
	project := func(name string, heads int64) *ggml.Tensor {
		y := t.g.Reshape(t.linear(name+"_proj", x), t.indexKey(), heads, t.tokens)
		return t.g.Rope(t.norm(name+"_norm", y), t.positions, nil)
	}
	return project("indexer.q", t.block.kvHeads), t.storeIndexKey(t.cacheInputs(), project("indexer.k", 1))
}

// attendToBlocks attends, one stream at a time, to the runs of cells that each group of heads scores highest.
func (t *tracer) attendToBlocks(q, k, v, indexQuery, indexKeys *ggml.Tensor) (y *ggml.Tensor) {
	g, in, index := t.g, t.cacheInputs(), &t.index
	groups, rows, run := t.block.kvHeads, t.tokens/in.streams, max(t.number("attention.indexer.block_size", 1), 1)
	positions := in.cells
	if t.batch.Reserving {
		positions = CellPadding // so the buffer grows with the first long prompt
	}
	runs := ggml.Pad(positions, run) / run
	if index.mask == nil {
		index.mask, index.bias = g.Input(gguf.F32, ggml.Dims(positions, t.tokens)), g.Input(gguf.F32, ggml.Dims(runs, t.tokens))
		index.wideMask, index.order = g.Cast(in.mask, gguf.F32), g.Input(gguf.I32, ggml.Dims(in.cells))
	}
	for range in.streams {
		ordered := g.Apply(ggml.Fresh, ggml.Dims(t.indexKey(), positions), indexKeys, g.View(index.order, positions))
		scores := g.MulMat(ordered, g.View(indexQuery, t.indexKey(), groups*rows))
		bias := g.View(index.bias, runs, rows)
		pooled := g.Apply(ggml.Fresh, ggml.Dims(runs, groups, rows), g.Update(scores, scores, g.View(index.mask, positions, rows)))
		best := g.Apply(ggml.TopK, ggml.Dims(min(t.number("attention.indexer.top_k", 1), runs), groups, rows), g.Map(pooled, bias))
		hidden := g.Apply(ggml.Fresh, pooled.Shape, g.Cast(g.Copy(bias), gguf.F16))
		hidden.Type = gguf.F16
		byRun := g.Cast(g.Transpose(g.Cast(g.Update(hidden, g.Copy(best), best, hidden), gguf.F16)), gguf.F16)
		byCell := g.Copy(g.Transpose(g.Apply(ggml.Fresh, ggml.Dims(rows*groups, in.cells), byRun, g.View(index.order, in.cells))))
		mask := g.Cast(g.Update(byCell, byCell, g.View(index.wideMask, in.cells, rows)), gguf.F16)

		part := t.flashAttention(g.View(q, q.Shape[0], rows, q.Shape[2]/groups, groups),
			g.View(k, k.Shape[0], in.cells, 1, groups), g.View(v, v.Shape[0], in.cells, 1, groups), mask)
		if part = g.Copy(g.View(part, part.Shape[0]*groups, rows)); y == nil {
			y = part
		} else {
			y = g.Concat(y, part, 1)
		}
	}
	return y
}
