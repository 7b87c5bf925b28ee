package accuracy

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"llama-warden/llama"
	"llama-warden/llama/bytesize"
	"llama-warden/llama/gguf"
	"llama-warden/test/rig"
)

var (
	seed   = flag.Uint64("seed", 1, "chooses the launches")
	count  = flag.Int("launches", defaultLaunches, "how many launches to draw from each set of models")
	record = flag.String("record", "", "append each launch to this file, for -recordings")
)

func TestDrawnLaunches(t *testing.T) {
	builds := builds(t)
	sets := map[string][]subject{"studied": studied, "held-back": heldBack}
	if slices.Max(builds) >= llama.Newest {
		sets["recent"] = recent
	}
	for name, subjects := range sets {
		t.Run(name, func(t *testing.T) {
			var found errors
			order := rand.New(rand.NewPCG(*seed, 0)).Perm(len(subjects))
			for i := range *count {
				s := subjects[order[i%len(order)]]
				t.Run(fmt.Sprint(i, "-", s.name), func(t *testing.T) {
					l := dice{rand.New(rand.NewPCG(*seed, uint64(i)))}.draw(s, builds, number(t, s.name, "block_count"), number(t, s.name, "expert_count"))
					l.measure(t)
					l.save(t)
					found.add(t, l)
				})
			}
			// A median of a handful of launches would say more about the draw than about the estimator.
			if len(found) >= 20 {
				found.check(t)
			}
		})
	}
}

// builds lists the numbers of the builds to draw from, the likelier ones twice.
func builds(t *testing.T) []int {
	if rig.GivenServer() == "" {
		return []int{6800, 7880, 7880}
	}
	rig.NeedCUDA(t)
	ask := func(flag string) string {
		return rig.Run(t, rig.NewSim(t, rig.RTX3060).Env(), rig.GivenServer(), flag).Output()
	}
	return []int{llama.Identify(ask("--help"), ask("--version")).Number}
}

// number is one of a model's hyper-parameters.
func number(t *testing.T, model, key string) int {
	file, err := gguf.Read(rig.Model(t, model))
	require.NoError(t, err)
	return int(file.Metadata.Int(file.Metadata.Text("general.architecture")+"."+key, 0))
}

var bufferLine = regexp.MustCompile(`(\S+) +(?:DSV4 \w+ )?(model|KV|RS|state|LoRA|compute) buffer size = +([\d.]+) MiB`)

func (l launch) machine(t *testing.T) *rig.Sim {
	sim := rig.NewSim(t, l.GPUs...)
	for knob, value := range l.Knobs {
		sim.Set(knob, value)
	}
	return sim
}

// measure runs the real server to a full context.
func (l *launch) measure(t *testing.T) {
	t.Log(l)
	sim := l.machine(t)
	l.serve(t, sim.Env())
	for _, used := range sim.Used() {
		l.PeakMiB = append(l.PeakMiB, int(used/bytesize.MiB))
	}
}

// serve leaves the server running with its context full, and notes the buffers that it logged.
func (l *launch) serve(t *testing.T, env []string) *rig.Process {
	args := l.commandLine(t)
	if l.number(t) >= int(llama.BufferLinesHidden) {
		args = append(args, "-lv", "4")
	}
	server := rig.Start(t, env, rig.Server(t, l.Build), args...)
	server.AwaitReady()
	l.fill(t, server)

	log := server.Stderr()
	if l.AdapterRank > 0 {
		log, _, _ = strings.Cut(log, "model loaded") // it reserves again for each request
	}
	for _, m := range bufferLine.FindAllStringSubmatch(log, -1) {
		size, err := strconv.ParseFloat(m[3], 64)
		require.NoError(t, err)
		l.Buffers = append(l.Buffers, [3]any{m[1], m[2], size})
	}
	return server
}

func (l launch) save(t *testing.T) {
	if *record == "" {
		return
	}
	file, err := os.OpenFile(*record, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	require.NoError(t, err)
	require.NoError(t, json.NewEncoder(file).Encode(l))
	require.NoError(t, file.Close())
}
