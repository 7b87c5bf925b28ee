//go:build deploy

package deploy

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"llama-warden/test/rig"
)

// Stand-ins for the two base images. The server's has the settings of llama.cpp's own.
const (
	goImage = `FROM scratch
COPY . /
ENV PATH=/usr/local/go/bin:/usr/bin:/bin GOMODCACHE=/modules GOCACHE=/cache GOPROXY=off
`
	serverImage = `FROM scratch
COPY . /
ENV PATH=/usr/local/bin:/usr/bin:/bin LLAMA_ARG_HOST=0.0.0.0
WORKDIR /app
HEALTHCHECK CMD ["curl", "-f", "http://localhost:8080/health"]
ENTRYPOINT ["/app/llama-server"]
`
)

// buildImage builds the shipped Dockerfile, and returns the image's files and its settings.
func buildImage(t *testing.T) (root string, config gjson.Result) {
	t.Helper()
	scratch := t.TempDir()
	policy := filepath.Join(scratch, "policy.json")
	write(t, policy, `{"default": [{"type": "insecureAcceptAnything"}]}`) // every image here is local
	buildah := func(args ...string) string {
		return run(t, "unshare", append([]string{"--mount", "sh", "testdata/buildah", rig.Installed(t, "debian", "buildah"), scratch}, args...)...)
	}
	build := func(tag, file, context string, options ...string) {
		args := []string{"bud", "--isolation=chroot", "--format=docker", "--pull-never", "--signature-policy", policy, "-t", tag, "-f", file}
		buildah(append(append(args, options...), context)...)
	}
	standIn := func(tag, dockerfile, files string) {
		write(t, filepath.Join(scratch, tag), dockerfile)
		build(tag, filepath.Join(scratch, tag), files)
	}
	standIn("go", goImage, rig.Installed(t, "debian", "builder"))
	standIn("server", serverImage, newRoot(t, "tiny"))

	// This machine lends the stand-in its toolchain and its modules.
	lent := strings.Split(run(t, "go", "env", "GOROOT", "GOMODCACHE", "GOCACHE"), "\n")
	build("warden", shipped(t, "docker/Dockerfile"), rig.Root(t), "--build-arg=GO_IMAGE=go", "--build-arg=SERVER_IMAGE=server",
		"-v", lent[0]+":/usr/local/go:ro", "-v", lent[1]+":/modules:ro", "-v", lent[2]+":/cache")

	root = buildah("mount", buildah("from", "--pull-never", "--signature-policy", policy, "warden"))
	return root, gjson.Get(buildah("inspect", "--type=image", "warden"), "Docker.config")
}

func words(list gjson.Result) []string {
	var all []string
	for _, word := range list.Array() {
		all = append(all, word.Str)
	}
	return all
}

func TestContainer(t *testing.T) {
	root, config := buildImage(t)
	env, check := words(config.Get("Env")), words(config.Get("Healthcheck.Test"))
	assert.Contains(t, env, "LLAMA_ARG_HOST=0.0.0.0")
	assert.True(t, config.Get("ExposedPorts.8080/tcp").Exists())
	assert.Empty(t, config.Get("Cmd").Array(), "the user's flags are the whole command")
	require.Equal(t, "CMD", check[0])

	c := startContainer(t, root, append(env, simulatorEnv...), append(words(config.Get("Entrypoint")), "-c", "1024")...)
	_, props := c.Get("/props")
	assert.EqualValues(t, 1024, gjson.Get(props, "default_generation_settings.n_ctx").Int())
	assert.Equal(t, "llama-warden", c.exec(t, "cat", "/proc/1/comm"))
	assert.Equal(t, "read-only", c.exec(t, "sh", "-c", "touch /tmp/file 2>/dev/null || echo read-only"))
	c.exec(t, check[1:]...)

	orphan := c.exec(t, "sh", "-c", "sleep 0.2 >/dev/null 2>&1 & echo $!")
	c.Await("it reaped an orphan", func() bool {
		return c.exec(t, "sh", "-c", "[ -e /proc/"+orphan+" ] || echo reaped") == "reaped"
	})

	status := c.exec(t, "llama-warden", "status", "--json")
	assert.True(t, gjson.Get(status, "nvml_up").Bool(), "the image's warden must read NVML")
	c.exec(t, "kill", "-KILL", gjson.Get(status, "server_pid").Raw)
	require.NoError(t, c.Prompt(100), "a request must outlast the server")
	c.stop(t)
}
