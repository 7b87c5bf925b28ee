// Package rig runs the real llama-server, and the warden, in tests.
//
// The servers and the simulated NVIDIA driver live in .rig at the module's root,
// where `make rig` installs them. A test that needs them is skipped when they are
// missing, or fails if WARDEN_REQUIRE_RIG is 1. Several test packages can use the
// rig at once.
package rig

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// Build names one of the installed llama.cpp packages.
type Build string

// The CUDA builds need a Sim, and compute nothing on it. The CPU build really computes.
const (
	CUDA6800 Build = "cuda-b6800"
	CUDA7880 Build = "cuda-b7880"
	CPU9222  Build = "cpu-b9222"
	// Given is the server that WARDEN_TEST_SERVER names. If there is one, it stands in for every other too.
	Given Build = "given"
)

// GivenServer is the path of the Given server, or empty.
func GivenServer() string { return os.Getenv("WARDEN_TEST_SERVER") }

// NeedCUDA skips a test of the simulated driver if the Given server cannot use it.
func NeedCUDA(t testing.TB) {
	t.Helper()
	if GivenServer() != "" && !strings.Contains(Run(t, NewSim(t, RTX3060).Env(), GivenServer(), "--list-devices").Output(), "CUDA0") {
		t.Skip("the given server has no CUDA back end")
	}
}

// Root returns the module's root directory.
func Root(t testing.TB) string {
	t.Helper()
	require.NoError(t, errRoot)
	return root
}

// Found at start-up, before any test can change directory.
var root, errRoot = findRoot()

func findRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "test", "rig")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the rig works only inside the llama-warden checkout")
}

// Installed returns the path of something under .rig, and ends the test if it is missing.
func Installed(t testing.TB, path ...string) string {
	t.Helper()
	full := filepath.Join(Root(t), ".rig", filepath.Join(path...))
	if _, err := os.Stat(full); err != nil {
		Missing(t, full+" is not installed: run `make rig`, which needs micromamba, mamba or conda")
	}
	return full
}

// Missing ends a test that lacks something it needs: it is skipped, or fails if WARDEN_REQUIRE_RIG is 1.
func Missing(t testing.TB, advice string) {
	t.Helper()
	if os.Getenv("WARDEN_REQUIRE_RIG") == "1" {
		t.Fatal(advice)
	}
	t.Skip(advice)
}

// Server returns the path of a build's llama-server.
func Server(t testing.TB, b Build) string {
	t.Helper()
	if GivenServer() != "" {
		return GivenServer()
	}
	return Installed(t, string(b), "bin", "llama-server")
}

// Warden returns the path of llama-warden, built from this checkout. Under
// `go test -race` it has the race detector too, and a race in it fails the test.
func Warden(t testing.TB) string {
	t.Helper()
	require.NoError(t, errRoot)
	path, err := buildWarden()
	require.NoError(t, err)
	return path
}

var buildWarden = sync.OnceValues(func() (string, error) {
	dir, flags := filepath.Join(root, "bin", "test"), []string{"build", "-buildvcs=false"}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		dir, flags = dir+"-race", append(flags, "-race")
	}
	path := filepath.Join(dir, "llama-warden")
	return path, locked(dir, func() error {
		// go build leaves an up-to-date binary alone, so only one package links it.
		build := exec.Command("go", append(flags, "-o", path, "./cmd/llama-warden")...)
		build.Dir = root
		if output, err := build.CombinedOutput(); err != nil {
			return errors.Join(err, errors.New(string(output)))
		}
		return dependOnSources()
	})
})

// dependOnSources looks at the warden's sources, which tells `go test` not to
// reuse a cached result once they change.
func dependOnSources() error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && (entry.Name() == "bin" || strings.HasPrefix(entry.Name(), ".")) {
			return fs.SkipDir
		}
		return err
	})
}

// locked creates dir, and runs work while no other process works on it.
func locked(dir string, work func() error) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(dir, ".lock"))
	if err := lock.Lock(); err != nil {
		return err
	}
	return errors.Join(work(), lock.Unlock())
}
