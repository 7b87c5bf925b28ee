//go:build cgo

package gpucheck

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/internal/gpu"
	"llama-warden/internal/nvml"
	"llama-warden/llama/bytesize"
)

// nvidia-smi rounds to MiB, and the driver to pages of 2 MiB with page tables beside them.
const tolerance = float64(8 * bytesize.MiB)

// reading is a card's memory. own is zero where the driver does not list this process.
type reading struct{ total, free, own bytesize.Bytes }

func (r reading) String() string {
	return fmt.Sprintf("total %7s  free %7s  this process %6s", r.total.Figure(), r.free.Figure(), r.own.Figure())
}

func checkReadings(t *testing.T) {
	devices, err := cudaDevices()
	require.NoError(t, err)
	monitor := nvml.NewMonitor(*warden)
	t.Cleanup(monitor.Close)
	for i, d := range devices {
		t.Run(fmt.Sprintf("CUDA%d", i), func(t *testing.T) { checkCard(t, monitor, d) })
	}
}

func checkCard(t *testing.T, monitor *nvml.Monitor, d device) {
	card, driver := sampleCard(t, monitor, d)
	t.Logf("%s at %s, driver %s, which reserves %s", card.Name, card.PCI, driver, card.Reserved)

	idle := compare(t, monitor, d, "at rest")
	require.NoError(t, d.open())
	opened := compare(t, monitor, d, "with a context")
	t.Logf("a context costs %s", idle.free-opened.free)

	size := min(bytesize.GiB, opened.free/2).RoundUp(2 * bytesize.MiB)
	release, err := d.allocate(size)
	require.NoError(t, err)
	holding := compare(t, monitor, d, "holding "+size.String())
	require.NoError(t, release())
	released := compare(t, monitor, d, "after freeing it")

	// Against the later reading, which also has any kernel that the write loaded.
	assert.InDelta(t, int64(size), int64(released.free-holding.free), tolerance, "free memory must follow the allocation; is the card busy?")
	if holding.own == 0 {
		t.Log("the driver does not list this process, as in some containers, so the warden will infer a server's use")
	} else {
		assert.InDelta(t, int64(size), int64(holding.own-released.own), tolerance, "this process's use must follow the allocation")
	}
}

// compare returns the warden's reading once nvidia-smi agrees. It tries again, since another program may move between the two.
func compare(t *testing.T, monitor *nvml.Monitor, d device, stage string) reading {
	t.Helper()
	var ours, theirs reading
	for range 10 {
		card, _ := sampleCard(t, monitor, d)
		ours, theirs = reading{total: card.Total, free: card.Free}, askSMI(t, card.UUID)
		if i := slices.IndexFunc(card.Processes, func(p gpu.Process) bool { return p.PID == os.Getpid() }); i >= 0 {
			ours.own = card.Processes[i].Used
		}
		if ours.near(theirs) {
			break
		}
		time.Sleep(200 * time.Millisecond)
	}
	t.Logf("%s, in MiB\nwarden      %s\nnvidia-smi  %s", stage, ours, theirs)
	assert.True(t, ours.near(theirs), "the warden and nvidia-smi disagree %s", stage)
	return ours
}

func (r reading) near(other reading) bool {
	gaps := []bytesize.Bytes{r.total - other.total, r.free - other.free, r.own - other.own}
	return float64(max(slices.Max(gaps), -slices.Min(gaps))) <= tolerance
}

func sampleCard(t *testing.T, monitor *nvml.Monitor, d device) (card gpu.Card, driver string) {
	t.Helper()
	sample, err := monitor.Sample(t.Context())
	require.NoError(t, err)
	i := slices.IndexFunc(sample.Cards, func(c gpu.Card) bool { return c.PCI == d.pci })
	require.GreaterOrEqual(t, i, 0, "the warden sees no card at %s", d.pci)
	require.True(t, sample.Cards[i].Known, "NVML does not report this card's memory")
	return sample.Cards[i], sample.Driver
}

func askSMI(t *testing.T, uuid string) reading {
	t.Helper()
	query := func(what string) string {
		output, err := exec.CommandContext(t.Context(), "nvidia-smi", "-i", uuid, what, "--format=csv,noheader,nounits").CombinedOutput()
		require.NoError(t, err, "nvidia-smi: %s", output)
		return string(output)
	}
	var total, free, own bytesize.Bytes
	memory := query("--query-gpu=memory.total,memory.free")
	_, err := fmt.Sscanf(memory, "%d, %d", &total, &free)
	require.NoError(t, err, "nvidia-smi: %s", memory)
	for line := range strings.Lines(query("--query-compute-apps=pid,used_memory")) {
		var pid int
		var used bytesize.Bytes
		if _, err := fmt.Sscanf(line, "%d, %d", &pid, &used); err == nil && pid == os.Getpid() {
			own = used
		}
	}
	return reading{total * bytesize.MiB, free * bytesize.MiB, own * bytesize.MiB}
}
