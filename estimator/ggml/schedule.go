package ggml

import (
	"iter"
	"slices"
)

// Backend is what the scheduler and the allocator ask of a device.
type Backend interface {
	Supports(op *Tensor) bool
	Size(t *Tensor) int64 // with whatever padding its kernels need
}

// Scheduler decides where each operation runs, as ggml_backend_sched does.
type Scheduler struct {
	Devices        []Backend
	OpOffload      bool // weights on the host are copied to a device for large batches
	Pipelined      bool // every input has several copies, so that devices can work at once
	SinksPullFlash bool // flash attention follows its sink weights, as other operations follow theirs
}

// OffloadBatch is the smallest batch for which weights on the host are copied to a device.
const OffloadBatch = 32

const (
	pipelineCopies = 4
	maxSplitInputs = 30
)

// Assign gives every operation of g a place.
//
// Those that nothing anchors join their neighbours: devices first, so that the host runs only what it must. In most
// graphs, carrying each device's place forward is all that it takes.
func (s Scheduler) Assign(g *Graph) {
	current, open := unplaced, false
	for _, t := range g.nodes {
		if t.place == unplaced {
			t.place = s.anchor(t)
		}
		if t.Op == view {
			continue
		}
		current = s.spread(t, current, false)
		// A run on one device needs only one entry.
		if n := len(g.working); n == 0 || t.place <= Host || g.working[n-1].place != t.place {
			g.working = append(g.working, t)
		}
		open = open || t.place == unplaced
	}
	if open {
		s.spreadAll(slices.Backward(g.working), false)
		s.spreadAll(slices.All(g.working), true)
		s.spreadAll(slices.Backward(g.working), true)
	}
	for _, t := range g.nodes {
		switch {
		case t.place != unplaced:
		case t.base != nil:
			t.place = t.base.place
		default:
			t.place = Host
		}
	}
}

func (s *Scheduler) spreadAll(tensors iter.Seq2[int, *Tensor], withHost bool) {
	current := unplaced
	for _, t := range tensors {
		current = s.spread(t, current, withHost)
	}
}

// anchor is the place that t's destination or weights dictate, if any.
func (s *Scheduler) anchor(t *Tensor) Place {
	if t.base != nil && t.base.resident {
		return t.base.place
	}
	if t.Op == rope || t.Op == FlashAttn && !s.SinksPullFlash {
		return unplaced
	}
	for _, source := range t.operands() {
		if !source.weight {
			continue
		}
		if source.place == Host && s.OpOffload && t.batch() >= OffloadBatch {
			return Place(slices.IndexFunc(s.Devices, func(d Backend) bool { return d.Supports(t) }))
		}
		if s.supports(source.place, t) {
			return source.place
		}
		break
	}
	return unplaced
}

func (s *Scheduler) supports(p Place, t *Tensor) bool { return p == Host || s.Devices[p].Supports(t) }

// spread carries the current place over t, and returns the place to carry on.
func (s *Scheduler) spread(t *Tensor, current Place, withHost bool) Place {
	switch {
	case t.place == Host && !withHost:
		return unplaced
	case t.place != unplaced:
		return t.place
	case current != unplaced && s.supports(current, t):
		t.place = current
	}
	return current
}

// A crossing is the copy of a tensor to another place, which comes before the node with that index.
type crossing struct {
	from, to *Tensor
	before   int
}

// split cuts g into runs of operations in one place, and counts the readers of each tensor. Each run starts by
// copying in what it needs from elsewhere.
func (s *Scheduler) split(g *Graph) {
	start, inputs, current := 0, 0, unplaced
	for i, t := range g.nodes {
		if t.base != nil {
			t.base.views++
		}
		if t.Op == view {
			t.sources[0].readers++
			continue
		}
		if t.place != current || inputs > 0 && startsRun(t, inputs) {
			start, inputs, current = i, 0, t.place
		}
		for j, source := range t.operands() {
			if s.Pipelined && source.input && !source.kept {
				g.multiply(source)
			}
			if source.place != current {
				if t.sources[j] = source.copyIn(current); t.sources[j] == nil {
					t.sources[j] = s.newCopy(g, source, current, start)
					inputs++
				}
			}
			t.sources[j].readers++
		}
	}
}

// startsRun reports whether t must begin a new run. One that needs a weight from elsewhere does, so
// that the memory of the last such copy can be reused.
func startsRun(t *Tensor, inputs int) bool {
	for _, source := range t.operands() {
		if source.place != t.place && (source.weight || inputs >= maxSplitInputs && source.copyIn(t.place) == nil) {
			return true
		}
	}
	return false
}

func (t *Tensor) copyIn(p Place) *Tensor {
	for t != nil && t.place != p {
		t = t.nextCopy
	}
	return t
}

func (s *Scheduler) newCopy(g *Graph, of *Tensor, p Place, before int) *Tensor {
	t := g.Apply(leaf, of.Shape)
	t.Type, t.Cells, t.Strided, t.weight, t.size, t.place = of.Type, of.Cells, of.Strided, of.weight, of.size, p
	t.nextCopy, of.nextCopy = of.nextCopy, t
	of.readers++
	g.crossings = append(g.crossings, crossing{of, t, before})
	if s.Pipelined {
		g.multiply(t)
	}
	return t
}

// multiply gives t one permanent copy for each batch in the pipeline.
func (g *Graph) multiply(t *Tensor) {
	t.kept, t.resident = true, true
	g.pipeline = append(g.pipeline, t)
}
