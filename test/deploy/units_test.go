package deploy

import (
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/test/rig"
)

func TestSystemdAcceptsTheUnits(t *testing.T) {
	t.Parallel()
	analyze := tool(t, "guest", "systemd-analyze")
	env := []string{"LD_LIBRARY_PATH=" + filepath.Join(filepath.Dir(analyze), "../lib/x86_64-linux-gnu/systemd")}
	prefix := t.TempDir()
	makeInstall(t, "PREFIX="+prefix)
	units := filepath.Join(prefix, "lib/systemd/system")
	write(t, filepath.Join(units, "existing.service"), "[Service]\nExecStart=/missing/llama-server\n")
	write(t, filepath.Join(units, "existing.service.d/warden.conf"), read(t, filepath.Join(prefix, "share/llama-warden/drop-in.conf")))

	for _, unit := range []string{"llama-warden.service", "llama-warden@chat.service", "llama-warden.socket", "existing.service"} {
		// Without --recursive-errors, a misspelt key is only a warning.
		runWith(t, env, analyze, "verify", "--recursive-errors=no", filepath.Join(units, unit))
	}
	// An exposure of 3.0 out of 10; a unit with no sandbox scores over 9.
	runWith(t, env, analyze, "security", "--offline=true", "--threshold=30", filepath.Join(units, "llama-warden.service"))
}

func TestTheTemplateFollowsTheUnit(t *testing.T) {
	t.Parallel()
	settings := func(unit string) string {
		return regexp.MustCompile(`(?m)^(#|Description=).*\n`).ReplaceAllString(read(t, shipped(t, "systemd/"+unit)), "")
	}
	perInstance := strings.NewReplacer("config.yaml", "%i.yaml", "%N", "llama-warden-%i")
	assert.Equal(t, perInstance.Replace(settings("llama-warden.service")), settings("llama-warden@.service"))
}

func TestInstallHonoursDestdirAndPrefix(t *testing.T) {
	t.Parallel()
	destination := filepath.Join(t.TempDir(), "staging area")
	where := []string{"DESTDIR=" + destination, "PREFIX=/opt/warden"}
	makeInstall(t, where...)
	prefix := filepath.Join(destination, "opt/warden")
	assert.Contains(t, run(t, filepath.Join(prefix, "bin/llama-warden"), "version"), "llama-warden")
	assert.Contains(t, read(t, filepath.Join(prefix, "lib/systemd/system/llama-warden.service")), "ExecStart=/opt/warden/bin/llama-warden ")

	run(t, "make", append([]string{"-C", rig.Root(t), "uninstall"}, where...)...)
	require.NoError(t, filepath.WalkDir(destination, func(path string, entry fs.DirEntry, err error) error {
		assert.True(t, entry.IsDir(), "uninstall left %s", path)
		return err
	}))
}
