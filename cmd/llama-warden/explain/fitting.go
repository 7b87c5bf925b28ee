package explain

import (
	"fmt"
	"slices"
	"strings"

	"llama-warden/logparse"
)

// fitted leaves out the advice that the log shows to be followed already, or not to apply, and adds what its settings call for.
func fitted(advice []string, f Finding, log *logparse.Summary) []string {
	const usualBatch, leastBatch = 512, 256
	shown, gpus := log.Settings(), gpusIn(f, log)
	var kept []string
	if f.Cause.Memory() && shown.Has(logparse.Speculation) && f.Buffer != string(logparse.Weights) {
		kept = append(kept, noSpeculation)
	}
	if f.Cause.Memory() && f.Device != logparse.Host && len(gpus) > 1 && !slices.Contains(advice, rebalance) && slices.Contains(advice, usePlan) {
		kept = append(kept, rebalance)
	}
	for _, line := range advice {
		switch {
		case line == flash && shown.Has(logparse.FlashAttention|logparse.TensorSplit),
			line == smallerKV && shown.Has(logparse.QuantizedKV),
			line == fewerSlots && shown.Has(logparse.OneSlot),
			line == mapWeights && shown.Has(logparse.MappedWeights),
			line == rebalance && len(log.Devices()) == 1,
			line == smallerStep && 0 < shown.MicroBatch && shown.MicroBatch <= leastBatch:
		case line == smallerStep && shown.MicroBatch > usualBatch:
			kept = append(kept, fmt.Sprintf("use a smaller micro-batch than %d: -ub %d", shown.MicroBatch, usualBatch))
		case line == neighbours:
			kept = append(kept, neighbours+monitor(gpus, log.Vendor()))
		default:
			kept = append(kept, line)
		}
	}
	return kept
}

// gpusIn lists the devices that the log names.
func gpusIn(f Finding, log *logparse.Summary) []string {
	names := []string{f.Device}
	for _, d := range log.Devices() {
		names = append(names, d.Name)
	}
	for _, b := range f.Buffers {
		names = append(names, b.Device)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" || name == logparse.Host })
}

// monitor names the program that lists what a GPU of this kind holds.
func monitor(gpus []string, vendor string) string {
	for _, name := range append([]string{vendor}, gpus...) {
		switch strings.TrimRight(name, "0123456789") {
		case "CUDA":
			return "nvidia-smi"
		case "ROCm", "AMD":
			return "amd-smi, or rocm-smi"
		case "SYCL":
			return "xpu-smi, or intel_gpu_top"
		case "Metal", "MTL":
			return "Activity Monitor"
		case "MUSA":
			return "mthreads-gmi"
		}
	}
	return "its maker's monitor, or nvtop"
}
