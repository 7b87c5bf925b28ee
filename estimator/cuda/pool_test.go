package cuda

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"llama-warden/estimator/ggml"
	"llama-warden/llama"
	"llama-warden/llama/gguf"
)

const mebibyte = 1 << 20

func TestWhatAProductTakesFromThePool(t *testing.T) {
	const side, tokens = 8192, 1024 // 64 Mi weights, and 8 Mi activations each way
	for name, c := range map[string]struct {
		build, major, minor int
		weights             gguf.Type
		want                int64 // MiB
		cuBLAS              bool
	}{
		"8-bit activations and shared tiles":  {7880, 8, 6, gguf.Q4K, 9 + 5, false},
		"a type with no kernel is converted":  {7880, 8, 6, gguf.IQ1M, 128 + 16 + 16, true},
		"Volta converts every type":           {7880, 7, 0, gguf.Q4K, 128 + 16 + 16, true},
		"f16 converts the activations":        {7880, 8, 6, gguf.F16, 16 + 16, true},
		"Pascal converts f16 weights instead": {7880, 6, 1, gguf.F16, 256, true},
		"newer builds write bf16 out as f32":  {10470, 8, 6, gguf.BF16, 16, true},
		"f32 needs nothing":                   {7880, 8, 6, gguf.F32, 0, true},
	} {
		g := ggml.NewGraph()
		var pool Pool
		pool.Run(NewCard(llama.Assume(c.build), c.major, c.minor),
			g.MulMat(g.Resident(c.weights, ggml.Dims(side, side), 0), g.Input(gguf.F32, ggml.Dims(side, tokens))))
		g.Release()
		assert.Equal(t, c.want*mebibyte, pool.Stacked(Ramp{}), name)
		assert.Equal(t, c.cuBLAS, pool.UsesCuBLAS(), name)
	}
}

func TestTheLegacyPoolStrandsEverySmallerBlock(t *testing.T) {
	var growing operation
	growing.take(160*mebibyte, 1024)
	pool := Pool{operations: []operation{growing}}
	assert.EqualValues(t, 160*mebibyte, pool.Stacked(Ramp{}))
	assert.EqualValues(t, (42+84+126+168)*mebibyte, pool.Cached(Ramp{Step: 256}))

	pool.operations[0].sudden = true
	assert.EqualValues(t, 168*mebibyte, pool.Cached(Ramp{Step: 256}))
}
