//go:build bench

// Package bench times the warden through the interfaces that its users call, each beside its baseline in the same
// run. Every figure is a median.
package bench

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

const (
	rounds = 7
	a100   = "81920 450 8.0 NVIDIA A100"
)

// A job is a model, and cards that it does not fit with its whole context.
type job struct {
	name, model string
	shards      int
	cards       []string
}

var jobs = []job{
	{"8B", "llama3-8b-q4km", 1, []string{rig.RTX3060}},
	{"70B", "llama3-70b-iq3m", 1, []string{rig.RTX3090, rig.RTX3060}},
	{"671B", "deepseek-v3-q2kl", 5, slices.Repeat([]string{a100}, 4)},
}

func (j job) path(b *testing.B) string {
	if j.shards > 1 {
		return rig.Shards(b, j.model, j.shards)
	}
	return rig.Model(b, j.model)
}

// env is a machine whose state folder lasts between launches.
func (j job) env(b *testing.B) (*rig.Sim, []string) {
	sim := rig.NewSim(b, j.cards...)
	return sim, append(sim.Env(), "LLAMA_WARDEN_STATE_DIR="+b.TempDir(), "LLAMA_WARDEN_SERVER="+rig.Server(b, rig.CUDA7880))
}

// race times the contenders in turn, after one round that fills the caches, and reports each one's median.
func race(b *testing.B, contenders map[string]func() time.Duration) {
	times := map[string][]time.Duration{}
	for b.Loop() {
		for range 1 + rounds {
			for name, contender := range contenders {
				times[name] = append(times[name], contender())
			}
		}
	}
	for name, all := range times {
		b.ReportMetric(float64(slices.Sorted(slices.Values(all[1:]))[len(all)/2])/float64(time.Millisecond), name+"-ms")
	}
	b.ReportMetric(0, "ns/op")
}

// run runs a program to its end. A refusal is an answer too.
func run(b *testing.B, env []string, program string, args ...string) *os.ProcessState {
	cmd := exec.Command(program, args...)
	cmd.Env = env
	output, _ := cmd.CombinedOutput()
	refused := bytes.HasPrefix(output, []byte("refused:")) || bytes.Contains(output, []byte("failed to fit"))
	require.True(b, cmd.ProcessState.Success() || refused, "%s", output)
	return cmd.ProcessState
}

// timed returns a contender that runs a program.
func timed(b *testing.B, env []string, program string, args ...string) func() time.Duration {
	return func() time.Duration {
		start := time.Now()
		run(b, env, program, args...)
		return time.Since(start)
	}
}

func BenchmarkPlan(b *testing.B) {
	for _, j := range jobs {
		for _, launch := range [][2]string{{"chosen", ""}, {"typed", "-c 2048 -ngl 99"}, {"refused", "-c 131072 -ngl 99"}} {
			b.Run(j.name+"/"+launch[0], func(b *testing.B) {
				_, env := j.env(b)
				flags := append([]string{"-m", j.path(b)}, strings.Fields(launch[1])...)
				plan := append([]string{"plan"}, flags...)
				race(b, map[string]func() time.Duration{
					"plan":       timed(b, env, rig.Warden(b), plan...),
					"fit-params": timed(b, env, filepath.Join(filepath.Dir(rig.Server(b, rig.CUDA7880)), "llama-fit-params"), flags...),
				})
				// A child's peak starts from its parent's, so this one's is reset first.
				debug.FreeOSMemory()
				require.NoError(b, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0))
				b.ReportMetric(float64(run(b, env, rig.Warden(b), plan...).SysUsage().(*syscall.Rusage).Maxrss)/1024, "plan-MiB")
			})
		}
	}
}

func BenchmarkLaunchToReady(b *testing.B) {
	for _, j := range jobs {
		b.Run(j.name, func(b *testing.B) {
			_, env := j.env(b)
			model := j.path(b)
			launch := func(program string) func() time.Duration {
				return func() time.Duration {
					start := time.Now()
					p := rig.Start(b, env, program, "-m", model)
					p.AwaitReady()
					defer p.Wait()
					defer p.Signal(syscall.SIGTERM)
					return time.Since(start)
				}
			}
			race(b, map[string]func() time.Duration{"warden": launch(rig.Warden(b)), "bare": launch(rig.Server(b, rig.CUDA7880))})
		})
	}
}

// BenchmarkCrashToSpawn times from the moment that a killed server's memory is free until the next server exists.
func BenchmarkCrashToSpawn(b *testing.B) {
	for _, j := range jobs {
		b.Run(j.name, func(b *testing.B) {
			sim, env := j.env(b)
			w := operator.Watch(b, rig.Start(b, env, rig.Warden(b), "-m", j.path(b)))
			race(b, map[string]func() time.Duration{"respawn": func() time.Duration {
				w.AwaitServing()
				require.NoError(b, w.Generate(1))
				dead := w.SignalServer(syscall.SIGKILL)
				var released time.Time
				for ; ; time.Sleep(200 * time.Microsecond) {
					if released.IsZero() && sim.Used()[0] < bytesize.GiB {
						released = time.Now()
					}
					if pid := w.Status().ServerPID; pid != 0 && pid != dead && !released.IsZero() {
						return time.Since(released)
					}
				}
			}})
		})
	}
}

func BenchmarkStatusAndScrape(b *testing.B) {
	for name, cards := range map[string]int{"1 GPU": 1, "10 GPUs": 10} {
		b.Run(name, func(b *testing.B) {
			w := operator.Serve(b, rig.NewSim(b, slices.Repeat([]string{rig.RTX3090}, cards)...).Env(), rig.CUDA7880, "llama3-8b-q4km", "--metrics")
			get := func(path string) func() time.Duration {
				return func() time.Duration {
					start := time.Now()
					code, _ := w.Get(path)
					require.Equal(b, http.StatusOK, code)
					return time.Since(start)
				}
			}
			race(b, map[string]func() time.Duration{
				"status":        timed(b, w.Env, rig.Warden(b), "status"),
				"scrape":        get("/warden/metrics"),
				"server-scrape": get("/metrics"),
			})
		})
	}
}

// BenchmarkAtRest measures the warden and its NVML helper for half a minute, after some traffic.
func BenchmarkAtRest(b *testing.B) {
	const rest = 30 * time.Second
	for _, j := range []job{jobs[0], jobs[2]} {
		b.Run(j.name, func(b *testing.B) {
			_, env := j.env(b)
			w := operator.Watch(b, rig.Start(b, env, rig.Warden(b), "-m", j.path(b)))
			server := w.AwaitServing().ServerPID
			for range 200 {
				require.NoError(b, w.Generate(1))
			}
			own := slices.DeleteFunc(w.Family(), func(pid int) bool { return pid == server })
			before := measure(b, own)
			time.Sleep(rest)
			after := measure(b, own)
			b.ReportMetric(100*float64(after.cpu-before.cpu)/float64(rest), "%core")
			b.ReportMetric(float64(after.proportional)/float64(bytesize.MiB), "PSS-MiB")
			b.ReportMetric(float64(after.resident)/float64(bytesize.MiB), "RSS-MiB")
			b.ReportMetric(0, "ns/op")
		})
	}
}

type cost struct {
	cpu                    time.Duration
	proportional, resident bytesize.Bytes
}

func measure(b *testing.B, pids []int) (sum cost) {
	for _, pid := range pids {
		proc, err := procfs.NewProc(pid)
		require.NoError(b, err)
		memory, err := proc.ProcSMapsRollup()
		require.NoError(b, err)
		sum.proportional += bytesize.Bytes(memory.Pss)
		sum.resident += bytesize.Bytes(memory.Rss)
		threads, err := procfs.AllThreads(pid)
		require.NoError(b, err)
		for _, thread := range threads {
			ran, err := thread.Schedstat() // in nanoseconds, where stat has only ticks
			require.NoError(b, err)
			sum.cpu += time.Duration(ran.RunningNanoseconds)
		}
	}
	return sum
}

// BenchmarkExplain reads a real server's log, repeated, beside grep looking for three fixed failures in it.
func BenchmarkExplain(b *testing.B) {
	w := operator.Serve(b, rig.NewSim(b, rig.RTX3060).Env(), rig.CUDA7880, "llama3-8b-q4km", "")
	for range 100 {
		require.NoError(b, w.Generate(2))
	}
	log := []byte(w.Output() + "CUDA error: out of memory\n")
	for name, size := range map[string]int{"30MB": 30e6, "300MB": 300e6} {
		b.Run(name, func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "server.log")
			require.NoError(b, os.WriteFile(path, bytes.Repeat(log, size/len(log)), 0o600))
			failures := strings.Join([]string{"out of memory", "failed to allocate", "error loading model"}, "|")
			race(b, map[string]func() time.Duration{
				"explain": timed(b, nil, rig.Warden(b), "explain", path),
				"grep":    timed(b, nil, "grep", "-cE", failures, path),
			})
		})
	}
}
