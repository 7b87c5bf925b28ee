package logparse

import "bytes"

// Quiet tells which lines appear only because the verbosity was raised from 3 to 4, on b9151 and later.
// Both levels are marked "I", so it goes by their text, and shows whatever it does not know.
type Quiet struct {
	terse      bool // the build has moved most of the server's own lines to level 4
	dryRun     bool
	continuing bool // the last message was hidden and runs over several lines
}

// NewQuiet returns a filter for the output of one server.
func NewQuiet() *Quiet { return &Quiet{} }

// Hides reports whether the default verbosity would have left line out. It must see every line in order.
func (q *Quiet) Hides(line []byte) bool {
	level, message := splitLevel(line)
	if level == 0 {
		return q.hidesBare(message)
	}
	q.continuing = false
	body, own := serverMessage(message)
	if own {
		q.dryRun = false
		q.terse = q.terse || hasPrefix(message, "cmn ")
	}
	switch level {
	case 'I':
		return q.hidesInfo(body, own)
	case 'W': // at the default verbosity a dry run keeps the library's warnings to itself
		return q.dryRun && startsWithAny(message, libraryPrefixes)
	default:
		return false
	}
}

func (q *Quiet) hidesInfo(body []byte, own bool) bool {
	switch {
	case own:
	case startsWithAny(body, libraryPrefixes):
		return true
	case startsWithAny(body, fitPrefixes):
		q.dryRun = !bytes.Contains(body, []byte("to free memory took"))
		return q.terse || !bytes.Contains(body, []byte("of host memory vs.")) // once the only one at level 3
	}
	hidden := startsWithAny(body, traceMessages) || own && q.terse && startsWithAny(body, laterTraceMessages) ||
		bytes.Contains(body, []byte(" logit bias = "))
	q.continuing = hidden && startsWithAny(body, multilineMessages)
	return hidden
}

// hidesBare decides on a line with no level. Aborts have none either, and always show.
func (q *Quiet) hidesBare(line []byte) bool {
	if q.continuing {
		event, _ := Parse(line)
		return !event.Kind.Failure() && !namesSource(line)
	}
	return hasPrefix(line, ".") && len(bytes.Trim(line, ".\r\n")) == 0 // the loader's progress
}

// namesSource recognises the "file:line: " with which every abort begins.
func namesSource(line []byte) bool {
	place, _, _ := bytes.Cut(line, []byte(": "))
	file := bytes.TrimRight(place, "0123456789")
	return len(file) < len(place) && bytes.HasSuffix(file, []byte(":"))
}

// splitLevel takes "0.01.047.215 E " off a line, with its colours. The time is optional.
func splitLevel(line []byte) (level byte, message []byte) {
	line = skipColours(line)
	rest := line
	for len(rest) > 0 && (isDigit(rest[0]) || rest[0] == '.') {
		rest = rest[1:]
	}
	if len(rest) < len(line) {
		rest = skipColours(skipSpaces(skipColours(rest)))
	}
	if len(rest) < 2 || rest[1] != ' ' || rest[0] != 'I' && rest[0] != 'W' && rest[0] != 'E' && rest[0] != 'D' {
		return 0, line
	}
	return rest[0], skipColours(rest[2:])
}

func skipColours(text []byte) []byte {
	for hasPrefix(text, "\x1b[") {
		_, text, _ = bytes.Cut(text, []byte("m"))
	}
	return text
}

// serverMessage takes "srv  update_slots: " or "slot      release: id  0 | task 4 | " off a message.
func serverMessage(message []byte) (body []byte, own bool) {
	const header = len("srv  update_slots: ")
	if len(message) < header || message[header-2] != ':' || !startsWithAny(message, serverTags) {
		return message, false
	}
	body = message[header:]
	if hasPrefix(message, "slot") {
		_, body, _ = bytes.Cut(body, []byte("| "))
		_, body, _ = bytes.Cut(body, []byte("| "))
	}
	return body, true
}

func startsWithAny(text []byte, prefixes []string) bool {
	for _, prefix := range prefixes {
		if len(text) > 0 && text[0] == prefix[0] && hasPrefix(text, prefix) {
			return true
		}
	}
	return false
}

var (
	serverTags = []string{"srv ", "slot", "que ", "res ", "cmn ", "spec"}

	// All of the libraries' info is level 4.
	libraryPrefixes = []string{
		"llama_", "ggml_", "gguf_", "print_info:", "load:", "load_tensors:", "load_hparams:", "load_all_data:",
		"load_arch_", "init_tokenizer:", "create_tensor:", "create_memory:", "done_getting_tensors:",
		"sched_reserve:", "graph_reserve:", "resolve_fused_ops:", "output_reserve:", "set_", "~llama_",
		"clip_", "alloc_compute_meta:", "reserve_compute_meta:", "warmup:", "validate_override:", "  Device ",
		"get_dummy_batch:", "encoding image ", "encoding audio ", "decoding image ", "decoding audio ", "image slice ",
		"audio slice ", "image decoded ", "audio decoded ",
	}
	fitPrefixes = []string{"common_params_fit_impl:", "common_fit_params:", "common_memory_breakdown_print:"}

	// The server's own level 4, and what joined it in the commit that brought the "cmn" tag.
	traceMessages = []string{
		"done request:", "init sampler,", "sampler chain:", "sampler params:", "new prompt,", "cached n_tokens",
		"reusing chunk", "clearing cache for lora", "keeping cache for alora", "common_params_print_info: build ",
		"common_context_can_seq_rm: the context does not",
	}
	laterTraceMessages = []string{
		"device_info:", "system_info:", "  - ", " - ", "   - ", "- ", "     acc per pos", "n_parallel is set to auto",
		"running with", "using ", "api_keys:", "setting address family", "binding port", "local path",
		"fitting params to device", "(for bugs during", "warming up the model", "the context ", "[mtmd] estimated",
		"[spec] estimated", "adding speculative", "no implementations specified", "speculative decoding ",
		"statistics ", "ngram_mod occupancy", "low acceptance streak", "new slot,", "prompt cache ", "use `--cache-ram",
		"for more info see", "context checkpoints ", "idle slots will be", "init: chat template,", "all slots are idle",
		"updating prompt cache", "saving idle slot", "clearing prompt with", "launching slots for",
		"created context checkpoint", "restored context checkpoint", "erasing context checkpoint", "erased invalidated",
		"checking checkpoint", "forcing full prompt", "encoding mtmd batch", "set lora adapter", "chat format:",
		"conv_id=", "DELETE /v1/stream", "activated, budget", "re-activated on", "deactivated (", "budget",
		"UTF-8 complete", "forced ",
	}
	multilineMessages = []string{"sampler params:", "init: chat template, example_format:"}
)
