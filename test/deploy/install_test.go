//go:build deploy

package deploy

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"llama-warden/test/rig"
)

// built returns the one file of `make dist` that has this extension.
func built(t *testing.T, extension string) string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(rig.Root(t), "dist", "*"+extension))
	require.NoError(t, err)
	require.Len(t, files, 1, "run `make dist`")
	return files[0]
}

// checkInstalled has the warden under prefix supervise a server, in a root from
// which the checkout cannot be seen. It returns the warden's status.
func checkInstalled(t *testing.T, root, prefix string) gjson.Result {
	t.Helper()
	assert.Contains(t, read(t, filepath.Join(root, prefix, "lib/systemd/system/llama-warden.service")), "ExecStart="+prefix+"/bin/llama-warden ")
	assert.FileExists(t, filepath.Join(root, prefix, "share/llama-warden/config.yaml"))

	c := startContainer(t, root, append([]string{"PATH=/app:/bin:" + prefix + "/bin"}, simulatorEnv...), "llama-warden")
	status := gjson.Parse(c.exec(t, "llama-warden", "status", "--json"))
	assert.Regexp(t, `^\d+\.\d+\.\d+`, status.Get("version").Str)
	c.stop(t)
	return status
}

func TestInstalledFromTheDeb(t *testing.T) {
	root, deb := newRoot(t, "tiny"), built(t, ".deb")
	// The root was unpacked, so dpkg has to be told that it has a libc.
	write(t, filepath.Join(root, "var/lib/dpkg/status"), run(t, "dpkg", "--status", "libc6")+"\n")
	dpkg := func(args ...string) {
		run(t, "dpkg", append([]string{"--root", root, "--log", os.DevNull}, args...)...)
	}
	dpkg("--install", deb)

	status := checkInstalled(t, root, "/usr")
	assert.Equal(t, run(t, "dpkg-deb", "--field", deb, "Version"), status.Get("version").Str)
	assert.True(t, status.Get("nvml_up").Bool())

	dpkg("--purge", "llama-warden")
	assert.NoFileExists(t, filepath.Join(root, "usr/bin/llama-warden"))
}

func TestInstalledFromTheRPM(t *testing.T) {
	root := newRoot(t, "tiny")
	env := append(unpackedEnv(t, "rpm"), "RPM_CONFIGDIR="+rig.Installed(t, "debian", "rpm", "usr/lib/rpm"))
	runWith(t, env, tool(t, "rpm", "rpm"), "--root", root, "--dbpath", "/var/lib/rpm", "--install", "--nodeps", "--noplugins", built(t, ".rpm"))
	checkInstalled(t, root, "/usr")
}

func TestInstalledFromTheTarball(t *testing.T) {
	root := newRoot(t, "tiny")
	run(t, "mkdir", "-p", root+"/usr/local")
	run(t, "tar", "-xzf", built(t, ".tar.gz"), "--strip-components=1", "-C", root+"/usr/local")
	checkInstalled(t, root, "/usr/local")
}

func TestInstalledFromAClone(t *testing.T) {
	for _, cgo := range []string{"1", "0"} {
		t.Run("CGO_ENABLED="+cgo, func(t *testing.T) {
			root, clone := newRoot(t, "tiny"), t.TempDir()
			run(t, "git", "clone", "file://"+rig.Root(t), clone)
			run(t, "make", "-C", clone, "install", "CGO_ENABLED="+cgo, "DESTDIR="+root, "PREFIX=/opt/warden")
			status := checkInstalled(t, root, "/opt/warden")
			assert.Equal(t, cgo == "1", status.Get("nvml_up").Bool())
		})
	}
}
