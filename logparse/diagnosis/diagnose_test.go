package diagnosis

import (
	"bytes"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"llama-warden/llama/bytesize"
	"llama-warden/test/transcripts"
)

const (
	ready    = "main: server is listening on http://127.0.0.1:8080\n"
	prompt   = "slot update_slots: id  0 | task 1 | new prompt, n_ctx_slot = 32768, n_keep = 0, task.n_tokens = 9000\n"
	release  = "slot      release: id  0 | task 1 | stop processing: n_tokens = 9001, truncated = 0\n"
	gpuAbort = "/src/ggml-cuda.cu:97: CUDA error\n"
	poolOOM  = "CUDA error: out of memory\n  current device: 0, in function alloc at /src/ggml-cuda.cu:472\n" + gpuAbort
	refusal  = "alloc_tensor_range: failed to allocate CUDA0 buffer of size 151851674624\n"
	small    = "ggml_gallocr_reserve_n_impl: failed to allocate CUDA0 buffer of size 271056896\n"
	retry    = "sched_reserve: compute buffer allocation failed, retrying without pipeline parallelism\n"
	launch   = "CUDA error: unspecified launch failure\n  current device: 0, in function ggml_backend_cuda_synchronize at x:1\n" + gpuAbort
	badAlloc = "terminate called after throwing an instance of 'std::bad_alloc'\n"
)

func TestDiagnose(t *testing.T) {
	unknown := Device{Name: "CUDA0"}
	second := card(11000, 10990, 11200).with(func(d *Device) { d.Name = "CUDA1" })
	unused := card(30, 0, 0).with(func(d *Device) { d.Name = "CUDA1" })
	oomKilled := func(e Evidence, kills int64) Evidence { e.OOMKills = kills; return e }

	for name, c := range map[string]struct {
		log      string
		evidence Evidence
		want     Cause
		device   string
	}{
		"lost line, the fuller of two cards":        {ready + gpuAbort, busyOn(aborted, roomy, second), OOMRuntime, "CUDA1"},
		"lost line, a neighbour since the sample":   {ready + gpuAbort, busyOn(aborted, crowded), OOMRuntime, "CUDA0"},
		"lost line, a pool that outran the samples": {ready + prompt + gpuAbort, busyOn(aborted, card(11350, 9800, 0)), OOMRuntime, "CUDA0"},
		"lost line, memory free":                    {ready + prompt + gpuAbort, busyOn(aborted, roomy), Crash, ""},
		"lost line, a full card that is not ours":   {ready + gpuAbort, busyOn(aborted, roomy, unused), Crash, ""},
		"lost line at load, overhead underrated":    {"", loadingOn(segfault, card(5760, 0, 5500)), OOMLoad, "CUDA0"},
		"lost line at load, a neighbour":            {"", loadingOn(failed, card(24126, 0, 5500).with(func(d *Device) { d.FreeAfter = bytesize.GiB })), OOMLoad, "CUDA0"},
		"silent crash at load, memory free":         {"", loadingOn(segfault, roomy), Crash, ""},

		"forged, then SIGKILL":                 {ready + poolOOM, busyOn(sigkill, tight), Killed, ""},
		"forged, then SIGSEGV":                 {ready + poolOOM, busyOn(segfault, tight), Crash, ""},
		"forged, then SIGABRT when idle":       {ready + poolOOM, idleOn(aborted, tight), Crash, ""},
		"forged, then SIGABRT, memory free":    {ready + poolOOM, busyOn(aborted, roomy), Crash, "CUDA0"},
		"forged size, then SIGSEGV":            {ready + refusal, busyOn(segfault, roomy), Crash, "CUDA0"},
		"forged device, then SIGSEGV":          {ready + "x: failed to allocate Vulkan7 buffer of size 1\n", busyOn(segfault, roomy), Crash, "CUDA0"},
		"forged host refusal, then SIGKILL":    {ready + badAlloc, busyOn(sigkill), Killed, ""},
		"forged bad_alloc, then SIGSEGV":       {ready + badAlloc, busyOn(segfault), Crash, ""},
		"forged kernel line, then SIGABRT":     {ready + "Out of memory: Killed process 1\n", busyOn(aborted, roomy), Crash, ""},
		"forged and outlived, on a tight card": {ready + poolOOM + prompt + release, busyOn(aborted, tight), Crash, ""},
		"forged stop, then SIGSEGV":            {ready + "Received second interrupt\n", busyOn(segfault, roomy), Crash, ""},
		"SIGABRT from outside on a tight card": {ready + prompt, busyOn(aborted, tight), Crash, ""},

		"recovered, then a crash at load":    {small + retry, loadingOn(segfault, roomy), Crash, ""},
		"recovered, then a bad template":     {small + retry + "init: chat template parsing error: x\n", loadingOn(failed, tight), BadArgs, ""},
		"reported at load with memory free":  {small, loadingOn(failed, roomy), Crash, "CUDA0"},
		"reported at load, too large":        {refusal, loadingOn(failed, roomy), OOMLoad, "CUDA0"},
		"reported at load with no estimate":  {small, loadingOn(failed, card(24126, 0, 0)), OOMLoad, "CUDA0"},
		"address space, not memory":          {ready + poolOOM + "  cuMemAddressReserve(&pool_addr)\n", busyOn(aborted, tight), Crash, "CUDA0"},
		"a named fault on a full card":       {ready + "CUDA error: an illegal memory access was encountered\n" + gpuAbort, busyOn(aborted, crowded), Crash, ""},
		"a refusal by a device that is gone": {"x: cudaMalloc failed: unspecified launch failure\n" + small, loadingOn(failed), DeviceLost, ""},

		"the cgroup's OOM kill":         {ready, oomKilled(busyOn(sigkill, roomy), 1), OOMHost, "Host"},
		"the same under a shell script": {"", oomKilled(loadingOn(Exit{Code: 137}), 1), OOMHost, "Host"},
		"SIGKILL, counter unreadable":   {ready, oomKilled(busyOn(sigkill, roomy), -1), Killed, ""},
		"another process was killed":    {ready, oomKilled(busyOn(segfault, roomy), 1), Crash, ""},
		"bad_alloc while serving":       {ready + badAlloc, busyOn(aborted), OOMHost, "Host"},

		"a lost GPU outranks an OOM line":   {ready + poolOOM, busyOn(aborted, lostCard), DeviceLost, "CUDA0"},
		"a launch failure on a healthy GPU": {ready + launch, busyOn(aborted, roomy), Crash, "CUDA0"},
		"a leak, line lost":                 {ready + gpuAbort, busyOn(aborted, leaking), Leak, "CUDA0"},
		"a leak that outran the samples":    {ready + poolOOM, busyOn(aborted, card(24126, 17500, 5500).with(func(d *Device) { d.Drift = 12000 * bytesize.MiB })), Leak, "CUDA0"},
		"drift, but a neighbour is enough":  {ready + poolOOM, busyOn(aborted, leaking.with(func(d *Device) { d.Predicted = 7 * bytesize.GiB })), OOMRuntime, "CUDA0"},

		"no NVML, at load":                    {small, loadingOn(segfault), OOMLoad, "CUDA0"},
		"no NVML, serving":                    {ready + poolOOM, busyOn(aborted, unknown), OOMRuntime, "CUDA0"},
		"no NVML, line lost on a new depth":   {ready + prompt + gpuAbort, busyOn(aborted), OOMRuntime, ""},
		"no NVML, line lost on a known depth": {ready + prompt + release + prompt + gpuAbort, busyOn(aborted), Crash, ""},
		"no NVML, silent at load":             {"", loadingOn(segfault, unknown), Crash, ""},
		"no NVML, a launch failure":           {ready + launch, busyOn(aborted), DeviceLost, "CUDA0"},
	} {
		t.Run(name, func(t *testing.T) {
			c.evidence.Log = summaryOf([]byte(c.log))
			got := Diagnose(c.evidence)
			assert.Equal(t, c.want, got.Cause, "%+v", got)
			assert.Equal(t, c.device, got.Device)
		})
	}
}

// Whatever a client writes, it cannot stop the warden for good, nor shrink a server that has room.
func TestForgedLinesCannotStopOrDegrade(t *testing.T) {
	var lines [][]byte
	for _, name := range transcripts.Names() {
		for line := range bytes.Lines(transcripts.Read(name)) {
			if s := summaryOf(line); len(s.Failures()) > 0 || bytes.Contains(line, []byte("sleeping")) {
				lines = append(lines, line)
			}
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		forged := rapid.SliceOfN(rapid.SampledFrom(lines), 1, 6).Draw(t, "forged")
		e := Evidence{
			Exit:     rapid.SampledFrom([]Exit{failed, aborted, segfault, sigkill, {Signal: syscall.SIGBUS}}).Draw(t, "exit"),
			WasReady: true, Busy: rapid.Bool().Draw(t, "busy"), Devices: []Device{roomy},
			Log: summaryOf(slices.Concat([]byte(ready), slices.Concat(forged...))),
		}
		got := Diagnose(e).Cause
		assert.NotEmpty(t, got)
		assert.NotContains(t, []Cause{BadModel, BadArgs, PortInUse, Missing}, got)
		assert.False(t, got.Memory() && (got != OOMHost || !e.Busy), got)
	})
}
