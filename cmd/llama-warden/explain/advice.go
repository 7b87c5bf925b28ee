package explain

import (
	"llama-warden/logparse"
	"llama-warden/logparse/diagnosis"
)

const (
	usePlan       = "`llama-warden plan` with the same flags gives the settings that fit"
	lessContext   = "use less context: -c"
	smallerKV     = "halve the KV cache: -fa on -ctk q8_0 -ctv q8_0"
	smallerStep   = "use a smaller micro-batch: -ub 256"
	flash         = "turn flash attention on: -fa on"
	fewerLayers   = "keep layers on the CPU: a lower -ngl, or --n-cpu-moe N for a mixture of experts"
	rebalance     = "with several GPUs, give this one a smaller share: -ts"
	neighbours    = "see what else holds memory on the card: "
	fewerSlots    = "use fewer slots: -np"
	mapWeights    = "let the weights be mapped: no --no-mmap or --mlock"
	noSpeculation = "do without speculative decoding, which takes memory of its own: no -md or --spec-type"
	kernelLog     = "look for the OOM killer or a GPU fault in the kernel's log: journalctl -k"
)

var lostTail = []string{
	"if the server died, its last lines may be lost: find its exit status",
	"a segmentation fault at load is most often a KV cache or compute buffer that did not fit",
	"SIGKILL leaves no line; " + kernelLog,
}

// guess is the likeliest cause of a failure whose lines give none.
type guess struct {
	cause  diagnosis.Cause // empty: the claim's
	advice []string
}

func guessFor(kind logparse.Kind) (g guess, unsure bool) {
	switch kind {
	case logparse.GPUAbort:
		return guess{advice: []string{
			"this line ends every GPU error, and the one before it, with the reason, is often lost",
			"if it came during a long prompt on a nearly full card, memory ran out: " + usePlan, kernelLog,
		}}, true
	case logparse.LaunchFailed:
		return guess{advice: []string{"a lost GPU and a bug in a kernel both print this; " + kernelLog}}, true
	case logparse.Killed:
		return guess{diagnosis.OOMHost, []string{"anything may send SIGKILL; " + kernelLog}}, true
	case logparse.NoContext:
		return guess{diagnosis.OOMLoad, []string{"the lines before this one give the reason; it is most often memory", lessContext}}, true
	case logparse.LoadFailed:
		return guess{diagnosis.BadModel, []string{"the lines before this one give the reason: a bad file, or too little memory"}}, true
	case logparse.Died:
		return guess{advice: lostTail[1:]}, true
	case logparse.ComputeFailed:
		return guess{diagnosis.OOMRuntime, []string{"a failed decode is most often memory", smallerStep, lessContext}}, true
	default:
		return guess{}, false
	}
}

func adviceFor(claim diagnosis.Claim) []string {
	switch claim.Cause {
	case diagnosis.OOMLoad, diagnosis.OOMRuntime:
		return deviceAdvice(logparse.Buffer(claim.Buffer), claim.Cause)
	case diagnosis.OOMHost:
		return hostAdvice(logparse.Buffer(claim.Buffer))
	case diagnosis.DeviceLost:
		return []string{"smaller settings will not help, unless a watchdog timed out; then " + smallerStep, kernelLog}
	case diagnosis.RPCLost:
		return []string{"check that each --rpc worker runs, from the same build", "read the worker's log: one that runs out of memory looks like this"}
	case diagnosis.PortInUse:
		return []string{"see what listens there (ss -ltnp), or choose another --port", "a leftover .sock file, or a --host that is not this machine's, prints the same line"}
	case diagnosis.Missing:
		return []string{"check the path or name, its permissions, and that every part of a split model is there"}
	case diagnosis.BadArgs:
		return []string{"correct the flag; `llama-server --help` lists what this build takes"}
	case diagnosis.BadModel:
		return []string{"compare the file's checksum with its source's, and download it again if they differ", "a new architecture needs a newer llama.cpp"}
	default:
		return []string{"this is not a memory failure, and smaller settings are unlikely to help", "try another build of llama.cpp"}
	}
}

func deviceAdvice(buffer logparse.Buffer, cause diagnosis.Cause) []string {
	switch buffer {
	case logparse.Weights, logparse.Adapter:
		return []string{fewerLayers, rebalance, usePlan}
	case logparse.Projector:
		return []string{"keep the projector on the CPU: --no-mmproj-offload", lessContext, usePlan}
	case logparse.KVCache:
		return []string{lessContext, smallerKV, fewerLayers, usePlan}
	case logparse.RecurrentState:
		return []string{fewerSlots, fewerLayers, usePlan}
	case logparse.Compute, logparse.Scratch:
		return []string{flash, smallerStep, lessContext, usePlan}
	case logparse.BLASHandle:
		return []string{"leave a few hundred MiB of the card free: a lower -c or -ngl", "if the card had room, the CUDA libraries do not match the driver"}
	case logparse.Exchange:
		return []string{"leave several hundred MiB of each card free for NCCL: a lower -c", "or do without it: -sm layer"}
	case logparse.DriverContext:
		return []string{"the card was full before the model loaded, so no smaller setting helps", neighbours}
	case logparse.AddressSpace:
		return []string{"address space ran out, not VRAM, so no smaller setting helps", "lift `ulimit -v`, or use a build with GGML_CUDA_NO_VMM"}
	case logparse.Tensor:
		return []string{
			"in vLLM, lower --max-model-len, --max-num-seqs or --gpu-memory-utilization",
			"tensor parallelism gives each card an equal share, so the smallest sets the limit; " +
				"on uneven cards use --pipeline-parallel-size with VLLM_PP_LAYER_PARTITION", neighbours,
		}
	default:
		if cause == diagnosis.OOMRuntime {
			return []string{smallerStep, lessContext, neighbours, usePlan}
		}
		return []string{lessContext, fewerLayers, usePlan}
	}
}

func hostAdvice(buffer logparse.Buffer) []string {
	const limits = "check the limits on memory: the container's, the unit's MemoryMax, and `ulimit -v`"
	switch buffer {
	case logparse.Weights:
		return []string{mapWeights, "put more on the GPU: -ngl", limits}
	case logparse.KVCache, logparse.RecurrentState:
		return []string{lessContext, smallerKV, limits}
	case logparse.Compute, logparse.Output:
		return []string{flash, smallerStep, lessContext, limits}
	default:
		return []string{"shrink the caches that grow in RAM: --cache-ram (8,192 MiB by default) and --ctx-checkpoints", lessContext, limits}
	}
}
