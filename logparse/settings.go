package logparse

import "cmp"

// Settings are those of a launch that its log shows. The zero value of each stands for not shown.
type Settings struct {
	Features   Feature
	MicroBatch int
}

// Feature is a set of things that a launch has.
type Feature uint8

// The features that advice depends on.
const (
	FlashAttention Feature = 1 << iota
	QuantizedKV
	OneSlot
	Speculation
	MappedWeights
	TensorSplit
)

// Has reports whether the log showed f.
func (s Settings) Has(f Feature) bool { return s.Features&f != 0 }

func (s *Settings) add(e *Event) {
	s.Features |= e.Feature
	switch {
	case e.Kind == Stated:
		s.MicroBatch = cmp.Or(e.Tokens, s.MicroBatch)
	case e.Kind == Allocated && e.Device == "CPU_Mapped":
		s.Features |= MappedWeights
	}
}
