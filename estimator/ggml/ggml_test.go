package ggml

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"llama-warden/llama/gguf"
)

// device runs everything but flash attention.
type device struct{}

func (device) Supports(t *Tensor) bool { return t.Op != FlashAttn }
func (device) Size(t *Tensor) int64    { return t.Bytes() }

const (
	width, tokens = 256, 64
	activations   = 4 * width * tokens // bytes
	matrixBytes   = 2 * width * width
)

var matrix = &gguf.Tensor{Type: gguf.F16, Shape: Dims(width, width), Size: matrixBytes}

// reserve replays what build does to one batch of activations, which start on the host.
func reserve(s Scheduler, build func(g *Graph, x *Tensor) *Tensor) Buffers {
	g := NewGraph()
	defer g.Release()
	g.Expand(build(g, g.Input(gguf.F32, Dims(width, tokens))))
	s.Devices = []Backend{device{}, device{}}
	s.Assign(g)
	return s.Reserve(g)
}

func TestOnlyASoleReaderOverwritesItsOperand(t *testing.T) {
	onHost := func(build func(g *Graph, x *Tensor) *Tensor) int64 { return reserve(Scheduler{}, build).At(Host) }
	assert.EqualValues(t, activations, onHost(func(g *Graph, x *Tensor) *Tensor { return g.Map(g.Map(x)) }))
	assert.EqualValues(t, 2*activations, onHost(func(g *Graph, x *Tensor) *Tensor { return g.Map(g.Map(x), x) }))
	assert.EqualValues(t, 2*activations, onHost(func(g *Graph, x *Tensor) *Tensor { return g.Map(g.Reshape(x, width, tokens)) }))
	assert.EqualValues(t, 2*activations, onHost(func(g *Graph, x *Tensor) *Tensor { return g.Copy(g.Copy(g.Copy(x))) }))
}

func TestHostWeightsGoToTheFirstDeviceOneAtATime(t *testing.T) {
	twice := func(g *Graph, x *Tensor) *Tensor {
		return g.MulMat(g.Weight(matrix, Host), g.MulMat(g.Weight(matrix, Host), x))
	}
	assert.Equal(t, Buffers{activations, matrixBytes + 2*activations, 0}, reserve(Scheduler{OpOffload: true}, twice))
	assert.Equal(t, Buffers{2 * activations, 0, 0}, reserve(Scheduler{}, twice))
}

func TestAPipelineKeepsFourCopiesOfWhatCrosses(t *testing.T) {
	across := func(g *Graph, x *Tensor) *Tensor {
		return g.MulMat(g.Weight(matrix, 1), g.MulMat(g.Weight(matrix, 0), x))
	}
	assert.Equal(t, Buffers{activations, 2 * activations, 2 * activations}, reserve(Scheduler{}, across))
	assert.Equal(t, Buffers{4 * activations, 5 * activations, 5 * activations}, reserve(Scheduler{Pipelined: true}, across))
}

func TestACopyOfAViewSpansItsGaps(t *testing.T) {
	buffers := reserve(Scheduler{}, func(g *Graph, x *Tensor) *Tensor {
		half := g.Copy(g.View(x, width/2, tokens))
		half.Pin(0)
		return half
	})
	assert.EqualValues(t, activations+activations/2, buffers.At(0))
}

func TestAnOperationWithoutAKernelRunsOnTheHost(t *testing.T) {
	reserve(Scheduler{}, func(g *Graph, x *Tensor) *Tensor {
		attended := g.Apply(FlashAttn, x.Shape, g.MulMat(g.Weight(matrix, 1), x))
		y := g.Map(attended)
		g.Expand(y)
		Scheduler{Devices: []Backend{device{}, device{}}}.Assign(g)
		assert.Equal(t, []Place{Host, 1}, []Place{attended.Place(), y.Place()})
		return y
	})
}

func TestAnArenaNeverHandsOutTheSameMemoryTwice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := newArena()
		var held []hole
		for _, size := range rapid.SliceOf(rapid.Int64Range(-8, 8)).Draw(t, "sizes") {
			if i := int(-size); size <= 0 {
				if i < len(held) {
					a.give(held[i])
					held = append(held[:i], held[i+1:]...)
				}
				continue
			}
			taken := hole{a.take(size), size}
			for _, h := range held {
				require.True(t, h.end() <= taken.offset || taken.end() <= h.offset, "%v overlaps %v", taken, h)
			}
			require.LessOrEqual(t, taken.end(), a.peak)
			held = append(held, taken)
		}
		for _, h := range held {
			a.give(h)
		}
		require.Len(t, a.holes, 1, "freed memory merges")
	})
}
