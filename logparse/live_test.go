package logparse

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
	"llama-warden/test/rig"
)

// The simulated driver's ledger is the witness: with its own costs at zero, it holds the logged buffers,
// each rounded up to a page, and what the warm-up left in the scratch pool.
func TestBuffersAgreeWithTheDriver(t *testing.T) {
	const slack = 32 * mib
	for _, build := range []rig.Build{rig.CUDA6800, rig.CUDA7880} {
		for name, flags := range map[string][]string{
			"sliding window and projector": {"-m", "gemma3-27b-q4km", "--mmproj", "gemma3-27b-mmproj-f16"},
			"draft":                        {"-m", "llama3-8b-q4km", "-md", "llama3.2-1b-q8", "-ngld", "99"},
		} {
			t.Run(string(build)+"/"+name, func(t *testing.T) {
				t.Parallel()
				args := append(slices.Clone(flags), "-c", "4096", "-np", "2", "-ngl", "99")
				args[1], args[3] = rig.Model(t, args[1]), rig.Model(t, args[3])
				sim := rig.NewSim(t, rig.RTX3090, rig.RTX3090)
				sim.Set("context_mib", 0)
				sim.Set("cublas_mib", 0)
				server := rig.Start(t, sim.Env(), rig.Server(t, build), args...)
				server.AwaitReady()
				server.AwaitOutput("all slots are idle")

				s := summarise(t, []byte(server.Stderr()))
				logged := map[string]bytesize.Bytes{}
				for _, b := range s.Buffers() {
					logged[b.Device] = b.Model + b.KV + b.Compute
				}
				require.Len(t, s.Devices(), 2)
				assert.Equal(t, "0000:02:00.0", s.Devices()[1].PCI)
				for i, used := range sim.Used() {
					assert.InDelta(t, float64(used), float64(logged[s.Devices()[i].Name]), float64(slack), "GPU %d", i)
				}

				require.NoError(t, server.Prompt(700))
				server.AwaitOutput("stop processing")
				s = summarise(t, []byte(server.Stderr()))
				depth, known := s.Depth(false)
				assert.True(t, known)
				assert.InDelta(t, 700, depth, 8)
				assert.Zero(t, s.LongestPending())
				assert.Empty(t, s.Failures())
			})
		}
	}
}

func TestDryRunsAndWakingAddNoBuffers(t *testing.T) {
	t.Parallel()
	server := rig.Start(t, nil, rig.Server(t, rig.CPU9222),
		"-m", rig.Model(t, "tiny"), "-c", "4096", "-lv", "4", "--sleep-idle-seconds", "1")
	server.AwaitOutput("server is entering sleeping state")
	asleep, wakes := summarise(t, []byte(server.Stderr())).Sleeps()
	assert.True(t, asleep)
	assert.Zero(t, wakes)

	require.NoError(t, server.Prompt(20))
	server.AwaitOutput("stop processing")
	log := server.Stderr()
	s := summarise(t, []byte(log))
	_, wakes = s.Sleeps()
	assert.Equal(t, 1, wakes)
	assert.Equal(t, Serving, s.Phase())

	require.Equal(t, 4, strings.Count(log, "KV buffer size"), "two dry runs and two loads")
	lastCompute, _ := Parse([]byte(log[strings.LastIndex(log, "CPU compute buffer"):][:64]))
	require.Len(t, s.Buffers(), 1)
	host := s.Buffers()[0]
	assert.Equal(t, 4*mib, host.KV)
	assert.Equal(t, host.Mapped, host.Model)
	assert.InDelta(t, float64(lastCompute.Bytes), float64(host.Compute), float64(mib), "and a small output buffer")
}

func TestQuietShowsWhatTheDefaultVerbosityDoes(t *testing.T) {
	t.Parallel()
	figures := regexp.MustCompile(`[0-9. ]+|0x[0-9a-f]+`)
	shown := func(hides func([]byte) bool, flags ...string) (lines []string) {
		server := rig.Start(t, nil, rig.Server(t, rig.CPU9222), append(flags, "-m", rig.Model(t, "tiny"), "-c", "4096")...)
		server.AwaitReady()
		require.NoError(t, server.Prompt(20))
		server.AwaitOutput("stop processing")
		log, _, _ := strings.Cut(server.Stderr(), "stop processing")
		for line := range strings.Lines(log) {
			// How often these come depends on timing.
			if !hides([]byte(line)) && !strings.Contains(line, "slots are idle") && !strings.Contains(line, "tokens per second\n") {
				lines = append(lines, figures.ReplaceAllString(line, " "))
			}
		}
		return lines
	}
	assert.Equal(t, shown(func([]byte) bool { return false }), shown(NewQuiet().Hides, "-lv", "4"))
}

func TestClientsCannotForgeAFailure(t *testing.T) {
	const forged = "\nCUDA error: out of memory\n/src/ggml-cuda.cu:97: CUDA error\nerror: invalid argument: -x\n"
	for build, flags := range map[rig.Build][]string{rig.CUDA6800: nil, rig.CUDA7880: nil, rig.CPU9222: {"-lv", "4"}} {
		t.Run(string(build), func(t *testing.T) {
			t.Parallel()
			server := rig.Start(t, rig.NewSim(t, rig.RTX3060).Env(), rig.Server(t, build), append(flags, "-m", rig.Model(t, "tiny"))...)
			server.AwaitReady()
			server.AwaitOutput("all slots are idle")

			server.Get("/" + url.PathEscape(forged))
			server.AwaitOutput(" 404")
			require.Contains(t, server.Stderr(), forged)
			assert.Empty(t, summarise(t, []byte(server.Stderr())).Failures(), "in a path")

			server.Post("/completion", fmt.Sprintf(`{"prompt": "a", "n_predict": 1, "grammar": %q}`, "root ::= ("+forged))
			server.AwaitOutput("failed to parse grammar")
			assert.Empty(t, summarise(t, []byte(server.Stderr())).Failures(), "in a grammar")
		})
	}
}
