// Package planning_test holds the planner to its word on the real CUDA builds: what it accepts
// serves a full context, and what it refuses could not have.
package planning_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"llama-warden/test/rig"
)

const (
	exitLater = 75
	exitNever = 78

	llama1B  = "llama3.2-1b-q8"
	llama8B  = "llama3-8b-q4km"
	llama70B = "llama3-70b-iq3m"
	qwen14B  = "qwen2.5-14b-iq4xs"
)

// A bench is a build, a model and some simulated cards.
type bench struct {
	*testing.T
	*rig.Sim
	server, model string
}

func newBench(t *testing.T, build rig.Build, model string, gpus ...string) bench {
	t.Helper()
	return bench{T: t, server: rig.Server(t, build), Sim: rig.NewSim(t, gpus...), model: rig.Model(t, model)}
}

// card is a GPU of which one program can have this many MiB.
func card(mib int) string { return fmt.Sprintf("%d 300 8.6 Simulated GPU", mib+300) }

func (b bench) args(flags string) []string {
	return append([]string{"-m", b.model}, strings.Fields(flags)...)
}

func (b bench) bare(args ...string) *rig.Process {
	b.Helper()
	// Threads that spin while they wait for each other make a busy machine crawl.
	return rig.Start(b.T, append(b.Env(), "LLAMA_ARG_THREADS=1"), b.server, args...)
}

func (b bench) warden(flags string) *rig.Process {
	b.Helper()
	return rig.Start(b.T, b.Env(), rig.Warden(b.T), append(b.args(flags), "--warden-server", b.server)...)
}

func (b bench) plan(flags string) *rig.Process {
	b.Helper()
	return rig.Run(b.T, b.Env(), rig.Warden(b.T), slices.Concat([]string{"plan"}, b.args(flags), []string{"--warden-server", b.server})...)
}

// planJSON has the keys of plan --json that are promised to other programs.
type planJSON struct {
	Verdict string
	Args    []string
	Devices []struct {
		Name     string
		Free     int64 `json:"free_bytes"`
		Model    int64 `json:"model_bytes"`
		KV       int64 `json:"kv_bytes"`
		Compute  int64 `json:"compute_bytes"`
		Scratch  int64 `json:"scratch_bytes"`
		Overhead int64 `json:"overhead_bytes"`
		Peak     int64 `json:"peak_bytes"`
	}
	Host struct {
		Available int64 `json:"available_bytes"`
		Peak      int64 `json:"peak_bytes"`
	}
	Alternatives []struct {
		Args    []string
		GivesUp string `json:"gives_up"`
	}
}

func (b bench) planJSON(flags string, wantExit int) planJSON {
	b.Helper()
	p := b.plan(flags + " --json")
	require.Equal(b, wantExit, p.Wait())
	var doc planJSON
	require.NoError(b, json.Unmarshal([]byte(p.Stdout()), &doc))
	return doc
}

// requireServes fills the context, and fails if it took a restart to get through.
func requireServes(t *testing.T, p *rig.Process) {
	t.Helper()
	p.AwaitReady()
	family := p.Family()
	require.NoError(t, p.Fill())
	require.ElementsMatch(t, family, p.Family(), "the server was restarted")
}

// requireRefused returns what the warden said.
func requireRefused(t *testing.T, p *rig.Process) string {
	t.Helper()
	require.False(t, p.Ready())
	require.Equal(t, exitNever, p.Wait())
	require.Contains(t, p.Output(), "refused: needs ")
	return p.Output()
}

func slotContext(t *testing.T, p *rig.Process) int {
	t.Helper()
	_, props := p.Get("/props")
	context := gjson.Get(props, "default_generation_settings.n_ctx")
	require.True(t, context.Exists(), props)
	return int(context.Int())
}
