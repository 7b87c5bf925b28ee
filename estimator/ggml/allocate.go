package ggml

import (
	"math"
	"slices"
)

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
	a := allocator{s.Devices, make([]arena, len(s.Devices)+1)}
	for i := range a.arenas {
		a.arenas[i] = newArena()
	}
	for _, t := range g.pipeline {
		a.arenas[t.place-Host].take(pipelineCopies * a.size(t))
	}
	for _, t := range g.leaves {
		a.allocate(t)
	}
	crossings := g.crossings
	for i, t := range g.nodes {
		for ; len(crossings) > 0 && crossings[0].before == i; crossings = crossings[1:] {
			a.release(crossings[0].from)
			a.allocate(crossings[0].to)
		}
		a.allocate(t)
		for _, source := range t.operands() {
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

func (a *allocator) size(t *Tensor) int64 {
	if t.place == Host {
		return Pad(t.Bytes(), hostAlignment)
	}
	return Pad(a.devices[t.place].Size(t), DeviceAlignment)
}

func (a *allocator) allocate(t *Tensor) {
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
func (a *allocator) release(t *Tensor) {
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
		a.arenas[t.place-Host].give(hole{t.offset, t.size})
	}
}

// An arena hands out the smallest hole that fits. Its last hole is the endless rest of the buffer.
type arena struct {
	holes []hole // by offset
	peak  int64
}

type hole struct{ offset, size int64 }

func (h hole) end() int64 { return h.offset + h.size }

func newArena() arena {
	return arena{holes: append(make([]hole, 0, 16), hole{size: math.MaxInt64 / 2})}
}

func (a *arena) take(size int64) (offset int64) {
	best := len(a.holes) - 1
	for i, h := range a.holes[:best] {
		if h.size >= size && (h.size <= a.holes[best].size || a.holes[best].size < size) {
			best = i
		}
	}
	h := a.holes[best]
	if a.holes[best] = (hole{h.offset + size, h.size - size}); h.size == size && len(a.holes) > 1 {
		a.holes = slices.Delete(a.holes, best, best+1)
	}
	a.peak = max(a.peak, h.offset+size)
	return h.offset
}

// give merges freed memory with the first hole that it touches. An empty tensor can thus leave an
// empty hole that keeps its neighbours apart, as it does in ggml.
func (a *arena) give(freed hole) {
	at := len(a.holes)
	for i, h := range a.holes {
		switch {
		case h.end() == freed.offset:
			a.holes[i].size += freed.size
			a.join(i)
			return
		case freed.end() == h.offset:
			a.holes[i] = hole{freed.offset, freed.size + h.size}
			a.join(i - 1)
			return
		case h.offset >= freed.offset:
			at = min(at, i)
		}
	}
	a.holes = slices.Insert(a.holes, at, freed)
}

// join merges hole i with the next, if they touch.
func (a *arena) join(i int) {
	if i >= 0 && i+1 < len(a.holes) && a.holes[i].end() == a.holes[i+1].offset {
		a.holes[i].size += a.holes[i+1].size
		a.holes = slices.Delete(a.holes, i+1, i+2)
	}
}
