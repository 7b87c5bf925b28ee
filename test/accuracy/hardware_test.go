package accuracy

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/llama/bytesize"
	"llama-warden/supervisor/settings"
)

// A publication is a launch that somebody ran on physical cards. Its buffers are there if the zoo has the
// model's true tensor types.
type publication struct {
	launch
	Name    string `json:"name"`
	Outcome string `json:"outcome"`
}

func TestPublishedLaunches(t *testing.T) {
	defaults, err := settings.Load(nil, nil)
	require.NoError(t, err)
	var sizes []float64
	for _, p := range readLines[publication](t, "testdata/hardware.ndjson") {
		t.Run(p.Name, func(t *testing.T) {
			e, parsed := p.estimator(t)
			machine := estimator.Machine{Devices: p.devices(t), Host: estimator.Host{Available: bytesize.TiB}}
			plan := planner.Decide(planner.Request{Launch: parsed, Estimator: e, Machine: machine, Policy: defaults.Policy})
			t.Log(p.Outcome, plan.Verdict, plan.Adjustments)
			if p.Outcome == "served" {
				assert.NotEqual(t, planner.Refused, plan.Verdict)
				assert.False(t, plan.Degraded)
			} else {
				assert.NotEqual(t, planner.Fits, plan.Verdict)
			}

			for _, u := range e.Estimate(parsed.Spec, machine.Devices).Devices {
				for kind, predicted := range map[string]bytesize.Bytes{"model": u.Model, "KV": u.KV, "compute": u.Compute} {
					if printed := p.logged(u.Device.Name, kind); printed > 0 {
						assert.InDelta(t, printed, mib(predicted), 32, "%s %s", u.Device.Name, kind)
						sizes = append(sizes, max(printed-mib(predicted), mib(predicted)-printed))
					}
				}
			}
		})
	}
	slices.Sort(sizes)
	t.Logf("%d buffers: median error %.1f MiB, largest %.1f", len(sizes), sizes[len(sizes)/2], slices.Max(sizes))
}
