package cuda

import (
	"llama-warden/estimator/ggml"
	"llama-warden/llama"
	"llama-warden/llama/gguf"
)

// HasFlashKernel reports whether a stock build can run flash attention on these cache types and
// head sizes, with that many query heads for each cached one.
func (c *Card) HasFlashKernel(typeK, typeV gguf.Type, key, value, group int64) bool {
	if typeK == gguf.F32 {
		typeK = gguf.F16 // the graph converts it first
	}
	if typeV == gguf.F32 {
		typeV = gguf.F16
	}
	switch {
	case typeK == gguf.F8 || typeV == gguf.F8: // its kernels have not been read
	case typeK != typeV:
		return false
	case typeK == gguf.F16, typeK == gguf.Q8_0, typeK == gguf.Q4_0:
	case typeK != gguf.BF16 || !c.build.Has(llama.FlashBF16):
		return false
	}
	switch key {
	case 40, 64, 80, 96, 112, 128, 256:
		return value == key
	case 72:
		return value == key && c.build.Has(llama.FlashHead72)
	case 192:
		return value == 128 && group%8 == 0 && c.build.Has(llama.FlashHead192)
	case 320:
		return value == 256 && group%32 == 0 && c.build.Has(llama.FlashHead320)
	case 512:
		return value == key && group > 1 && c.build.Has(llama.FlashHead512)
	case 576:
		return value == 512 && (group%16 == 0 || group > 1 && c.build.Has(llama.FlashAnyLatentHeads))
	}
	return false
}

// dequantized is the size of the f16 copies that flash attention makes of a cache in another type.
func (c *Card) dequantized(t *ggml.Tensor) (keys, values int64) {
	q, k, v := t.Source(0), t.Source(1), t.Source(2)
	readsQuantized := q.Shape[1] == 1 && k.Type.Quantized() && q.Shape[0] <= 256 && q.Shape[0]%64 == 0
	if k.Type == gguf.F16 || readsQuantized {
		return 0, 0
	}
	if !v.Shares(k) {
		values = gguf.F16.Bytes(v.Shape.Elements())
	}
	return gguf.F16.Bytes(k.Shape.Elements()), values
}

// blocksPerWave is how many blocks of an attention kernel a card runs at once.
const blocksPerWave = 2 * multiprocessors

func (c *Card) flashAttention(t *ggml.Tensor, op *operation) {
	q, k := t.Source(0), t.Source(1)
	if !c.build.Has(llama.DequantizedKVReserved) {
		keys, values := c.dequantized(t)
		op.take(keys, k.Cells)
		op.take(values, k.Cells)
	}
	tensorCores := c.capability >= turing || c.capability >= volta && c.build.Has(llama.VoltaTensorCoreFlash)
	if tensorCores && q.Shape[0] != 40 && q.Shape[0] != 72 {
		op.take(c.flashFixup(t), 0)
		return
	}
	const columns, cells = 32, 64 // that one block takes at a time
	parts := partialResults(ceilDiv(q.Shape[1]*q.Shape[2], columns)*q.Shape[3], ceilDiv(k.Shape[1], cells))
	if parts > 1 {
		op.take(parts*t.Bytes(), 0)
		op.take(parts*t.Shape.Rows()*8, 0)
	}
}

// flashFixup is the memory in which blocks that share a tile of the result combine their work.
// Whether they share any depends on the length of the batch, so sooner or later they do.
func (c *Card) flashFixup(t *ggml.Tensor) int64 {
	const pair = 8 // bytes in a float2
	q, value, columns := t.Source(0), t.Shape[0], int64(64)
	if c.capability == turing {
		columns = 32
	}
	if c.build.Has(llama.FlashFixupExact) {
		return blocksPerWave * columns * (2 + value/2) * pair
	}
	blocks := int64(blocksPerWave)
	if c.capability < ada {
		blocks = max(blocks, ceilDiv(q.Shape[1]*q.Shape[2], columns)*q.Shape[3])
	}
	return blocks * columns * (4 + value) * 4 * pair
}

// partialResults is into how many parts a kernel without tensor cores divides the cache, so as to fill the card.
func partialResults(tiles, limit int64) int64 {
	best, bestEfficiency, bestWaves := min(2, limit), int64(0), int64(0)
	for parts := best; parts <= min(limit, blocksPerWave); parts++ {
		waves, busy := ceilDiv(tiles*parts, blocksPerWave), efficiency(tiles*parts, blocksPerWave)
		if bestEfficiency >= 95 && waves > bestWaves {
			break
		}
		if busy > bestEfficiency {
			best, bestEfficiency, bestWaves = parts, busy, waves
		}
	}
	return best
}
