package deploy

import (
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v4"

	"llama-warden/test/rig"
)

func TestAlertsPassTheirCases(t *testing.T) {
	t.Parallel()
	promtool := tool(t, "prometheus", "promtool")
	run(t, promtool, "check", "config", shipped(t, "prometheus/prometheus.yml"))
	run(t, promtool, "test", "rules", shipped(t, "prometheus/alerts_test.yaml"))
}

type alert struct {
	Name        string `yaml:"alert"`
	Expr        string
	Annotations struct{ Runbook string }
}

func alerts(t *testing.T) []alert {
	t.Helper()
	var file struct{ Groups []struct{ Rules []alert } }
	require.NoError(t, yaml.Unmarshal([]byte(read(t, shipped(t, "prometheus/alerts.yaml"))), &file))
	require.Len(t, file.Groups, 1)
	return file.Groups[0].Rules
}

func TestEveryAlertHasARunbookAndBothKindsOfCase(t *testing.T) {
	t.Parallel()
	var cases struct {
		Tests []struct {
			Checks []struct {
				Alertname string
				Expected  []yaml.Node `yaml:"exp_alerts"`
			} `yaml:"alert_rule_test"`
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(read(t, shipped(t, "prometheus/alerts_test.yaml"))), &cases))
	fires := map[string][]bool{}
	for _, test := range cases.Tests {
		for _, check := range test.Checks {
			fires[check.Alertname] = append(fires[check.Alertname], len(check.Expected) > 0)
		}
	}
	runbook := read(t, rig.Root(t)+"/docs/alerts.md")
	for _, a := range alerts(t) {
		assert.Subset(t, fires[a.Name], []bool{true, false}, a.Name)
		assert.Equal(t, "docs/alerts.md#"+strings.ToLower(a.Name), a.Annotations.Runbook)
		assert.Contains(t, runbook, "\n## "+a.Name+"\n")
	}
}

// dashboardQueries returns every panel's queries, with Grafana's variables filled in.
func dashboardQueries(t *testing.T) []string {
	t.Helper()
	dashboard := read(t, shipped(t, "grafana/dashboard.json"))
	require.True(t, gjson.Valid(dashboard))
	variables := strings.NewReplacer("$instance", ".+", "$__rate_interval", "1m")
	var queries []string
	for _, expr := range gjson.Get(dashboard, "panels.#.targets.#.expr|@flatten").Array() {
		queries = append(queries, variables.Replace(expr.Str))
	}
	require.NotEmpty(t, queries)
	return queries
}

// checkMetrics returns a metrics page that promtool has found no fault in.
func checkMetrics(t *testing.T, warden *rig.Process) string {
	t.Helper()
	status, page := warden.Get("/warden/metrics")
	require.Equal(t, http.StatusOK, status)
	lint := exec.CommandContext(t.Context(), tool(t, "prometheus", "promtool"), "check", "metrics")
	lint.Stdin = strings.NewReader(page)
	faults, err := lint.CombinedOutput()
	require.NoError(t, err, "%s", faults)
	return page
}
