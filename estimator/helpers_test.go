package estimator_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"llama-warden/estimator"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
	"llama-warden/llama/gguf"
	"llama-warden/test/rig"
)

func header(t testing.TB, name string) *gguf.File {
	t.Helper()
	file, err := gguf.Read(rig.Model(t, name))
	require.NoError(t, err)
	return file
}

func parse(t testing.TB, build int, args ...string) llama.Launch {
	t.Helper()
	launch, err := llama.Parse(llama.Assume(build), append([]string{"-m", "model.gguf"}, args...), nil)
	require.NoError(t, err)
	return launch
}

func prepare(t testing.TB, build int, name string, args ...string) (estimator.Files, llama.Launch) {
	t.Helper()
	return estimator.Files{Model: header(t, name)}, parse(t, build, args...)
}

// cards are idle Ampere GPUs with that many GiB each.
func cards(sizes ...bytesize.Bytes) []estimator.Device {
	devices := make([]estimator.Device, len(sizes))
	for i, size := range sizes {
		devices[i] = estimator.Device{
			Name: fmt.Sprint("CUDA", i), Backend: estimator.CUDA, Total: size * bytesize.GiB, Free: size * bytesize.GiB,
			Certain: true, Major: 8, Minor: 6, Context: 256 * bytesize.MiB, ContextMeasured: true,
		}
	}
	return devices
}
