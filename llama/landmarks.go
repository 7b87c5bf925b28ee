package llama

import (
	"math"
	"strconv"
)

// landmark is a flag, or a phrase in a flag's help, and the build that brought it.
type landmark struct {
	build        int
	flag, phrase string
}

// landmarks date a binary by its help, because packagers' version numbers are
// wrong. They are in order, and dense near the changes that matter.
var landmarks = []landmark{
	{4167, "--list-devices", ""},
	{4519, "--hf-repo-draft", ""},
	{4708, "--completion-bash", ""},
	{4980, "--host", ".sock"},
	{5028, "--override-tensor", ""},
	{5346, "--no-op-offload", ""},
	{5429, "--swa-full", ""},
	{5709, "--cache-type-k-draft", ""},
	{5913, "--kv-unified", ""},
	{6089, "--n-cpu-moe", ""},
	{6160, "--swa-checkpoints", ""},
	{6301, "--fim-qwen-30b-default", ""},
	{6325, "--flash-attn", "auto"},
	{6393, "--log-colors", "auto"},
	{6457, "--docker-repo", ""},
	{6685, "--ctx-checkpoints", ""},
	{6700, "--no-host", ""},
	{6723, "--cache-ram", ""},
	{6778, "--threads", "CPU threads"},
	{6810, "--chat-template", "bailing2"},
	{6935, "--image-max-tokens", ""},
	{6955, "--chat-template", "pangu-embedded"},
	{6992, "--cache-list", ""},
	{7170, "--no-jinja", ""},
	{7217, "--log-verbosity", "3: info"},
	{7218, "--models-dir", ""},
	{7352, "--models-preset", ""},
	{7376, "--kv-offload", ""},
	{7407, "--fit", ""},
	{7433, "--parallel", "-1 = auto"},
	{7448, "--lora", "comma-separated"},
	{7492, "--sleep-idle-seconds", ""},
	{7553, "--n-gpu-layers", "'all'"},
	{7627, "--backend-sampling", ""},
	{7668, "--direct-io", ""},
	{7672, "--fit-target", "MiB1"},
	{7748, "--adaptive-target", ""},
	{7827, "--temp", "0.80"},
	{7856, "--no-kv-unified", ""},
	{7864, "--spec-type", ""},
	{7888, "--spec-type", "ngram-mod"},
	{8155, "--temperature", ""},
	{8218, "-ctxcp", ""},
	{8397, "--skip-chat-parsing", ""},
	{8530, "--chat-template", "deepseek-ocr"},
	{8560, "--reuse-port", ""},
	{8738, "--split-mode", "row,tensor"},
	{8852, "--cache-idle-slots", ""},
	{8874, "--spec-default", ""},
	{8955, "--spec-draft-model", ""},
	{9131, "--spec-type", "draft-simple"},
	{9151, "--no-log-prefix", ""},
	{9180, "--spec-type", "draft-mtp"},
	{9193, "--embd-normalize", ""},
	{9235, "--spec-draft-n-max", "(default: 3)"},
	{9240, "--log-verbosity", "4: trace"},
	{9261, "--spec-draft-backend-sampling", ""},
	{9310, "--checkpoint-min-step", ""},
	{9360, "--log-verbosity", "LLAMA_ARG_"},
	{9391, "--api-key-file", "LLAMA_ARG_"},
	{9412, "--timeout", "3600"},
	{9478, "--sse-ping-interval", ""},
	{9577, "--log-prompts-dir", ""},
	{9617, "--mtmd-batch-max-tokens", ""},
	{9726, "--agent", ""},
	{9837, "--reasoning-preserve", ""},
	{9921, "--log-prompts-dir", "auto-created"},
	{10010, "--cors-origins", ""},
	{10105, "--load-mode", ""},
	{10163, "--spec-type", "dspark"},
	{10249, "--tools", "get_info"},
	{10328, "--tools-runtime", ""},
	{10364, "--load-mode", "- auto"},
	{10434, "--reasoning-effort", ""},
}

// Identify makes a Build from what a binary printed for --help and --version.
func Identify(helpText, versionText string) Build {
	b := Build{First: 0, Last: math.MaxInt32, Number: Newest, help: parseHelp(helpText)}
	if b.help == nil {
		return b
	}
	b.unknown = b.unknownOptions()
	passed := landmarksPassed(b.help)
	if passed > 0 {
		b.First = landmarks[passed-1].build
	}
	if passed < len(landmarks) {
		b.Last = landmarks[passed].build - 1
		b.Number = (b.First + b.Last) / 2
	}
	if match := versionLine().FindStringSubmatch(versionText); match != nil {
		if n, _ := strconv.Atoi(match[1]); max(b.First, oldestPlausible) <= n && n <= b.Last {
			b.First, b.Last, b.Number = n, n, n
		}
	}
	return b
}

// oldestPlausible is below any build with this help, and above a packager's count of its own commits.
const oldestPlausible = 3000

// landmarksPassed finds the point in history that most landmarks agree with,
// since upstream drops old flags and forks borrow new ones.
func landmarksPassed(h help) int {
	passed, score, best := 0, 0, 0
	for i, mark := range landmarks {
		if h.mentions(mark.flag, mark.phrase) {
			score++
		} else {
			score--
		}
		if score >= best {
			passed, best = i+1, score
		}
	}
	return passed
}

// hidesPromptsAtLevel4 reports whether -lv 4 is proven to keep prompts out of
// the log. The change that made it so also brought --no-log-prefix.
func (b Build) hidesPromptsAtLevel4() bool {
	return b.First >= int(BufferLinesHidden) &&
		(b.documents("--no-log-prefix", "") || b.documents("--log-verbosity", "4: trace"))
}
