//go:build bench

package parity

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
	"llama-warden/test/rig"
)

// swapVariable names a llama-swap binary to measure as well.
const swapVariable = "LLAMA_SWAP"

// A contender is one way to reach a server. The first is direct.
type contender struct {
	*service
	name   string
	client *http.Client
}

func contenders(b *testing.B, build rig.Build, flags ...string) []contender {
	b.Helper()
	all := []contender{{service: bare(b, build, flags...), name: "direct"}, {service: wrapped(b, build, flags...), name: "warden"}}
	if binary := os.Getenv(swapVariable); binary != "" {
		all = append(all, contender{service: swapped(b, binary, build, flags), name: "swap"})
	}
	for i := range all {
		all[i].AwaitReady()
		all[i].client = newClient(b, &http.Transport{MaxIdleConnsPerHost: 8})
	}
	return all
}

// swapped runs a server behind llama-swap, as that comes configured.
func swapped(b *testing.B, binary string, build rig.Build, flags []string) *service {
	b.Helper()
	config, address := filepath.Join(b.TempDir(), "config.yaml"), "127.0.0.1:"+rig.Port(b)
	command := shellescape.QuoteCommand(append([]string{rig.Server(b, build)}, flags...))
	yaml := fmt.Sprintf("startPort: %s\nmodels:\n  tiny:\n    cmd: %q\n    proxy: http://127.0.0.1:${PORT}\n", rig.Port(b), command+" --port ${PORT}")
	require.NoError(b, os.WriteFile(config, []byte(yaml), 0o600))
	s, env := machine(b, build)
	s.Process = rig.Spawn(b, env, binary, "-config", config, "-listen", address)
	s.URL = "http://" + address + "/upstream/tiny"
	return s
}

// base is where a path is served. llama-swap has OpenAI's paths at its root.
func (c contender) base(path string) string {
	if strings.HasPrefix(path, "/v1/") {
		return strings.TrimSuffix(c.URL, "/upstream/tiny")
	}
	return c.URL
}

// time sends a request and reads all of the answer.
func (c contender) time(b *testing.B, method, path, body string) time.Duration {
	b.Helper()
	began := time.Now()
	got := fetch(b, c.client, c.base(path), method+" "+path, body)
	took := time.Since(began)
	if got.status != http.StatusOK {
		b.Errorf("%s: status %d: %s", c.name, got.status, got.body)
	}
	return took
}

// cpu is the processor time that the contender's first process has used.
func (c contender) cpu(b *testing.B) (used time.Duration) {
	b.Helper()
	threads, err := procfs.AllThreads(c.PID())
	require.NoError(b, err)
	for _, thread := range threads {
		if stat, err := thread.Schedstat(); err == nil { // it may have ended
			used += time.Duration(stat.RunningNanoseconds)
		}
	}
	return used
}

// race has the contenders take turns, so that they share the machine's moods.
// It returns each one's median round, and its processor time per round.
func race(b *testing.B, all []contender, round func(contender) time.Duration) (medians, cpu []time.Duration) {
	b.Helper()
	for _, c := range all {
		round(c)
		cpu = append(cpu, c.cpu(b))
	}
	samples := make([][]time.Duration, len(all))
	for turn := 0; b.Loop(); turn++ {
		for step := range all {
			i := (turn + step) % len(all)
			samples[i] = append(samples[i], round(all[i]))
		}
	}
	for i, c := range all {
		slices.Sort(samples[i])
		medians = append(medians, samples[i][b.N/2])
		cpu[i] = (c.cpu(b) - cpu[i]) / time.Duration(b.N)
	}
	b.ReportMetric(0, "ns/op")
	return medians, cpu
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// BenchmarkLatency reports what a proxy adds to the median request of one client.
func BenchmarkLatency(b *testing.B) {
	all := contenders(b, rig.CPU9222, tiny(b)...)
	for _, request := range []struct{ name, method, path, body string }{
		{"health", "GET", "/health", ""},
		{"tokenize", "POST", "/tokenize", `{"content":"Hello"}`},
		{"completion", "POST", "/v1/completions", `{"model":"tiny","prompt":"Hello","max_tokens":1}`},
		{"chat", "POST", chatPath, chat(1, false)},
		{"chat-100KB", "POST", chatPath, chat(1, false) + strings.Repeat(" ", 100_000)},
	} {
		b.Run(request.name, func(b *testing.B) {
			medians, cpu := race(b, all, func(c contender) time.Duration { return c.time(b, request.method, request.path, request.body) })
			b.ReportMetric(microseconds(medians[0]), "direct-µs")
			for i := 1; i < len(all); i++ {
				b.ReportMetric(microseconds(medians[i]-medians[0]), all[i].name+"-added-µs")
				b.ReportMetric(float64(medians[i])/float64(medians[0]), all[i].name+"-x")
				b.ReportMetric(microseconds(cpu[i]), all[i].name+"-cpu-µs")
			}
		})
	}
}

// BenchmarkStreaming reports throughput with the simulated GPU slowed to about
// 200 tokens a second for each stream, and all the processor time that a proxy uses while it has the streams.
func BenchmarkStreaming(b *testing.B) {
	const target = 200.0
	const tidying = 25 * time.Millisecond // for closing connections and passing on the log
	all := contenders(b, rig.CUDA7880, tiny(b, "-c", "12288")...)
	for _, load := range []struct{ streams, tokens int }{{1, 100}, {4, 100}, {1, 10_000}} {
		streams, tokens := load.streams, 100
		round := func(c contender) time.Duration {
			defer c.client.CloseIdleConnections() // as a bare server does after a stream
			began := time.Now()
			var clients sync.WaitGroup
			for range streams {
				clients.Go(func() { c.time(b, "POST", chatPath, chat(tokens, true)) })
			}
			clients.Wait()
			return time.Since(began)
		}
		b.Run(fmt.Sprintf("%dx%d-tokens", streams, load.tokens), func(b *testing.B) {
			delay := 300.0
			for range 3 {
				all[0].sim.Set("sync_delay_us", int(delay))
				delay *= float64(tokens) / round(all[0]).Seconds() / target
			}
			for _, c := range all {
				c.sim.Set("sync_delay_us", int(delay))
			}
			tokens = load.tokens
			cpu, rounds := map[string]time.Duration{}, map[string]int{}
			medians, _ := race(b, all, func(c contender) time.Duration {
				before, took := c.cpu(b), round(c)
				time.Sleep(tidying)
				cpu[c.name] += c.cpu(b) - before
				rounds[c.name]++
				return took
			})
			b.ReportMetric(float64(tokens)/medians[0].Seconds(), "direct-tokens/s")
			for i := 1; i < len(all); i++ {
				name := all[i].name
				b.ReportMetric(100*float64(medians[0])/float64(medians[i]), name+"-%")
				b.ReportMetric(microseconds(cpu[name])/float64(rounds[name]*tokens*streams), name+"-cpu-µs/token")
			}
		})
	}
}

// BenchmarkWaitingClients reports how much the warden grows while a thousand clients wait.
func BenchmarkWaitingClients(b *testing.B) {
	for _, size := range []bytesize.Bytes{bytesize.KiB, 100 * bytesize.KiB, 1000 * bytesize.KiB} {
		b.Run(fmt.Sprintf("%dKiB-each", size/bytesize.KiB), func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(float64(holdCrowd(b, size))/float64(bytesize.MiB), "growth-MiB")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
