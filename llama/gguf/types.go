package gguf

import (
	"fmt"
	"strings"
)

// Type is one of ggml's tensor types.
type Type uint32

// The types that llama.cpp treats specially, by ggml's numbers.
const (
	F32   Type = 0
	F16   Type = 1
	Q4_0  Type = 2
	Q8_0  Type = 8
	Q4K   Type = 12
	IQ4NL Type = 20
	I32   Type = 26
	I64   Type = 27
	IQ1M  Type = 29
	BF16  Type = 30
	TQ1_0 Type = 34
	TQ2_0 Type = 35
	MXFP4 Type = 39
	// F8 is a type of cache. Forks give ggml's number for it, 43, to other types, so in a file that stays unknown.
	F8 Type = 255
)

// A block is the smallest run of elements that a type stores.
type block struct {
	name            string
	elements, bytes int64
}

var blocks = [...]block{
	F32: {"f32", 1, 4}, F16: {"f16", 1, 2}, BF16: {"bf16", 1, 2}, 28: {"f64", 1, 8},
	24: {"i8", 1, 1}, 25: {"i16", 1, 2}, I32: {"i32", 1, 4}, I64: {"i64", 1, 8},
	Q4_0: {"q4_0", 32, 18}, 3: {"q4_1", 32, 20}, 6: {"q5_0", 32, 22}, 7: {"q5_1", 32, 24},
	Q8_0: {"q8_0", 32, 34}, 9: {"q8_1", 32, 36},
	10: {"q2_K", 256, 84}, 11: {"q3_K", 256, 110}, Q4K: {"q4_K", 256, 144},
	13: {"q5_K", 256, 176}, 14: {"q6_K", 256, 210}, 15: {"q8_K", 256, 292},
	19: {"iq1_s", 256, 50}, IQ1M: {"iq1_m", 256, 56},
	16: {"iq2_xxs", 256, 66}, 17: {"iq2_xs", 256, 74}, 22: {"iq2_s", 256, 82},
	18: {"iq3_xxs", 256, 98}, 21: {"iq3_s", 256, 110},
	IQ4NL: {"iq4_nl", 32, 18}, 23: {"iq4_xs", 256, 136},
	TQ1_0: {"tq1_0", 256, 54}, TQ2_0: {"tq2_0", 256, 66},
	MXFP4: {"mxfp4", 32, 17}, 40: {"nvfp4", 64, 36}, 41: {"q1_0", 128, 18}, 42: {"q2_0", 64, 18},
	F8: {"f8_e4m3", 1, 1},
}

// ParseType finds a type by ggml's name for it, such as "q8_0".
func ParseType(name string) (Type, bool) {
	for t, b := range blocks {
		if b.elements > 0 && strings.EqualFold(b.name, name) {
			return Type(t), true
		}
	}
	return 0, false
}

// Known reports whether this package knows how t is stored.
func (t Type) Known() bool { return int(t) < len(blocks) && blocks[t].elements > 0 }

// Quantized reports whether t stores elements in blocks. An unknown type is taken to.
func (t Type) Quantized() bool { return !t.Known() || blocks[t].elements > 1 }

// BlockElements is the smallest run of elements that t stores.
func (t Type) BlockElements() int64 {
	if !t.Known() {
		return 1
	}
	return blocks[t].elements
}

// Bytes is the size of that many elements, or 0 for an unknown type.
func (t Type) Bytes(elements int64) int64 {
	switch {
	case t == F32:
		return 4 * elements
	case !t.Known():
		return 0
	}
	return elements / blocks[t].elements * blocks[t].bytes
}

// String is ggml's name for t.
func (t Type) String() string {
	if !t.Known() {
		return fmt.Sprintf("type %d", uint32(t))
	}
	return blocks[t].name
}

// Family is one type that stands for all those that GPUs multiply in the same way as t.
func (t Type) Family() Type {
	if t.Quantized() && t != IQ1M && t != TQ1_0 && t != TQ2_0 {
		return Q8_0
	}
	return t
}
