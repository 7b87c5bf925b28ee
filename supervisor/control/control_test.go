package control_test

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/supervisor/control"
	"llama-warden/supervisor/status"
	"llama-warden/test/rig"
)

func open(t *testing.T, address string) *control.Dir {
	t.Helper()
	board := new(control.Board)
	board.Post(status.Snapshot{Address: address})
	dir, err := control.Open(t.Context(), "", func(l net.Listener) { _ = http.Serve(l, http.HandlerFunc(board.ServePrivate)) })
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dir.Close()) })
	return dir
}

func TestAWardenSkipsPlacesThatItCannotWriteAndIsStillFound(t *testing.T) {
	t.Setenv("RUNTIME_DIRECTORY", "/proc/read-only")
	t.Setenv("XDG_RUNTIME_DIR", rig.ShortTempDir(t))
	folder := open(t, "a").Path()
	open(t, "b")

	info, err := os.Stat(folder)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o700), info.Mode().Perm(), "other users must not reach the server")
	assert.Len(t, control.Find(t.Context(), "", func(status.Snapshot) bool { return true }), 2)
	assert.Equal(t, "b", control.Find(t.Context(), "", func(s status.Snapshot) bool { return s.Address == "b" })[0].Address)
}

func TestOnlyTheFoldersOfDeadWardensAreCleared(t *testing.T) {
	t.Setenv("RUNTIME_DIRECTORY", rig.ShortTempDir(t))
	living, killed := open(t, "living").Path(), filepath.Join(os.Getenv("RUNTIME_DIRECTORY"), "llama-warden-1")
	require.NoError(t, os.Mkdir(killed, 0o700))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(killed, "control.sock")})
	require.NoError(t, err)
	listener.SetUnlinkOnClose(false)
	require.NoError(t, listener.Close())
	for _, dir := range []string{living, killed} {
		require.NoError(t, os.Chtimes(filepath.Join(dir, "control.sock"), time.Time{}, time.Now().Add(-time.Hour)))
	}

	open(t, "next")
	assert.DirExists(t, living)
	assert.NoDirExists(t, killed)
}
