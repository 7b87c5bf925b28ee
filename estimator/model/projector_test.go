package model

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"llama-warden/llama"
	"llama-warden/llama/gguf"
)

func TestTheLargestInputOfAProjector(t *testing.T) {
	for _, c := range []struct {
		kind      string
		build     int
		asked     llama.Details
		positions int64
	}{
		{"qwen3vl_merger", llama.Newest, llama.Details{}, 4096 * 4},
		{"qwen3vl_merger", llama.Newest, llama.Details{ImageTokens: 100}, 100 * 4},
		{"paddleocr", llama.Newest, llama.Details{}, 2000 * 4},
		{"gemma3", llama.Newest, llama.Details{ImageTokens: 100}, 32 * 32},
		{"internvl", 9222, llama.Details{}, 32 * 32},
		{"internvl", llama.Newest, llama.Details{}, 4 * 32 * 32},
		{"gemma4v", llama.Newest, llama.Details{ImageBatch: 600}, 2 * 280 * 9},
	} {
		file := &gguf.File{Metadata: gguf.Metadata{"clip.projector_type": {Text: c.kind}}}
		for key, n := range map[string]float64{"embedding_length": 64, "patch_size": 14, "image_size": 448, "image_max_pixels": 2000 * 28 * 28} {
			file.Metadata["clip.vision."+key] = gguf.Value{Numbers: []float64{n}}
		}
		assert.Equal(t, c.positions, LoadProjector(file, c.asked, llama.Assume(c.build))[0].Largest, c)
	}
}
