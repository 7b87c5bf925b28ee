//go:build deploy

package deploy

import (
	"fmt"
	"net/url"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

// The rules are loaded as shipped, so this waits out the alert's five minutes.
func TestRealPrometheusAlertsOnALeak(t *testing.T) {
	sim, metrics := rig.NewSim(t, rig.RTX3060), "127.0.0.1:"+rig.Port(t)
	warden := rig.Start(t, sim.Env(), rig.Warden(t), "--warden-server", rig.Server(t, rig.CUDA7880),
		"--warden-metrics", metrics, "-m", rig.Model(t, "tiny"))
	warden.AwaitReady()
	routerMetrics := "127.0.0.1:" + rig.Port(t) // for the panels about several models
	router := operator.ServeModels(t, nil, rig.CPU9222, operator.Presets(t, operator.Preset(t, "a", "tiny", "c=512")), "--warden-metrics "+routerMetrics)
	require.NoError(t, router.Ask("a", 10, true))

	dir, address := t.TempDir(), "127.0.0.1:"+rig.Port(t)
	write(t, filepath.Join(dir, "prometheus.yml"), fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: llama-warden, static_configs: [{targets: [%q, %q]}]}]
`, shipped(t, "prometheus/alerts.yaml"), metrics, routerMetrics))
	prometheus := rig.Spawn(t, nil, tool(t, "prometheus", "prometheus"),
		"--config.file", filepath.Join(dir, "prometheus.yml"), "--storage.tsdb.path", dir, "--web.listen-address", address)
	prometheus.URL = "http://" + address
	query := func(expr string) []gjson.Result {
		_, answer := prometheus.Get("/api/v1/query?query=" + url.QueryEscape(expr))
		return gjson.Get(answer, "data.result").Array()
	}
	work := func(until string) {
		warden.Await(until, func() bool {
			require.NoError(t, warden.Prompt(8))
			time.Sleep(time.Second)
			return len(query(until)) > 0
		})
	}

	work("count_over_time(llama_warden_vram_used_bytes[1m]) > 10")
	require.NoError(t, warden.Fill())
	work("count_over_time(llama_warden_vram_used_bytes[1m]) > 20")
	assert.Empty(t, query("ALERTS"), "a healthy server with a full context must not alert")

	sim.Set("leak_kib_per_sync", 128)
	work("llama_warden_vram_exhaustion_seconds")
	checkMetrics(t, warden)
	for _, expr := range dashboardQueries(t) {
		assert.NotEmpty(t, query(expr), "the dashboard would show no data for %s", expr)
	}

	work(`ALERTS{alertname="LlamaWardenVRAMDrift", alertstate="firing", device="CUDA0"}`)
	_, firing := prometheus.Get("/api/v1/alerts")
	t.Log(gjson.Get(firing, "data.alerts.#.annotations.summary"))
}
