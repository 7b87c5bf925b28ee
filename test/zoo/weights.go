package zoo

import (
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"strings"
)

// maxRandomBytes keeps a mistake from filling the disk.
const maxRandomBytes = 512 << 20

func checkRandom(tensors []placed) error {
	var total int64
	for _, t := range tensors {
		if total += t.size(); total > maxRandomBytes || (t.Type != "f32" && t.Type != "f16") {
			return fmt.Errorf("random weights need an f32 or f16 model of at most %d MiB", maxRandomBytes>>20)
		}
	}
	return nil
}

// randomWeights are small, and steered so that only printable tokens are sampled.
//
// Channel 0 of every embedding is a large constant that survives the layers, and
// the output matrix turns it into a penalty on all other tokens. Generated text
// is then valid UTF-8 and never ends early. This needs an untied output matrix.
func randomWeights(t Tensor, tokens []token) []byte {
	random := rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(t.Name))), 0))
	within := func(limit float32) float32 { return (2*random.Float32() - 1) * limit }
	weight := func(row, channel int64) float32 {
		switch {
		case strings.HasSuffix(t.Name, "norm.weight"):
			return 1
		case t.Name == "token_embd.weight" && channel == 0:
			return 4
		case t.Name == "token_embd.weight":
			return within(1)
		case t.Name != "output.weight":
			return within(0.03)
		case channel > 0:
			return within(0.2)
		case row < int64(len(tokens)) && tokens[row].printable:
			return 0
		default:
			return -50
		}
	}
	return filled(t, weight)
}

func filled(t Tensor, weight func(row, channel int64) float32) []byte {
	data := make([]byte, 0, t.size())
	for i := range t.elements() {
		w := weight(i/t.Shape[0], i%t.Shape[0])
		if t.Type == "f32" {
			data = order.AppendUint32(data, math.Float32bits(w))
		} else {
			data = order.AppendUint16(data, half(w))
		}
	}
	return data
}

// half truncates f to IEEE half precision. What is too small for that becomes
// zero, and no weight is too large.
func half(f float32) uint16 {
	bits := math.Float32bits(f)
	exponent := int(bits>>23&0xff) - 127 + 15
	if exponent <= 0 {
		return 0
	}
	return uint16(bits>>16&0x8000) | uint16(exponent)<<10 | uint16(bits>>13&0x3ff)
}
