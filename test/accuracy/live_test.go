package accuracy

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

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
	for name, subjects := range map[string][]subject{"studied": studied, "held-back": heldBack} {
		t.Run(name, func(t *testing.T) {
			var found errors
			order := rand.New(rand.NewPCG(*seed, 0)).Perm(len(subjects))
			for i := range *count {
				s := subjects[order[i%len(order)]]
				t.Run(fmt.Sprint(i, "-", s.name), func(t *testing.T) {
					l := dice{rand.New(rand.NewPCG(*seed, uint64(i)))}.draw(s, number(t, s.name, "block_count"))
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

// number is one of a model's hyper-parameters.
func number(t *testing.T, model, key string) int {
	file, err := gguf.Read(rig.Model(t, model))
	require.NoError(t, err)
	return int(file.Metadata.Int(file.Metadata.Text("general.architecture")+"."+key, 0))
}

var bufferLine = regexp.MustCompile(`(\S+) +(model|KV|RS|LoRA|compute) buffer size = +([\d.]+) MiB`)

// measure runs the real server to a full context.
func (l *launch) measure(t *testing.T) {
	t.Log(l)
	sim := rig.NewSim(t, l.GPUs...)
	for knob, value := range l.Knobs {
		sim.Set(knob, value)
	}
	server := rig.Start(t, sim.Env(), rig.Server(t, l.Build), l.commandLine(t)...)
	server.AwaitReady()
	l.fill(t, server)

	for _, used := range sim.Used() {
		l.PeakMiB = append(l.PeakMiB, int(used/bytesize.MiB))
	}
	log := server.Stderr()
	if l.AdapterRank > 0 {
		log, _, _ = strings.Cut(log, "model loaded") // it reserves again for each request
	}
	for _, m := range bufferLine.FindAllStringSubmatch(log, -1) {
		size, err := strconv.ParseFloat(m[3], 64)
		require.NoError(t, err)
		l.Buffers = append(l.Buffers, [3]any{m[1], m[2], size})
	}
}

func (l launch) fill(t *testing.T, server *rig.Process) {
	f := l.estimate(t)
	post := func(path, format string, tokens int, more ...any) {
		prompt := strings.Repeat("300,", tokens-1) + "300"
		status, body := server.Post(path, fmt.Sprintf(format, append([]any{prompt}, more...)...))
		require.Equal(t, http.StatusOK, status, body)
	}
	if l.Args[0] == "--embeddings" {
		// Older builds let an input run past the model's table of positions.
		tokens := min(f.SlotContext, number(t, l.Model, "context_length")) - 8
		post("/embedding", `{"input":[`+strings.Repeat("[%[1]s],", f.Slots-1)+`[%[1]s]]}`, tokens)
		return
	}
	require.NoError(t, server.Fill())
	// A draft model runs only for an answer of some length, and each slot has a context of its own for it.
	for slot := 0; l.Draft != "" && slot < f.Slots; slot++ {
		post("/completion", `{"prompt":[%s],"id_slot":%d,"n_predict":8,"ignore_eos":true}`, f.SlotContext-32, slot)
	}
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
