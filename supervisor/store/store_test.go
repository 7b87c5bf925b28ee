package store

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/llama"
)

var cards = []estimator.Device{{Name: "CUDA0", UUID: "GPU-a", Total: 24 << 30, Free: 20 << 30}}

func launch(t *testing.T, args ...string) llama.Launch {
	t.Helper()
	l, err := llama.Parse(llama.Assume(llama.Newest), args, nil)
	require.NoError(t, err)
	return l
}

// Every release must read these files as they are.
func TestEveryFormatOpensWhole(t *testing.T) {
	for _, name := range []string{"v1.json", "v2.json"} {
		stored, err := os.ReadFile("testdata/" + name)
		require.NoError(t, err)
		record, err := decode(bytes.NewReader(stored))
		require.NoError(t, err)
		again, err := json.Marshal(record)
		require.NoError(t, err)
		assert.JSONEq(t, string(stored), string(again), name)

		file := For(filepath.Join(t.TempDir(), "new", "folder"), launch(t), estimator.Files{}, cards)
		require.NoError(t, file.Save(record))
		saved, err := file.Load()
		require.NoError(t, err)
		saved.Version, saved.Files = record.Version, record.Files
		assert.Equal(t, record, saved, name)
	}
}

// A record is found by its name, so the name that version 1 gave a launch must not change.
func TestNamesStayAsVersion1MadeThem(t *testing.T) {
	assert.Equal(t, "d/launch-f5e4cdfacacd79869b906859.json", For("d", launch(t, "-m", "absent.gguf", "-c", "512"), estimator.Files{}, cards).path)
}

func TestTheKeyFollowsModelBinaryDevicesAndFlags(t *testing.T) {
	model := filepath.Join(t.TempDir(), "m.gguf")
	require.NoError(t, os.WriteFile(model, []byte("one"), 0o600))
	base := launch(t, "-m", model)
	key := For("d", base, estimator.Files{}, cards)

	assert.Equal(t, key, For("d", launch(t, "--model", model, "--port", "1", "--api-key", "k"), estimator.Files{}, []estimator.Device{{Name: "CUDA0", UUID: "GPU-a", Total: 24 << 30}}))
	assert.NotEqual(t, key, For("d", launch(t, "-m", model, "-c", "512"), estimator.Files{}, cards))
	assert.NotEqual(t, key, For("d", base, estimator.Files{}, []estimator.Device{{Name: "CUDA0", UUID: "GPU-b", Total: 24 << 30}}))
	upgraded := base
	upgraded.Build.ID = "other"
	assert.NotEqual(t, key, For("d", upgraded, estimator.Files{}, cards))
	require.NoError(t, os.WriteFile(model, []byte("another"), 0o600))
	assert.NotEqual(t, key, For("d", base, estimator.Files{}, cards))
}

func TestADamagedRecordIsEmptyAndIsReplaced(t *testing.T) {
	file := For(t.TempDir(), launch(t), estimator.Files{}, cards)
	for _, text := range []string{"", "{", "[]", "{}", `{"version":1,"lessons":{"failed":"yes"}}`} {
		require.NoError(t, os.WriteFile(file.path, []byte(text), 0o600))
		record, err := file.Load()
		require.ErrorContains(t, err, "damaged", text)
		assert.Zero(t, record)
	}
	require.NoError(t, file.Save(Record{Lessons: planner.Lessons{Failed: true}}))
	record, err := file.Load()
	require.NoError(t, err)
	assert.True(t, record.Lessons.Failed)
}

func TestANewerRecordIsLeftAlone(t *testing.T) {
	const newer = `{"version": 99, "lessons": ["of another shape"]}`
	file := For(t.TempDir(), launch(t), estimator.Files{}, cards)
	require.NoError(t, os.WriteFile(file.path, []byte(newer), 0o600))
	require.ErrorIs(t, file.Save(Record{}), ErrNewer)
	kept, err := os.ReadFile(file.path)
	require.NoError(t, err)
	assert.JSONEq(t, newer, string(kept))
}

func TestNoFolderRemembersNothing(t *testing.T) {
	file := For("", launch(t), estimator.Files{}, cards)
	require.NoError(t, file.Save(Record{Worked: []string{"-c", "1"}}))
	record, err := file.Load()
	require.NoError(t, err)
	assert.Zero(t, record)
}

func FuzzDecode(f *testing.F) {
	stored, err := os.ReadFile("testdata/v1.json")
	require.NoError(f, err)
	f.Add(stored)
	f.Fuzz(func(t *testing.T, data []byte) {
		record, err := decode(bytes.NewReader(data))
		if err != nil {
			assert.Zero(t, record)
			return
		}
		assert.Contains(t, []int{1, version}, record.Version)
	})
}
