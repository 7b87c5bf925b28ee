// Package soak serves through a seeded schedule of faults, on the real llama-server under load.
package soak

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"llama-warden/internal/hostmem"
	"llama-warden/llama/bytesize"
	"llama-warden/supervisor/status"
	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

var (
	count = flag.Int("faults", len(faults), "how many faults to inject")
	seed  = flag.Uint64("seed", 1, "the seed of the schedule")
)

const (
	card      = "1024 100 8.6 Small GPU"
	key       = "secret"
	syncDelay = 200
)

// A trial is a warden under test.
type trial struct {
	*operator.Warden
	t                                       *testing.T
	sim                                     *rig.Sim
	config, keys, server, model, otherModel string
	random                                  *rand.Rand
	tally                                   tally
	// Clients share the floor, so whoever takes it alone gives the server an idle spell.
	floor sync.RWMutex
}

func newTrial(t *testing.T) *trial {
	dir := t.TempDir()
	x := &trial{
		t: t, sim: rig.NewSim(t, card), random: rand.New(rand.NewPCG(*seed, 0)),
		config: dir + "/warden.yaml", keys: dir + "/keys", server: dir + "/server", model: dir + "/model.gguf", otherModel: dir + "/other.gguf",
	}
	weights, err := os.ReadFile(rig.Model(t, "tiny"))
	require.NoError(t, err)
	x.replace(x.otherModel, string(weights))
	x.replace(x.config, askedConfig)
	x.replace(x.keys, key)
	x.replace(x.server, "#!/bin/sh\nexec "+rig.Server(t, rig.CUDA7880)+` "$@"`)
	require.NoError(t, os.Symlink(rig.Model(t, "tiny"), x.model))
	return x
}

func (x *trial) launch(stateDir, port string) status.Snapshot {
	x.Warden = operator.Start(x.t, x.sim.Env(), rig.CUDA7880, "tiny", fmt.Sprintf(
		"-m %s --api-key-file %s --port %s --warden-server %s --warden-config %s --warden-state-dir %s", x.model, x.keys, port, x.server, x.config, stateDir))
	x.APIKey = key
	return x.AwaitServing()
}

func TestSoak(t *testing.T) {
	x, state, port := newTrial(t), t.TempDir(), rig.Port(t)
	x.launch(state, port)
	x.sim.Set("sync_delay_us", syncDelay)
	asked := x.Status().Running // on an empty state folder

	// The first round is the baseline, since buffers and connections are made on first use.
	x.round(len(faults))
	before := x.atRest()
	x.round(*count - len(faults))
	after := x.atRest()

	end := x.Status()
	t.Logf("%d faults, seed %d: restarts %v; %v", max(*count, len(faults)), *seed, end.Restarts, &x.tally)
	t.Logf("after the first round %+v, at the end %+v", before, after)
	assert.Equal(t, asked, end.Running)
	assert.Positive(t, x.tally.answered.Load())
	assert.LessOrEqual(t, after.goroutines, before.goroutines+8)
	assert.LessOrEqual(t, after.descriptors, before.descriptors+8)
	assert.LessOrEqual(t, after.memory, before.memory+8*bytesize.MiB)
	assert.Len(t, x.Family(), 3, "the warden, its NVML helper and one server")

	x.Stop()
	assert.Empty(t, x.Family())
	assert.Zero(t, x.sim.Used()[0])

	fresh := x.launch(state, port)
	assert.Equal(t, asked, fresh.Running, "nothing that was learned by mistake lasts")
	assert.Equal(t, "serving as asked", fresh.Line)
}

// round injects n faults under load, dealing them like cards so that every kind comes up.
func (x *trial) round(n int) {
	ctx, stop := context.WithCancel(x.t.Context())
	var load errgroup.Group
	defer func() {
		stop()
		assert.NoError(x.t, load.Wait())
	}()
	for _, c := range clients {
		load.Go(func() error { return c.run(ctx, x) })
	}
	load.Go(func() error { return intrude(ctx, x) })
	var deck []int
	for i := range max(n, 0) {
		if i%len(faults) == 0 {
			deck = x.random.Perm(len(faults))
		}
		fault := faults[deck[i%len(faults)]]
		answered := x.tally.answered.Load()
		x.Await("it answered before the fault "+fault.name, func() bool { return x.tally.answered.Load() > answered })
		time.Sleep(time.Duration(x.random.IntN(50)) * time.Millisecond)
		start := time.Now()
		fault.inject(x)
		x.t.Logf("%s: over in %s", fault.name, time.Since(start).Round(time.Millisecond))
	}
}

type resources struct {
	goroutines, descriptors int
	memory                  bytesize.Bytes
}

func (x *trial) atRest() resources {
	x.AwaitStatus("it ran as asked", func(s status.Snapshot) bool {
		return s.State == status.Serving && !s.Degraded && s.Requests.InFlight+s.Requests.Held == 0
	})
	goroutines, _ := x.Metric("goroutines")
	proc, err := procfs.NewProc(x.PID())
	require.NoError(x.t, err)
	descriptors, err := proc.FileDescriptorsLen()
	require.NoError(x.t, err)
	memory, err := hostmem.Anonymous(x.PID())
	require.NoError(x.t, err)
	return resources{int(goroutines), descriptors, memory}
}
