package ggml

import (
	"math"

	"llama-warden/llama/gguf"
)

// Work is what one place does for a graph.
type Work struct {
	Operations float64 // each has a fixed cost, however small it is
	Bytes      float64 // read from and written to its own memory
	Products   float64 // multiplications and additions with weights
	Attention  float64 // and those with a cache
	Fetched    float64 // bytes that cross its link to the host
	Handovers  float64 // times that it waits for another place

	Weights map[gguf.Type]float64 // the bytes of each type that the host reads; nil for a device
}

// Multiple says how many blocks a traced one stands for, and how many times its weights they have in each place.
type Multiple struct{ Count, HostBytes, DeviceBytes float64 }

// A scale says which figure of a Multiple some work grows with.
type scale uint8

const (
	once scale = iota
	byCount
	byHostBytes
	byDeviceBytes
)

func (m Multiple) of(s scale) float64 {
	return [...]float64{1, m.Count, max(m.HostBytes, 1), max(m.DeviceBytes, 1)}[s]
}

// scale is that of what is read from t.
func (t *Tensor) scale() scale {
	switch {
	case !t.weight:
		return byCount
	case t.place == Host:
		return byHostBytes
	}
	return byDeviceBytes
}

// A Workload is the work of a graph, kept apart so that each block can stand for any number of others.
type Workload []share

type share struct {
	block int16
	place Place
	scale scale
	Work
}

func (l *Workload) of(block int16, p Place, s scale) *Work {
	for i := len(*l) - 1; i >= 0; i-- {
		if known := &(*l)[i]; known.block == block && known.place == p && known.scale == s {
			return &known.Work
		}
	}
	*l = append(*l, share{block: block, place: p, scale: s})
	return &(*l)[len(*l)-1].Work
}

// Workload is the last use of an assigned graph.
func (g *Graph) Workload() (l Workload) {
	last := &Tensor{place: Host, Block: NoBlock}
	for _, t := range g.nodes {
		if t.Op == view {
			continue
		}
		// What comes from another block crosses once, at the edge of a run of like ones. The host's waits count
		// against the device.
		crossing := func(from *Tensor) *Work {
			if from.Block != t.Block {
				return l.of(t.Block, max(t.place, from.place), once)
			}
			return l.of(t.Block, max(t.place, from.place), from.scale())
		}
		if t.place != last.place {
			crossing(last).Handovers++
		}
		l.of(t.Block, t.place, byCount).compute(t)
		for _, source := range t.operands() {
			read := t.reads(source)
			l.of(t.Block, t.place, source.scale()).read(source, read, t.place == Host)
			if source.place != t.place && !source.input && source.nextCopy == nil {
				source.nextCopy = t // one copy serves all its readers
				crossing(source).Fetched += read
			}
		}
		last = t
	}
	return l
}

// Total adds up what each place does.
func (l Workload) Total(devices int, multiples func(block int) Multiple) (host Work, onDevices []Work) {
	host.Weights, onDevices = map[gguf.Type]float64{}, make([]Work, devices)
	for _, s := range l {
		w, times := &host, multiples(int(s.block)).of(s.scale)
		if s.place != Host {
			w = &onDevices[s.place]
		}
		w.Operations, w.Bytes, w.Products = w.Operations+times*s.Operations, w.Bytes+times*s.Bytes, w.Products+times*s.Products
		w.Attention, w.Fetched, w.Handovers = w.Attention+times*s.Attention, w.Fetched+times*s.Fetched, w.Handovers+times*s.Handovers
		for kind, bytes := range s.Weights {
			w.Weights[kind] += times * bytes
		}
	}
	return host, onDevices
}

func (w *Work) read(source *Tensor, bytes float64, onHost bool) {
	if w.Bytes += bytes; source.weight && onHost {
		if w.Weights == nil {
			w.Weights = map[gguf.Type]float64{}
		}
		w.Weights[source.Type] += bytes
	}
}

func (w *Work) compute(t *Tensor) {
	w.Operations++
	if t.Op != store {
		w.Bytes += t.ownBytes()
	}
	switch results := float64(t.Shape.Elements()); {
	case t.Op == FlashAttn:
		keys := t.Source(1).Shape
		w.Attention += 2 * float64(t.Shape.Rows()) * float64(keys[1]*(keys[0]+t.Shape[0]))
	case t.Op != MulMat && t.Op != MulMatID:
	case t.Source(0).weight:
		w.Products += 2 * results * float64(t.Source(0).Shape[0])
	default:
		w.Attention += 2 * results * float64(t.Source(0).Shape[0])
	}
}

// ownBytes leaves out the gaps of a strided view.
func (t *Tensor) ownBytes() float64 {
	if t.weight {
		return float64(t.size)
	}
	return float64(t.Type.Bytes(t.Shape.Elements()))
}

// reads is how much of an operand t touches.
func (t *Tensor) reads(source *Tensor) float64 {
	switch {
	case t.Op == store && source.resident:
		return 0
	case t.Op == getRows && source == t.Source(0):
		return float64(source.Type.Bytes(t.Shape.Elements()))
	case t.Op == FlashAttn && source.Type.Quantized(): // decoding it takes the time that its size saves
		return float64(gguf.F16.Bytes(source.Shape.Elements()))
	case t.Op == MulMatID && source.weight:
		// Each token is taken to choose its experts at random.
		passedOver := 1 - min(float64(t.Shape[1])/float64(max(source.Shape[2], 1)), 1)
		return source.ownBytes() * (1 - math.Pow(passedOver, float64(t.Shape[2])))
	}
	return source.ownBytes()
}
