package model_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"llama-warden/estimator/cuda"
	"llama-warden/estimator/ggml"
	"llama-warden/estimator/model"
	"llama-warden/llama"
	"llama-warden/llama/gguf"
	"llama-warden/test/rig"
)

func TestASampleOfBlocksNeedsTheSameBuffersAsAll(t *testing.T) {
	build := llama.Assume(7880)
	var models []*model.Model
	for _, name := range []string{"llama3-70b-iq3m", "gemma3-27b-q4km", "gpt-oss-20b-mxfp4", "qwen3-30b-a3b-q4km"} {
		file, err := gguf.Read(rig.Model(t, name))
		require.NoError(t, err)
		models = append(models, model.Load(file, nil, nil, build))
	}
	rapid.Check(t, func(t *rapid.T) {
		m := models[rapid.IntRange(0, len(models)-1).Draw(t, "model")]
		c := m.NewContext(llama.Spec{
			Context: rapid.IntRange(1, 1<<17).Draw(t, "context"), Slots: rapid.IntRange(1, 4).Draw(t, "slots"), KVOffload: true,
			Batch: 2048, UBatch: rapid.SampledFrom([]int{128, 512, 2048}).Draw(t, "ubatch"), FlashAttn: llama.Switch(rapid.IntRange(1, 2).Draw(t, "flash")),
		})
		// The host, then the first device, then the second.
		first, second := rapid.IntRange(0, m.Blocks()).Draw(t, "first"), rapid.IntRange(0, m.Blocks()).Draw(t, "second")
		c.Layers = slices.Concat(slices.Repeat([]ggml.Place{ggml.Host}, first), make([]ggml.Place, second), slices.Repeat([]ggml.Place{1}, m.Blocks()+1))
		c.Pinned, c.Flash = first == 0, rapid.Bool().Draw(t, "kernel")
		for _, w := range m.Weights {
			c.Homes = append(c.Homes, append([]ggml.Place{ggml.Host}, c.Layers...)[w.Layer-model.InputLayer])
		}

		card := cuda.NewCard(build, 8, 6)
		s := ggml.Scheduler{Devices: []ggml.Backend{card, card}, OpOffload: true, Pipelined: c.Pinned}
		require.Equal(t, c.Reserve(s, c.Reservation(1), c.All()), c.Reserve(s, c.Reservation(1), c.Sample()))
	})
}
