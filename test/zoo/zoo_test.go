package zoo

import (
	"encoding/json"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// That llama-server loads these files is tested in package rig.

func mustLoad(t *testing.T, name string) Spec {
	t.Helper()
	spec, err := Load(name)
	require.NoError(t, err)
	return spec
}

func TestEverySpecAddsUp(t *testing.T) {
	for _, name := range Names() {
		spec := mustLoad(t, name)
		_, err := spec.expand()
		require.NoError(t, err, name)
		require.NoError(t, new(metadata).addJSON(spec.Metadata), name)
		assert.NotEmpty(t, spec.Source, name)
	}
}

func TestALargeModelTakesLittleDisk(t *testing.T) {
	spec := mustLoad(t, "mixtral-8x7b-q5km")
	path, err := spec.Write(filepath.Join(t.TempDir(), "model.gguf"), Options{})
	require.NoError(t, err)
	var stat syscall.Stat_t
	require.NoError(t, syscall.Stat(path, &stat))
	assert.InDelta(t, spec.Expect.Bytes, stat.Size, 4<<20)
	assert.Less(t, stat.Blocks*512, int64(4<<20))
}

func TestOutputIsRepeatable(t *testing.T) {
	write := func() []byte {
		path, err := mustLoad(t, "tiny").Write(filepath.Join(t.TempDir(), "model.gguf"), Options{Random: true})
		require.NoError(t, err)
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		return content
	}
	first, second := write(), write()
	assert.Equal(t, first, second)
}

func TestHalfPrecision(t *testing.T) {
	for f, bits := range map[float32]uint16{0: 0, 1e-9: 0, 0.5: 0x3800, 1: 0x3c00, -50: 0xd240} {
		assert.Equal(t, bits, half(f), f)
	}
}

func TestABadSpecIsExplained(t *testing.T) {
	for message, spoil := range map[string]func(*Spec){
		"unknown type":             func(s *Spec) { s.Tensors[0].Type = "q9" },
		"whole number of q4_K":     func(s *Spec) { s.Tensors[0].Type = "q4_K" },
		"is empty":                 func(s *Spec) { s.Tensors[0].Shape = nil },
		"not a number or a range":  func(s *Spec) { s.Tensors[3].Layers = "3-1" },
		"listed twice":             func(s *Spec) { s.Tensors[3].Layers = "0-3,2" },
		"adds up to":               func(s *Spec) { s.Tensors = s.Tensors[1:] },
		"differ in type":           func(s *Spec) { s.Metadata["list"] = json.RawMessage("[1, 2.0]") },
		"cannot hold":              func(s *Spec) { s.Metadata["nothing"] = json.RawMessage("null") },
		"unknown vocabulary":       func(s *Spec) { s.Vocab.Model = "t5" },
		"needs more than":          func(s *Spec) { s.Vocab.Size = 100 },
		"too small for":            func(s *Spec) { s.Vocab.Merges = 1 << 20 },
		"need an f32 or f16 model": func(s *Spec) { s.Tensors[0].Type = "bf16" },
	} {
		spec := mustLoad(t, "tiny")
		spoil(&spec)
		_, err := spec.Write(filepath.Join(t.TempDir(), "model.gguf"), Options{Random: true})
		assert.ErrorContains(t, err, message)
	}
}
