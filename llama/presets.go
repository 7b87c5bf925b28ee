package llama

import "strings"

const (
	fimFlags    = " --port 8012 -ub 1024 -b 1024 -c 0"
	fimDraft    = " -hfd ggml-org/Qwen2.5-Coder-0.5B-Q8_0-GGUF"
	gptOSSFlags = " --port 8013 -ub 2048 -b 32768 -np 2 -c 262144"
)

// presets are flags that stand for others, at their place in the arguments.
var presets = map[string]string{
	"--fim-qwen-1.5b-default": "-hf ggml-org/Qwen2.5-Coder-1.5B-Q8_0-GGUF -hff qwen2.5-coder-1.5b-q8_0.gguf" + fimFlags,
	"--fim-qwen-3b-default":   "-hf ggml-org/Qwen2.5-Coder-3B-Q8_0-GGUF -hff qwen2.5-coder-3b-q8_0.gguf" + fimFlags,
	"--fim-qwen-7b-default":   "-hf ggml-org/Qwen2.5-Coder-7B-Q8_0-GGUF -hff qwen2.5-coder-7b-q8_0.gguf" + fimFlags,
	"--fim-qwen-7b-spec":      "-hf ggml-org/Qwen2.5-Coder-7B-Q8_0-GGUF -hff qwen2.5-coder-7b-q8_0.gguf" + fimFlags + fimDraft,
	"--fim-qwen-14b-spec":     "-hf ggml-org/Qwen2.5-Coder-14B-Q8_0-GGUF -hff qwen2.5-coder-14b-q8_0.gguf" + fimFlags + fimDraft,
	"--fim-qwen-30b-default": "-hf ggml-org/Qwen3-Coder-30B-A3B-Instruct-Q8_0-GGUF " +
		"-hff qwen3-coder-30b-a3b-instruct-q8_0.gguf" + fimFlags,
	"--gpt-oss-20b-default":      "-hf ggml-org/gpt-oss-20b-GGUF -hff gpt-oss-20b-mxfp4.gguf" + gptOSSFlags,
	"--gpt-oss-120b-default":     "-hf ggml-org/gpt-oss-120b-GGUF" + gptOSSFlags,
	"--vision-gemma-4b-default":  "-hf ggml-org/gemma-3-4b-it-qat-GGUF --port 8014 -c 0",
	"--vision-gemma-12b-default": "-hf ggml-org/gemma-3-12b-it-qat-GGUF --port 8014 -c 0",
	"--embd-gemma-default": "-hf ggml-org/embeddinggemma-300M-qat-q4_0-GGUF -hff embeddinggemma-300M-qat-Q4_0.gguf " +
		"--port 8011 -ub 2048 -b 2048 -np 32 -c 65536 --embeddings",
	"--spec-default": "--spec-type ngram-mod",
}

// presetSettings returns what a flag stands for, or nil if it is not a preset.
func (b Build) presetSettings(flag string) []setting {
	flags, found := presets[flag]
	if !found {
		return nil
	}
	if strings.HasPrefix(flag, "--fim-") && !b.Has(FlashAttnAuto) {
		flags += " -ngl 99 -fa"
	}
	var settings []setting
	for _, t := range b.tokenize(strings.Fields(flags)) {
		settings = append(settings, t.setting())
	}
	return settings
}
