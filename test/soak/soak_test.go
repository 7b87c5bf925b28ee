// Package soak serves through a seeded schedule of faults, on the real llama-server under load.
package soak

import (
	"context"
	"flag"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"syscall"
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

// A trial is a warden under test.
type trial struct {
	*operator.Warden
	t      *testing.T
	sim    *rig.Sim
	config string
	random *rand.Rand
	tally  tally
	// Clients share the floor, so whoever takes it alone gives the server an idle spell.
	floor sync.RWMutex
}

func TestSoak(t *testing.T) {
	x := &trial{
		t: t, sim: rig.NewSim(t, "1024 100 8.6 Small GPU"), config: filepath.Join(t.TempDir(), "warden.yaml"),
		random: rand.New(rand.NewPCG(*seed, 0)),
	}
	x.write(askedConfig)
	x.Warden = operator.Serve(t, x.sim.Env(), rig.CUDA7880, "tiny", "--warden-config "+x.config)
	x.sim.Set("sync_delay_us", 200)
	asked := x.Status().Running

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

	x.Signal(syscall.SIGTERM)
	assert.Equal(t, 0, x.Wait())
	assert.Empty(t, x.Family())
	assert.Zero(t, x.sim.Used()[0])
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
