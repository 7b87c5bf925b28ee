// Package outside uses the project as other people's code does: its packages as libraries, and its port through the
// official OpenAI and Anthropic clients.
package outside

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
	"llama-warden/llama/gguf"
	"llama-warden/logparse"
	"llama-warden/logparse/diagnosis"
	"llama-warden/test/rig"
)

func TestAnotherModuleEstimatesAndPlans(t *testing.T) {
	path := rig.Model(t, "llama3-8b-q4km")
	launch, err := llama.Parse(llama.Assume(llama.Newest), []string{"-m", path, "-c", "65536", "-ngl", "99"}, nil)
	require.NoError(t, err)
	header, err := gguf.Read(path)
	require.NoError(t, err)
	cards := []estimator.Device{{Name: "CUDA0", Backend: estimator.CUDA, Total: 12 * bytesize.GiB, Free: 12 * bytesize.GiB, Certain: true}}

	e := estimator.New(estimator.Files{Model: header}, launch)
	assert.Equal(t, 8*bytesize.GiB, e.Estimate(launch.Spec, cards).Devices[0].KV, "32 blocks of 8 heads of 128, twice, in f16")
	plan := planner.Decide(planner.Request{Launch: launch, Estimator: e, Machine: estimator.Machine{Devices: cards}})
	assert.Equal(t, planner.Refused, plan.Verdict)
}

func TestAnotherModuleReadsALog(t *testing.T) {
	const log = "alloc_tensor_range: failed to allocate CUDA1 buffer of size 4294967296\n" +
		"llama_init_from_model: failed to initialize the context: failed to allocate buffer for kv cache\n"
	var summary logparse.Summary
	require.NoError(t, logparse.Lines(strings.NewReader(log), func(line []byte, _ bool) {
		if event, found := logparse.Parse(line); found {
			summary.Add(event)
		}
	}))
	claim := diagnosis.ReadLog(&summary)
	assert.Equal(t, diagnosis.OOMLoad, claim.Cause)
	assert.Equal(t, "CUDA1", claim.Device)
	assert.Equal(t, 4*bytesize.GiB, claim.Bytes)
}
