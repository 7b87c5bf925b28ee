package diagnosis

import (
	"bytes"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"llama-warden/llama/bytesize"
	"llama-warden/logparse"
	"llama-warden/test/transcripts"
)

var (
	clean    = Exit{}
	failed   = Exit{Code: 1}
	aborted  = Exit{Signal: syscall.SIGABRT}
	segfault = Exit{Signal: syscall.SIGSEGV}
	sigkill  = Exit{Signal: syscall.SIGKILL}
)

// card is CUDA0, in MiB: what the server could have, held at the last sample, and was predicted to need.
func card(available, used, predicted bytesize.Bytes) Device {
	const mib = bytesize.MiB
	return Device{
		Name: "CUDA0", Known: true,
		Used: used * mib, Free: (available - used) * mib, Predicted: predicted * mib, FreeAfter: available * mib,
	}
}

func (d Device) with(change func(*Device)) Device {
	change(&d)
	return d
}

var (
	roomy     = card(24126, 5460, 5500)
	tight     = card(11350, 11200, 11250)
	leaking   = card(5950, 5900, 5500).with(func(d *Device) { d.Drift = 400 * bytesize.MiB })
	crowded   = roomy.with(func(d *Device) { d.FreeAfter = d.Used })
	lostCard  = Device{Name: "CUDA0", Lost: true}
	deepening = card(11350, 10900, 12200) // -c 32768 -fa off, sampled early in the prompt
)

func summaryOf(log []byte) (s logparse.Summary) {
	for line := range bytes.Lines(log) {
		if e, ok := logparse.Parse(line); ok {
			s.Add(e)
		}
	}
	return s
}

func loadingOn(exit Exit, devices ...Device) Evidence { return Evidence{Exit: exit, Devices: devices} }

func busyOn(exit Exit, devices ...Device) Evidence {
	return Evidence{Exit: exit, WasReady: true, Busy: true, Devices: devices}
}

func idleOn(exit Exit, devices ...Device) Evidence {
	return Evidence{Exit: exit, WasReady: true, Devices: devices}
}

// recorded gives each transcript its exit status and the samples that its set-up implies. A load is
// sampled before it took anything. Servers that were still running are ended here by an outsider.
var recorded = map[string]struct {
	evidence Evidence
	want     Cause
}{
	"cuda-b7880-ok":                    {idleOn(clean, roomy), Benign},
	"cuda-b7880-oom-weights":           {loadingOn(failed, card(3646, 0, 5500)), OOMLoad},
	"cuda-b7880-oom-kv":                {loadingOn(segfault, card(4950, 0, 5500)), OOMLoad},
	"cuda-b6800-oom-kv":                {loadingOn(failed, card(4950, 0, 5500)), OOMLoad},
	"cuda-b7880-oom-compute":           {loadingOn(segfault, card(5300, 0, 5500)), OOMLoad},
	"cuda-b7880-oom-compute-line-lost": {loadingOn(segfault, card(5300, 0, 5500)), OOMLoad},
	"cuda-b7880-oom-context":           {loadingOn(aborted, card(126, 0, 5500)), OOMLoad},
	"cuda-b7880-oom-context-line-lost": {loadingOn(aborted, card(126, 0, 5500)), OOMLoad},
	"cuda-b7880-log-disable-load-oom":  {loadingOn(failed, card(3646, 0, 5500)), OOMLoad},
	"cuda-b7880-sleep-wake-oom":        {busyOn(aborted, card(2126, 256, 5500)), OOMLoad},

	// These were provoked with a handle larger than the card. A handle fails for want of memory on a full one.
	"cuda-b7880-oom-cublas": {busyOn(aborted, card(5480, 5460, 5470)), OOMRuntime},
	"cuda-b6800-oom-cublas": {loadingOn(aborted, card(5480, 0, 5470)), OOMLoad},

	"cuda-b7880-oom-pool-vmm":       {busyOn(aborted, deepening), OOMRuntime},
	"cuda-b6800-oom-pool-legacy":    {busyOn(aborted, deepening), OOMRuntime},
	"cuda-b7880-oom-pool-line-lost": {busyOn(aborted, deepening), OOMRuntime},
	"cuda-b7880-log-disable-oom":    {busyOn(aborted, deepening), OOMRuntime},
	"cuda-b7880-neighbour":          {busyOn(aborted, crowded), OOMRuntime},
	"cuda-b7880-leak":               {busyOn(aborted, leaking), Leak},

	"cuda-b7880-host-oom-weights": {loadingOn(failed, card(24126, 0, 900)), OOMHost},
	"cuda-b7880-host-oom-kv":      {loadingOn(segfault, card(24126, 0, 900)), OOMHost},
	"cpu-b9222-host-oom-mmap":     {loadingOn(failed), OOMHost},

	"cuda-b7880-gpu-lost":  {busyOn(aborted, lostCard), DeviceLost},
	"cuda-b7880-abort-gdb": {busyOn(aborted, lostCard), DeviceLost},
	"cuda-b10470-rpc-lost": {busyOn(aborted, roomy), RPCLost},

	"cuda-b7880-hang":           {Evidence{Exit: failed, WasReady: true, Busy: true, Hung: true}, Hang},
	"cuda-b7880-hang-queue":     {Evidence{Exit: sigkill, WasReady: true, Busy: true, Hung: true}, Hang},
	"cuda-b7880-sigkill":        {busyOn(sigkill, tight), Killed},
	"cuda-b7880-sigterm-load":   {loadingOn(Exit{Signal: syscall.SIGTERM}, tight), Killed},
	"cuda-b6800-sigterm-stream": {busyOn(aborted, tight), Benign},

	"cuda-b7880-port-in-use":      {loadingOn(failed, roomy), PortInUse},
	"cpu-b9222-unix-socket-stale": {loadingOn(failed), PortInUse},
	"cuda-b7880-model-missing":    {loadingOn(failed, roomy), Missing},
	"cuda-b7880-shard-missing":    {loadingOn(failed, roomy), Missing},
	"cuda-b7880-model-bad-length": {loadingOn(failed, roomy), BadModel},
	"cuda-b6800-model-bad-magic":  {loadingOn(failed, roomy), BadModel},
	"cpu-b9222-model-truncated":   {loadingOn(failed), BadModel},
	"cuda-b7880-bad-flag":         {loadingOn(failed, roomy), BadArgs},
	"cpu-b9222-bad-value":         {loadingOn(failed), BadArgs},
	"cuda-b7880-vquant-no-fa":     {loadingOn(segfault, tight), BadArgs},
	"cuda-b6800-vquant-no-fa":     {loadingOn(failed, tight), BadArgs},
	"cpu-b9222-vquant-no-fa":      {loadingOn(segfault), BadArgs},

	"cuda-b7880-mlock":        {idleOn(segfault, tight), Crash},
	"cuda-b7880-no-device":    {idleOn(sigkill), Killed},
	"cuda-b7880-echo-default": {busyOn(aborted, tight), Crash},
	"cuda-b6800-echo-verbose": {idleOn(aborted, tight), Crash},
	"cpu-b9222-echo-lv4":      {busyOn(segfault), Crash},
	"cpu-b9222-verbosity-4":   {idleOn(clean), Benign},
}

func TestTranscripts(t *testing.T) {
	assert.Len(t, recorded, len(transcripts.Names()))
	for name, c := range recorded {
		t.Run(name, func(t *testing.T) {
			c.evidence.Log = summaryOf(transcripts.Read(name))
			got := Diagnose(c.evidence)
			assert.Equal(t, c.want, got.Cause, "%+v", got)
			assert.NotEmpty(t, got.Reason)
			assert.NotContains(t, got.Reason+strings.Join(got.Evidence, ""), "/models/")
			if c.want == OOMLoad || c.want == OOMRuntime {
				assert.Equal(t, "CUDA0", got.Device)
			}
		})
	}
}

func TestDiagnosisNamesTheAllocation(t *testing.T) {
	e := loadingOn(segfault, card(4950, 0, 5500))
	e.Log = summaryOf(transcripts.Read("cuda-b7880-oom-kv"))
	assert.Equal(t, Diagnosis{
		Cause: OOMLoad, Device: "CUDA0", Bytes: 512 * bytesize.MiB, Buffer: "KV cache",
		Reason: "CUDA0 ran out of memory for the KV cache (512 MiB)",
		Evidence: []string{
			"signal SIGSEGV",
			"the log says: CUDA0 ran out of memory for the KV cache (512 MiB)",
			"CUDA0: the server held 0 MiB of the 4,950 MiB that it could have; predicted peak 5,500 MiB",
		},
	}, Diagnose(e))
}
