package accuracy

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"llama-warden/test/rig"
)

var (
	recordings = flag.String("recordings", "testdata/*.jsonl", "the recorded launches to check")
	listOver   = flag.Float64("list-over", 64, "list the GPUs whose estimate is off by more than this many MiB")
)

func TestRecordedLaunches(t *testing.T) {
	paths, err := filepath.Glob(*recordings)
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		builds := map[rig.Build][]launch{}
		for _, l := range readLines[launch](t, path) {
			builds[l.Build] = append(builds[l.Build], l)
		}
		for _, build := range slices.Sorted(maps.Keys(builds)) {
			t.Run(filepath.Base(path)+"/"+string(build), func(t *testing.T) {
				var found errors
				for _, l := range builds[build] {
					found.add(t, l)
				}
				found.check(t)
			})
		}
	}
}

func readLines[T any](t *testing.T, path string) (all []T) {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	for lines := json.NewDecoder(file); lines.More(); {
		var line T
		require.NoError(t, lines.Decode(&line))
		all = append(all, line)
	}
	return all
}
