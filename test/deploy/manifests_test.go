package deploy

import (
	"encoding/json"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v4"

	"llama-warden/test/rig"
)

// documents reads the documents of a shipped YAML file, for lookup by path.
func documents(t *testing.T, path string) []gjson.Result {
	t.Helper()
	var all []gjson.Result
	for text := range strings.SplitSeq(read(t, shipped(t, path)), "\n---\n") {
		var document map[string]any
		require.NoError(t, yaml.Unmarshal([]byte(text), &document))
		encoded, err := json.Marshal(document)
		require.NoError(t, err)
		all = append(all, gjson.ParseBytes(encoded))
	}
	return all
}

func TestTheExampleConfigWorksWithEveryKeyUncommented(t *testing.T) {
	t.Parallel()
	config := regexp.MustCompile(`(?m)^#(\w)`).ReplaceAllString(read(t, shipped(t, "config.yaml")), "$1")
	path := filepath.Join(t.TempDir(), "config.yaml")
	write(t, path, strings.NewReplacer(
		"/srv/models/model.gguf", rig.Model(t, "tiny"),
		"/opt/llama.cpp/bin/llama-server", rig.Server(t, rig.CUDA7880)).Replace(config))
	plan := rig.Run(t, rig.NewSim(t, rig.RTX3060).Env(), rig.Warden(t), "plan", "--json", "--warden-config", path)
	require.Zero(t, plan.Wait())
	assert.Contains(t, gjson.Get(plan.Stdout(), "args").Raw, rig.Model(t, "tiny"))
}

func TestKubernetesProbesSpareAPodThatIsLoadingOrRecovering(t *testing.T) {
	t.Parallel()
	manifests := documents(t, "kubernetes/deployment.yaml")
	container := manifests[0].Get("spec.template.spec.containers.0")
	config := filepath.Join(t.TempDir(), "config.yaml")
	write(t, config, strings.ReplaceAll(manifests[1].Get(`data.config\.yaml`).Str, "/models/model.gguf", rig.Model(t, "tiny")))
	metrics := "127.0.0.1:" + rig.Port(t)
	local := strings.NewReplacer("/etc/llama-warden/config.yaml", config,
		":"+container.Get(`ports.#(name=="metrics").containerPort`).Raw, metrics)
	args := []string{"--warden-server", rig.Server(t, rig.CUDA7880)}
	for _, arg := range container.Get("args").Array() {
		args = append(args, local.Replace(arg.Str))
	}
	passes := func(probe gjson.Result) bool {
		require.Equal(t, "metrics", probe.Get("port").Str)
		status, _ := rig.Connect(t, metrics).Get(probe.Get("path").Str)
		return status == http.StatusOK
	}
	startup, live, ready := container.Get("startupProbe.httpGet"), container.Get("livenessProbe.httpGet"), container.Get("readinessProbe.httpGet")

	sim := rig.NewSim(t, rig.RTX3060)
	sim.Set("hang", 1) // the warm-up blocks, so the load lasts until this is cleared
	warden := rig.Start(t, sim.Env(), rig.Warden(t), args...)
	serverPID := func() int64 {
		_, status := rig.Connect(t, metrics).Get("/status")
		return gjson.Get(status, "server_pid").Int()
	}
	var previous int64
	for _, phase := range []string{"loading", "recovering"} {
		warden.Await("a server was "+phase, func() bool { pid := serverPID(); return pid != 0 && pid != previous })
		assert.True(t, passes(startup) && passes(live), "the kubelet would kill a pod that is %s", phase)
		assert.False(t, passes(ready), phase)
		sim.Set("hang", 0)
		warden.Await("the pod was ready", func() bool { return passes(ready) })

		previous = serverPID()
		require.Positive(t, previous)
		sim.Set("hang", 1)
		require.NoError(t, syscall.Kill(int(previous), syscall.SIGKILL))
	}

	monitor := documents(t, "kubernetes/podmonitor.yaml")[0].Get("spec")
	assert.True(t, passes(monitor.Get("podMetricsEndpoints.0")))
	assert.Subset(t, manifests[0].Get("spec.template.metadata.labels").Value(), monitor.Get("selector.matchLabels").Value())
}

func TestComposeScrapesTheWarden(t *testing.T) {
	t.Parallel()
	target := documents(t, "prometheus/prometheus.yml")[0].Get("scrape_configs.0.static_configs.0.targets.0").Str
	service, port, _ := strings.Cut(target, ":")
	compose := documents(t, "docker/compose.yaml")[0]
	assert.Equal(t, ":"+port, compose.Get("services."+service+".environment.LLAMA_WARDEN_METRICS").Str)
}
