package estimator_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"llama-warden/estimator"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
	"llama-warden/llama/gguf"
)

// varied has one model for each way that a graph is traced.
func varied(t *testing.T) []*gguf.File {
	var files []*gguf.File
	for _, name := range []string{
		dense, sliding, latent, hybrid, "qwen3-next-80b-q4km", "gemma4-26b-a4b-q4km", "gemma3n-e4b-q8",
		"jamba-mini-q4k", "granite4-h-small-q4km", "lfm2-1.2b-q8", "rwkv7-2.9b-q8", "nomic-embed-f16",
	} {
		files = append(files, header(t, name))
	}
	return files
}

func drawLaunch(t *rapid.T) llama.Launch {
	build := llama.Assume(rapid.SampledFrom([]int{5000, 6800, 7880, 9222, llama.Newest}).Draw(t, "build"))
	launch, err := llama.Parse(build, []string{"-m", "model.gguf"}, nil)
	require.NoError(t, err)
	s := &launch.Spec
	s.Context, s.GPULayers = rapid.IntRange(0, 1<<18).Draw(t, "context"), rapid.IntRange(0, 100).Draw(t, "layers")
	s.Slots, s.UnifiedKV = rapid.IntRange(1, 256).Draw(t, "slots"), rapid.Bool().Draw(t, "unified")
	s.Batch, s.UBatch = rapid.IntRange(0, 4096).Draw(t, "batch"), rapid.IntRange(0, 1024).Draw(t, "ubatch")
	s.FlashAttn, s.SplitMode = llama.Switch(rapid.IntRange(0, 2).Draw(t, "flash")), llama.SplitMode(rapid.IntRange(0, 3).Draw(t, "split"))
	s.CacheK = rapid.SampledFrom([]string{"f16", "f32", "q8_0", "iq4_nl"}).Draw(t, "cache")
	s.CacheV, s.KVOffload, s.Embeddings = s.CacheK, rapid.Bool().Draw(t, "offload"), rapid.Bool().Draw(t, "embeddings")
	s.TensorSplit = rapid.SliceOfN(rapid.Float32Range(-1, 4), 0, 4).Draw(t, "shares")
	s.CPUExperts = rapid.SliceOfN(rapid.IntRange(0, 30), 0, 3).Draw(t, "experts")
	return launch
}

func drawCards(t *rapid.T) []estimator.Device {
	devices := cards(rapid.SliceOfN(rapid.SampledFrom([]bytesize.Bytes{0, 12, 80}), 0, 3).Draw(t, "cards")...)
	for i := range devices {
		devices[i].Major, devices[i].LegacyPool = rapid.IntRange(0, 12).Draw(t, "major"), rapid.Bool().Draw(t, "legacy")
		devices[i].Backend = rapid.SampledFrom([]estimator.Backend{estimator.CUDA, estimator.Vulkan, estimator.RPC}).Draw(t, "backend")
	}
	return devices
}

func TestEveryFootprintIsCoherent(t *testing.T) {
	files := varied(t)
	rapid.Check(t, func(t *rapid.T) {
		launch := drawLaunch(t)
		e := estimator.New(estimator.Files{Model: files[rapid.IntRange(0, len(files)-1).Draw(t, "model")]}, launch)
		devices := drawCards(t)
		f, layers := e.Estimate(launch.Spec, devices), 0
		for _, u := range f.Devices {
			require.GreaterOrEqual(t, min(u.Model, u.KV, u.Compute, u.Scratch, u.Overhead, u.Certain), bytesize.Bytes(0))
			require.LessOrEqual(t, u.Certain, u.Peak())
			if layers += u.Layers; launch.Spec.SplitMode == llama.SplitTensor {
				layers = u.Layers // each device holds a part of every one
			}
		}
		for i, floor := range e.Floor(launch.Spec, devices).Devices {
			require.LessOrEqual(t, floor.Peak(), f.Devices[i].Peak())
			require.LessOrEqual(t, floor.Certain, f.Devices[i].Certain)
		}
		require.Equal(t, f.GPULayers, layers)
		require.LessOrEqual(t, f.SlotContext, f.Context)
		require.LessOrEqual(t, f.Host.Certain, f.Host.AtLoad())
		require.Equal(t, f, e.Estimate(launch.Spec, devices), "an estimate leaves nothing behind for the next")
	})
}

// A supervisor must outlive any header that parses. The server will say what is wrong with it.
func TestANonsensicalHeaderStillGetsAnEstimate(t *testing.T) {
	files := append(varied(t), header(t, "gemma3-27b-mmproj-f16"))
	numbers := rapid.SampledFrom([]int64{0, 1, 3, 1 << 20, 1 << 40})
	spoil := func(t *rapid.T, file *gguf.File) *gguf.File {
		spoilt := &gguf.File{Metadata: maps.Clone(file.Metadata), Tensors: slices.Clone(file.Tensors)}
		for _, key := range rapid.SliceOfN(rapid.SampledFrom(slices.Sorted(maps.Keys(file.Metadata))), 0, 8).Draw(t, "keys") {
			spoilt.Metadata[key] = gguf.Value{Numbers: []float64{float64(numbers.Draw(t, key))}}
		}
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, 60), 0, 6).Draw(t, "tensors") {
			if w := &spoilt.Tensors[i]; rapid.Bool().Draw(t, "lost") {
				w.Name = "lost"
			} else {
				w.Shape[rapid.IntRange(0, 2).Draw(t, "dimension")] = numbers.Draw(t, "length")
			}
		}
		return spoilt
	}
	rapid.Check(t, func(t *rapid.T) {
		launch := drawLaunch(t)
		spoilt := estimator.Files{Model: spoil(t, files[rapid.IntRange(0, len(files)-1).Draw(t, "model")]), Projector: spoil(t, files[len(files)-1])}
		f := estimator.New(spoilt, launch).Estimate(launch.Spec, drawCards(t))
		require.Positive(t, f.Layers)
	})
}
