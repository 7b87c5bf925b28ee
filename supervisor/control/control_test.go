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
	dir, err := control.Open(t.Context(), "")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dir.Close()) })
	board := new(control.Board)
	board.Post(status.Snapshot{Address: address})
	go func() { _ = http.Serve(dir.Listener, http.HandlerFunc(board.ServePrivate)) }() // it ends with the folder
	return dir
}

func TestAWardenSkipsPlacesThatItCannotWriteAndIsStillFound(t *testing.T) {
	t.Setenv("RUNTIME_DIRECTORY", "/proc/read-only")
	t.Setenv("XDG_RUNTIME_DIR", rig.ShortTempDir(t))
	folder := filepath.Dir(open(t, "a").ServerSocket())
	open(t, "b")

	info, err := os.Stat(folder)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o700), info.Mode().Perm(), "other users must not reach the server")
	assert.Len(t, control.Find(t.Context(), "", func(status.Snapshot) bool { return true }), 2)
	assert.Equal(t, []status.Snapshot{{Address: "b"}}, control.Find(t.Context(), "", func(s status.Snapshot) bool { return s.Address == "b" }))
}

func TestOnlyTheFoldersOfDeadWardensAreCleared(t *testing.T) {
	t.Setenv("RUNTIME_DIRECTORY", rig.ShortTempDir(t))
	living, killed := open(t, "living"), open(t, "killed")
	listener, ok := killed.Listener.(*net.UnixListener)
	require.True(t, ok)
	listener.SetUnlinkOnClose(false)
	require.NoError(t, listener.Close())
	for _, dir := range []*control.Dir{living, killed} {
		require.NoError(t, os.Chtimes(dir.Listener.Addr().String(), time.Time{}, time.Now().Add(-time.Hour)))
	}

	open(t, "next")
	assert.DirExists(t, filepath.Dir(living.ServerSocket()))
	assert.NoDirExists(t, filepath.Dir(killed.ServerSocket()))
}
