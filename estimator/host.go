package estimator

import (
	"cmp"
	"slices"

	"llama-warden/estimator/ggml"
	"llama-warden/estimator/model"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
	"llama-warden/llama/gguf"
)

// What the server holds besides its buffers.
const (
	programMemory = 64 * bytesize.MiB  // graph metadata, threads and the HTTP server
	tokenMemory   = 400                // for each token of the vocabulary: its text, merges and index entries
	driverMemory  = 256 * bytesize.MiB // a GPU's libraries
)

func (r *run) chargeHostWeight(w *model.Weight) {
	host := &r.tally.summary.Host
	switch {
	case r.repacks(w):
		host.Model += w.Size
		r.tally.repacked += w.Size
	case w.Tied: // the same memory as the token embeddings
	case r.spec.Mmap && w.Adapts == nil, r.readsLazily(w):
		host.Mapped += w.Size
	default:
		host.Model += w.Size
	}
}

// readsLazily reports whether w is a table so large that the build leaves it in the file, whatever the load mode.
func (r *run) readsLazily(w *model.Weight) bool {
	return w.Layer == model.InputLayer && w.Size > 4*bytesize.GiB && r.tally.build.Newer() && r.tally.build.Accepts("--lazy-mode")
}

// repacks reports whether the CPU keeps a private copy of w, interleaved for its vector instructions.
// Which types it does that for depends on the processor; these are the ones that x86 and ARM share.
func (r *run) repacks(w *model.Weight) bool {
	const interleaved = 8 // rows
	if !r.spec.Repack || len(r.accounts) > 0 && !r.spec.NoHost || w.Layer == model.InputLayer || w.Shape[1]%interleaved != 0 {
		return false
	}
	return w.Type == gguf.Q4_0 || w.Type == gguf.Q4K || w.Type == gguf.IQ4NL || w.Type == gguf.MXFP4
}

// chargeHost adds the server's own memory, and the caches that it fills with saved slots.
func (t *tally) chargeHost(main *run) {
	host, spec := &t.summary.Host, main.spec
	// Compute buffers are left out: a page costs nothing until a batch reaches it.
	host.Certain = host.Model - t.repacked
	if t.doubted&caches == 0 {
		host.Certain += host.KV
	}

	outputs := main.Slots
	if spec.Embeddings && main.Causal() {
		outputs = main.MicroBatch
	}
	host.Compute += bytesize.Bytes(gguf.F32.Bytes(main.Vocabulary * outputs))
	host.Base = programMemory + tokenMemory*bytesize.Bytes(main.Vocabulary)
	if slices.ContainsFunc(t.devices, func(d Device) bool { return d.Backend != RPC }) {
		host.Base += driverMemory
	}

	whole, checkpoint := main.SlotState()
	checkpoints := checkpoint * mostCheckpoints(spec, t.build, main.SlotTokens())
	host.Checkpoints = bytesize.Bytes(main.Slots * checkpoints)
	switch entry := bytesize.Bytes(whole + checkpoints); {
	case spec.CacheRAM == 0 || whole == 0 || spec.Embeddings && !t.build.Has(llama.IdleSlotsCached) || !t.build.Has(llama.PromptCache):
	case spec.CacheRAM < 0: // then it holds as many tokens as the context does
		host.PromptCache = entry * bytesize.Bytes(main.Total/max(main.SlotTokens(), 1)+1)
	case t.build.Has(llama.PromptCacheStrict):
		host.PromptCache = spec.CacheRAM
	default: // an entry is saved before older ones make room, and the last one always stays
		host.PromptCache = max(spec.CacheRAM, entry) + entry
	}
}

// mostCheckpoints bounds the checkpoints of a slot that holds that many tokens.
func mostCheckpoints(spec llama.Spec, build llama.Build, tokens int64) int64 {
	step, fresh := int64(max(build.CheckpointStep(), 1)), int64(0)
	if build.Has(llama.CheckpointsThinned) {
		// The latest request adds one at its last message, and two near its end.
		step, fresh = cmp.Or(int64(spec.CheckpointStep), step), 3
	}
	return min(int64(max(spec.Checkpoints, 0)), ggml.Pad(tokens, step)/step+fresh)
}
