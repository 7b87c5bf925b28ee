package rig

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"llama-warden/test/zoo"
)

// Model returns the path of one of the zoo's models. It needs no server. The
// file is shared between tests, so copy it before changing it.
//
// A model whose name starts with "tiny" has random weights and generates text.
func Model(t testing.TB, name string) string {
	t.Helper()
	return Shards(t, name, 1)
}

// Shards is Model split into n files. It returns the first.
func Shards(t testing.TB, name string, n int) string {
	t.Helper()
	return cached(t, name, load(t, name), zoo.Options{Shards: n, Random: generates(name)})
}

// Adapter returns the path of a LoRA adapter for a model. A tiny model's adapter changes its answers.
func Adapter(t testing.TB, name string, rank int) string {
	t.Helper()
	return cached(t, name+"-lora", load(t, name).Adapter(rank), zoo.Options{Random: generates(name)})
}

// Reciter returns the path of a tiny model that says the script. See zoo.Spec.Reciting.
func Reciter(t testing.TB, script ...string) string {
	t.Helper()
	return cached(t, "reciter", load(t, "tiny").Reciting(script...), zoo.Options{Random: true})
}

func generates(name string) bool { return strings.HasPrefix(name, "tiny") }

func load(t testing.TB, name string) zoo.Spec {
	t.Helper()
	spec, err := zoo.Load(name)
	require.NoError(t, err)
	return spec
}

// cached writes a spec once, to a directory named after all that decides its bytes.
func cached(t testing.TB, name string, spec zoo.Spec, options zoo.Options) string {
	t.Helper()
	digest := sha256.New()
	require.NoError(t, json.NewEncoder(digest).Encode([]any{spec, options}))
	generator, err := filepath.Glob(filepath.Join(Root(t), "test", "zoo", "*.go"))
	require.NoError(t, err)
	for _, file := range generator {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		digest.Write(source)
	}

	dir := filepath.Join(Root(t), ".rig", "models", fmt.Sprintf("%x", digest.Sum(nil)[:8]))
	path := filepath.Join(dir, name+".gguf")
	require.NoError(t, locked(dir, func() error {
		complete := filepath.Join(dir, "."+name+".complete")
		if _, err := os.Stat(complete); err == nil {
			return nil
		}
		if _, err := spec.Write(path, options); err != nil {
			return err
		}
		return os.WriteFile(complete, nil, 0o644)
	}))
	return options.First(path)
}
