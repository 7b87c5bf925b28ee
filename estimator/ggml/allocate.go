package ggml

import "slices"

// The alignment of tensors in a buffer.
const (
	DeviceAlignment = 128
	hostAlignment   = 32
)

// Pad rounds n up to a multiple of unit.
func Pad(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// Buffers holds one size for the host and one for each device.
type Buffers []int64

// At is the size in one place.
func (b Buffers) At(p Place) int64 { return b[p-Host] }

// Reserve returns the compute buffers that g needs, once Assign has placed it. It follows ggml_gallocr.
func (s Scheduler) Reserve(g *Graph) Buffers {
	s.split(g)
	for _, step := range g.steps {
		if step.from != nil {
			step.from.readers++
			continue
		}
		if step.tensor.base != nil {
			step.tensor.base.views++
		}
		for _, source := range step.tensor.operands() {
			source.readers++
		}
	}

	a := allocator{s.Devices, make([]arena, len(s.Devices)+1)}
	for _, t := range g.pipeline {
		a.arenas[t.place-Host].take(pipelineCopies * a.size(t))
	}
	for _, t := range g.leaves {
		a.allocate(t)
	}
	for _, step := range g.steps {
		if step.from != nil {
			a.release(step.from)
		}
		a.allocate(step.tensor)
		for _, source := range step.tensor.operands() {
			a.release(source)
		}
	}

	buffers := make(Buffers, len(a.arenas))
	for i, arena := range a.arenas {
		buffers[i] = arena.peak
	}
	return buffers
}

type allocator struct {
	devices []Backend
	arenas  []arena // the host's first
}

func (a allocator) size(t *Tensor) int64 {
	if t.place == Host {
		return Pad(t.Bytes(), hostAlignment)
	}
	return Pad(a.devices[t.place].Size(t), DeviceAlignment)
}

func (a allocator) allocate(t *Tensor) {
	if t.resident || t.base != nil {
		return
	}
	t.owns = true
	if t.Op == inPlace || t.Op == rope {
		for _, source := range t.operands() {
			if source.owns && !source.kept && source.readers == 1 && source.views == 0 &&
				source.Type == t.Type && source.Shape == t.Shape {
				t.offset, t.size, source.owns = source.offset, source.size, false
				return
			}
		}
	}
	t.size = a.size(t)
	t.offset = a.arenas[t.place-Host].take(t.size)
}

// release counts one reader of t as done, and frees memory that nothing will read again.
func (a allocator) release(t *Tensor) {
	if t.readers--; t.readers > 0 || t.views > 0 {
		return
	}
	if t.base != nil {
		t = t.base
		if t.views--; t.readers > 0 || t.views > 0 {
			return
		}
	}
	if t.owns && !t.kept {
		t.owns = false
		a.arenas[t.place-Host].give(t.offset, t.size)
	}
}

// An arena hands out the smallest hole that fits, and otherwise grows.
type arena struct {
	holes     []hole // by offset, all below top
	top, peak int64
}

type hole struct{ offset, size int64 }

func (a *arena) take(size int64) (offset int64) {
	best := -1
	for i, h := range a.holes {
		if h.size >= size && (best < 0 || h.size <= a.holes[best].size) {
			best = i
		}
	}
	if best < 0 {
		offset = a.top
		a.top += size
		a.peak = max(a.peak, a.top)
		return offset
	}
	h := a.holes[best]
	if a.holes[best] = (hole{h.offset + size, h.size - size}); h.size == size {
		a.holes = slices.Delete(a.holes, best, best+1)
	}
	return h.offset
}

func (a *arena) give(offset, size int64) {
	if size == 0 {
		return
	}
	// The holes from first up to last touch the freed memory, and merge with it.
	first := 0
	for first < len(a.holes) && a.holes[first].offset+a.holes[first].size < offset {
		first++
	}
	last, end := first, offset+size
	for ; last < len(a.holes) && a.holes[last].offset <= end; last++ {
		offset, end = min(offset, a.holes[last].offset), max(end, a.holes[last].offset+a.holes[last].size)
	}
	if end == a.top {
		a.holes, a.top = a.holes[:first], offset
		return
	}
	a.holes = slices.Replace(a.holes, first, last, hole{offset, end - offset})
}
