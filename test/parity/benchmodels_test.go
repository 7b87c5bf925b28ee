//go:build bench

package parity

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

// twoModels cannot share the card. No context is given, so --fit or the warden chooses.
var twoModels = []string{"llama3-8b-q4km", "qwen2.5-14b-iq4xs"}

func routers(b *testing.B) []contender {
	b.Helper()
	presets := operator.Presets(b, operator.Preset(b, twoModels[0], twoModels[0], "t=1"), operator.Preset(b, twoModels[1], twoModels[1], "t=1"))
	all := []contender{
		{service: bare(b, rig.CUDA7880, "--models-preset", presets, "--models-max", "1"), name: "bare"},
		{service: wrapped(b, rig.CUDA7880, "--models-preset", presets), name: "warden"},
	}
	if binary := os.Getenv(swapVariable); binary != "" {
		config, address := filepath.Join(b.TempDir(), "config.yaml"), "127.0.0.1:"+rig.Port(b)
		yaml := "models:\n"
		for _, model := range twoModels {
			port := rig.Port(b)
			command := shellescape.QuoteCommand([]string{rig.Server(b, rig.CUDA7880), "-m", rig.Model(b, model), "-t", "1", "--port", port})
			yaml += fmt.Sprintf("  %s:\n    cmd: %q\n    proxy: http://127.0.0.1:%s\n", model, command, port)
		}
		require.NoError(b, os.WriteFile(config, []byte(yaml), 0o600))
		s, env := machine(b, rig.CUDA7880)
		s.Process = rig.Spawn(b, env, binary, "-config", config, "-listen", address)
		s.URL = "http://" + address
		all = append(all, contender{service: s, name: "swap"})
	}
	for i := range all {
		all[i].AwaitReady()
		all[i].client = newClient(b, &http.Transport{})
	}
	return all
}

func completionOf(model string, tokens int) string {
	return fmt.Sprintf(`{"model":%q,"prompt":"Hello","max_tokens":%d,"ignore_eos":true,"logit_bias":[[400,100]]}`, model, tokens)
}

// BenchmarkSwap reports the time from a request for the other model to its first token.
func BenchmarkSwap(b *testing.B) {
	all := routers(b)
	medians, _ := race(b, all, func(c contender) (took time.Duration) {
		for _, model := range twoModels {
			took += c.time(b, "POST", "/v1/completions", completionOf(model, 1)) / 2
		}
		return took
	})
	for i, c := range all {
		b.ReportMetric(float64(medians[i].Milliseconds()), c.name+"-ms")
	}
}

// BenchmarkTwoClients reports how often the model changes while each of two clients asks its own, 20 times.
func BenchmarkTwoClients(b *testing.B) {
	all := routers(b)
	for b.Loop() {
		for _, c := range all {
			var (
				mu            sync.Mutex
				clients       sync.WaitGroup
				last          string
				swaps, failed float64
			)
			began := time.Now()
			for _, model := range twoModels {
				clients.Go(func() {
					for range 20 {
						got := fetch(b, c.client, c.URL, "POST /v1/completions", completionOf(model, 16))
						mu.Lock()
						if got.status != http.StatusOK || !strings.HasPrefix(got.body, `{"choices"`) {
							failed++
						} else if last != model {
							last, swaps = model, swaps+1
						}
						mu.Unlock()
						time.Sleep(100 * time.Millisecond) // the client's own work
					}
				})
			}
			clients.Wait()
			b.ReportMetric(swaps, c.name+"-swaps")
			b.ReportMetric(failed, c.name+"-failed")
			b.ReportMetric(time.Since(began).Seconds(), c.name+"-s")
		}
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkRouting reports what a router adds to a request, over the warden with one model. The name comes last.
func BenchmarkRouting(b *testing.B) {
	all := []contender{{service: wrapped(b, rig.CPU9222, tiny(b)...)}, {service: wrapped(b, rig.CPU9222, tinyRouter(b)...)}}
	for i := range all {
		all[i].AwaitReady()
		all[i].client = newClient(b, &http.Transport{})
	}
	for _, size := range []int{100, 100_000, 10_000_000} {
		body := `{"content":"a","unused":"` + strings.Repeat("word ", size/5) + `","model":"tiny"}`
		b.Run(fmt.Sprint(size, "-bytes"), func(b *testing.B) {
			medians, cpu := race(b, all, func(c contender) time.Duration { return c.time(b, "POST", "/tokenize", body) })
			b.ReportMetric(microseconds(medians[0]), "single-µs")
			b.ReportMetric(microseconds(medians[1]-medians[0]), "added-µs")
			b.ReportMetric(microseconds(cpu[1]-cpu[0]), "added-cpu-µs")
		})
	}
}

// BenchmarkManyModels reports the time to ready with fifty presets, and what each of twenty loaded models costs.
func BenchmarkManyModels(b *testing.B) {
	const listed, loaded = 50, 20
	var sections []string
	for i := range listed {
		sections = append(sections, operator.Preset(b, fmt.Sprint("m", i), "tiny", "c=512 t=1 cache-ram=0"))
	}
	presets := operator.Presets(b, sections...)
	rig.Warden(b)
	for b.Loop() {
		began := time.Now()
		w := operator.ServeModels(b, nil, rig.CPU9222, presets, "--models-max 0")
		b.ReportMetric(float64(time.Since(began).Milliseconds()), "ready-ms")
		var sizes []bytesize.Bytes
		for i := range loaded + 1 {
			require.NoError(b, w.Ask(fmt.Sprint("m", i), 10, true))
			stat, err := processStat(w.PID())
			require.NoError(b, err)
			sizes = append(sizes, bytesize.Bytes(stat.ResidentMemory()))
		}
		b.ReportMetric(float64(sizes[loaded]-sizes[0])/loaded/float64(bytesize.MiB), "MiB/model")
		w.Stop()
	}
	b.ReportMetric(0, "ns/op")
}
