package rig_test

import (
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"llama-warden/llama/bytesize"
	"llama-warden/test/rig"
)

func TestTinyModelGeneratesTextThatItsAdapterChanges(t *testing.T) {
	t.Parallel()
	server := rig.Start(t, nil, rig.Server(t, rig.CPU9222),
		"-m", rig.Shards(t, "tiny", 3), "--lora", rig.Adapter(t, "tiny", 8), "-c", "512", "-t", "1")
	server.AwaitReady()
	answer := func(scale string) string {
		status, body := server.Post("/v1/chat/completions",
			`{"messages":[{"role":"user","content":"hello"}],"max_tokens":24,"temperature":0,"lora":[{"id":0,"scale":`+scale+`}]}`)
		require.Equal(t, http.StatusOK, status, body)
		assert.Equal(t, "length", gjson.Get(body, "choices.0.finish_reason").Str)
		return gjson.Get(body, "choices.0.message.content").Str
	}
	plain, adapted := answer("0"), answer("1")
	assert.Regexp(t, `^[ -~]+$`, plain+adapted)
	assert.NotEqual(t, plain, adapted)
}

func TestSimAccountsForAServerUntilItDies(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3060)
	sim.Set("neighbour_mib.0", 1000)
	empty := (12288 - 250 - 1000) * bytesize.MiB
	require.Equal(t, empty, sim.Free(0))

	server := rig.Start(t, sim.Env(), rig.Server(t, rig.CUDA7880),
		"-m", rig.Model(t, "tiny"), "-c", "8192", "-np", "2", "-fa", "off", "-fit", "off")
	server.AwaitReady()
	atReady := sim.Used()[0]
	require.NoError(t, server.Fill())
	assert.Greater(t, sim.Used()[0], atReady, "the scratch pool grows with the context")
	assert.Equal(t, empty-sim.Used()[0], sim.Free(0))
	server.Await("both slots were full", func() bool {
		return strings.Count(server.Output(), "stop processing: n_tokens = 4089") == 3
	})

	sim.Set("lost", 1)
	require.Error(t, server.Prompt(10))
	assert.Equal(t, -int(syscall.SIGABRT), server.Wait())
	assert.Equal(t, empty, sim.Free(0))
}

func TestReadyIsFalseForAServerThatCannotStart(t *testing.T) {
	t.Parallel()
	server := rig.Start(t, rig.NewSim(t, rig.RTX3060).Env(), rig.Server(t, rig.CUDA6800), "-m", "missing.gguf")
	assert.False(t, server.Ready())
	assert.Equal(t, 1, server.Wait())
}

func TestDescendantsEndWithTheTest(t *testing.T) {
	t.Parallel()
	var grandchild int
	t.Cleanup(func() {
		if stat, err := statOf(grandchild); err == nil {
			assert.Equal(t, "Z", stat.State)
		}
	})
	// With job control on, the sleep gets a process group of its own.
	shell := rig.Spawn(t, nil, "bash", "-c", "set -m; sleep 600 & echo $!; wait")
	shell.AwaitOutput("\n")
	grandchild, err := strconv.Atoi(strings.TrimSpace(shell.Stdout()))
	require.NoError(t, err)
	assert.ElementsMatch(t, []int{shell.PID(), grandchild}, shell.Family())
}

func statOf(pid int) (procfs.ProcStat, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return process.Stat()
}
