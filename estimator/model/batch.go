package model

import (
	"slices"

	"llama-warden/estimator/ggml"
	"llama-warden/llama"
)

// Batch is one micro-batch.
type Batch struct {
	Sequences int64
	Tokens    int64 // of each sequence
	Outputs   int64 // tokens whose logits are wanted
	Depth     int64 // cells in use in the fullest stream
	Idle      int64 // recurrent states that are copied along, although their slots are not in the batch
	Embedded  bool  // it is a part of an image or a sound, and comes as embeddings
	Reserving bool  // the cells are counted as full, but hold no positions
	Unpinned  bool  // the scheduler is not told where norms run
}

// SameShape reports whether two batches have the same sizes.
func (b Batch) SameShape(other Batch) bool {
	b.Reserving = other.Reserving
	return b == other
}

// Reservation is the batch for which llama.cpp sizes its compute buffers at start-up,
// if the server never asks for more than that many outputs.
func (c *Context) Reservation(outputs int64) Batch {
	b := Batch{Sequences: c.Slots, Outputs: c.MicroBatch, Depth: c.cells, Reserving: true}
	b.Unpinned = !c.build.Has(llama.ReservationPinned)
	if !c.build.Has(llama.ReservesEverySlot) {
		b.Sequences, b.Idle = c.Streams, c.Slots-c.Streams
	}
	if c.build.Has(llama.LogitsPerSlot) && !c.embeddings {
		b.Outputs = min(b.Outputs, outputs)
	}
	b.Tokens = ggml.Pad(c.MicroBatch, b.Sequences) / b.Sequences
	return b
}

// SlotTokens is the longest sequence that the server lets one slot hold.
func (c *Context) SlotTokens() int64 {
	tokens := c.SlotCells
	if c.slotLimit > 0 {
		tokens = min(tokens, c.slotLimit)
	}
	if c.TrainContext > 0 && c.build.Has(llama.SlotCappedAtTraining) {
		return min(tokens, c.TrainContext)
	}
	return tokens
}

// Prompt is the last full batch when that many slots read prompts of the greatest length together,
// but no more than depth cells of a stream are in use. In a shared cache, the other slots are full too.
func (c *Context) Prompt(slots, depth int64) Batch {
	b := Batch{Sequences: slots, Outputs: slots, Depth: min(depth, c.SlotTokens())}
	waiting := c.SlotTokens() * slots
	if c.Streams == 1 {
		waiting = c.SlotTokens() * c.Slots
		b.Depth = min(depth, waiting)
		if !c.Recurrent() {
			b.Sequences = 1 // sequences that share a cache are not told apart
		}
	}
	b.Tokens = max(min(c.MicroBatch, waiting)/b.Sequences, 1)
	if c.embeddings {
		b.Outputs = b.Tokens * b.Sequences
	}
	return b
}

// HeldBack is by how many tokens the last batch of the longest prompt usually falls short: the prompt
// leaves room for an answer, and its end may wait for a checkpoint.
func (c *Context) HeldBack() int64 {
	const answer, checkpoint = 8, 64
	if c.slides || c.Recurrent() {
		return checkpoint
	}
	return answer
}

// LargestSum is the number of elements in the largest result that devices compute a part of each, and then add up.
// Room is made for each expert's result, although those are summed first.
func (c *Context) LargestSum() int64 {
	if slices.ContainsFunc(c.Weights, func(w *Weight) bool { return w.Expert && c.Homes[w.Index] != ggml.Host }) {
		return c.width * c.experts * c.MicroBatch
	}
	return c.width * c.MicroBatch
}

// CellsRead is how many cells of a stream the batch attends to, in the full cache and in a sliding one.
func (c *Context) CellsRead(b Batch) (full, sliding int64) {
	depth := ggml.Pad(b.Depth, CellPadding)
	return min(c.cells, depth), min(c.windowCells, depth)
}

// Resembles reports whether two batches give the blocks the same operations.
func (c *Context) Resembles(a, b Batch) bool {
	aFull, aSliding := c.CellsRead(a)
	bFull, bSliding := c.CellsRead(b)
	together := c.Streams == 1 && !c.Recurrent() // sequences are not told apart
	return a.Tokens*a.Sequences == b.Tokens*b.Sequences && (a.Sequences == b.Sequences || together) &&
		aFull == bFull && aSliding == bSliding && a.Unpinned == b.Unpinned && !c.PicksBlocks()
}
