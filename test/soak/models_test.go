package soak

import (
	"flag"
	"math/rand/v2"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"llama-warden/supervisor/status"
	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

var requests = flag.Int("requests", 18, "how many requests a router is to answer")

// The two large models cannot share the card, and beside the neighbour neither can share it with the small one.
func TestThreeModelsLoseNoRequest(t *testing.T) {
	const context, clients, neighbour = 1024, 6, 4000
	models, sim := []string{"first", "second", "small"}, rig.NewSim(t, rig.RTX3090)
	w := operator.ServeModels(t, sim.Env(), rig.CUDA7880, operator.Presets(t, "[*]\nngl = 99\nt = 1\nc = 1024\nnp = 1\ncache-prompt = false\ncache-ram = 0\nctx-checkpoints = 0\n\n",
		operator.Preset(t, "first", "gemma3-27b-q4km", ""), operator.Preset(t, "second", "mistral-small-24b-q6k", ""),
		operator.Preset(t, "small", "llama3.2-1b-q8", "")), "--warden-longest-wait 2s --warden-hang-timeout 5s --warden-poll 100ms")

	var asked atomic.Int64
	var all errgroup.Group
	for client := range uint64(clients) {
		random := rand.New(rand.NewPCG(*seed, client))
		all.Go(func() error {
			for asked.Add(1) <= int64(*requests) {
				if err := w.Ask(models[random.IntN(len(models))], context-8, random.IntN(2) == 0); err != nil {
					return err
				}
			}
			return nil
		})
	}
	outcome, done := make(chan error, 1), false
	go func() { outcome <- all.Wait() }()

	random, dealt := rand.New(rand.NewPCG(*seed, clients)), 0
	signalAModel := func(signal syscall.Signal) {
		if m := w.Model(models[random.IntN(len(models))]); m.Server != nil && m.Server.State == status.Serving {
			_ = syscall.Kill(m.Server.ServerPID, signal) // it may just have been unloaded
		}
	}
	faults := []func(){
		func() { signalAModel(syscall.SIGKILL) },
		func() { sim.Set("neighbour_mib.0", neighbour) },
		func() { signalAModel(syscall.SIGSTOP) },
		func() { w.SignalServer(syscall.SIGKILL) },
		func() { signalAModel(syscall.SIGKILL) },
		func() { sim.Set("neighbour_mib.0", 0) },
	}
	for !done {
		select {
		case err := <-outcome:
			require.NoError(t, err)
			done = true
		case <-time.After(100 * time.Millisecond):
			if asked.Load() > int64(dealt+1)*int64(min(*requests/len(faults), 20)) {
				faults[dealt%len(faults)]()
				dealt++
			}
		}
	}
	for _, m := range w.Status().Models {
		t.Logf("%s: %d loads, restarts %v", m.Name, m.Loads, m.Totals.Restarts)
		assert.Zero(t, m.Totals.Rejected, m.Name)
	}
	t.Logf("%d requests through %d faults", *requests, dealt)
}
