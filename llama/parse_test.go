package llama

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
)

// parse reads a line as a shell would, without quoting: variables, then arguments.
func parse(b Build, line string) (Launch, error) {
	words := strings.Fields(line)
	split := slices.IndexFunc(words, func(word string) bool { return word[0] == '-' })
	if split < 0 {
		split = len(words)
	}
	return Parse(b, words[split:], words[:split])
}

func mustParse(t testing.TB, b Build, line string) Launch {
	t.Helper()
	l, err := parse(b, line)
	require.NoError(t, err)
	return l
}

func writeFile(t testing.TB, path, content string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

func TestDefaultsFollowTheBuild(t *testing.T) {
	for number, want := range map[int]Spec{
		5649:  {Context: 4096, GPULayers: 0, Slots: 1, FlashAttn: Off},
		6800:  {Context: 4096, GPULayers: AllLayers, Slots: 1, Checkpoints: 8, CacheRAM: 8 * bytesize.GiB},
		7000:  {Context: 4096, GPULayers: AllLayers, Slots: 4, UnifiedKV: true, Checkpoints: 8, CacheRAM: 8 * bytesize.GiB},
		10470: {GPULayers: AllLayers, Slots: 4, UnifiedKV: true, Checkpoints: 32, CacheRAM: 8 * bytesize.GiB, Fit: true},
	} {
		s := mustParse(t, Assume(number), "-m x").Spec
		assert.Equal(t, want, Spec{
			Context: s.Context, GPULayers: s.GPULayers, Slots: s.Slots, UnifiedKV: s.UnifiedKV, FlashAttn: s.FlashAttn,
			Checkpoints: s.Checkpoints, CacheRAM: s.CacheRAM, Fit: s.Fit, Typed: s.Typed, Draft: s.Draft,
		}, "b%d", number)
	}
}

func TestParseSpec(t *testing.T) {
	cpu := func(pattern string) TensorOverride { return TensorOverride{pattern, "CPU"} }
	for _, c := range []struct {
		build   int
		line    string
		differs func(*Spec) // from the defaults
	}{
		{Newest, "--ctx_size 100", func(s *Spec) { s.Context = 100 }},
		{Newest, "-c 8k", func(s *Spec) { s.Context = 8 }},
		{Newest, "LLAMA_ARG_CTX_SIZE=1 -c 2 --ctx-size 3", func(s *Spec) { s.Context = 3 }},
		{Newest, "LLAMA_ARG_CTX_SIZE=1 LLAMA_ARG_CTX_SIZE=2", func(s *Spec) { s.Context = 2 }},
		{Newest, "--alias -c --never-heard-of 1 -2 -b 7", func(s *Spec) { s.Batch = 7 }},
		{Newest, "-ub 0", func(s *Spec) { s.UBatch = 2048 }},
		{Newest, "-ngl all", func(*Spec) {}},
		{6800, "-ngl -2", func(s *Spec) { s.GPULayers = 0 }},
		{Newest, "-np 4", func(s *Spec) { s.UnifiedKV = false }},
		{Newest, "-no-kvu", func(*Spec) {}},
		{7000, "-np 1", func(*Spec) {}},
		{7000, "-np 1 -kvu", func(s *Spec) { s.Slots = 1 }},
		{5649, "-fa -ngl 3", func(s *Spec) { s.FlashAttn, s.GPULayers = On, 3 }},
		{Newest, "LLAMA_ARG_KV_OFFLOAD=1 LLAMA_ARG_NO_KV_OFFLOAD=0", func(s *Spec) { s.KVOffload = false }},
		{Newest, "LLAMA_ARG_NO_KV_OFFLOAD=1 -kvo", func(*Spec) {}},
		{Newest, "LLAMA_ARG_SWA_FULL=no LLAMA_ARG_NO_HOST=on", func(s *Spec) { s.NoHost = true }},
		{Newest, "GGML_CUDA_ENABLE_UNIFIED_MEMORY=0", func(s *Spec) { s.UnifiedMemory = true }},
		{9222, "--mlock", func(s *Spec) { s.Mlock = true }},
		{Newest, "--mlock", func(s *Spec) { s.Mlock, s.Mmap = true, false }},
		{Newest, "-lm mmap+mlock", func(s *Spec) { s.Mlock = true }},
		{7880, "-dio", func(s *Spec) { s.Mmap = false }},
		{Newest, "-ts 24GB/.5,,0 -dev none", func(s *Spec) { s.TensorSplit, s.Devices = []float32{24, 0.5, 0}, []string{} }},
		{Newest, "-cram -1", func(s *Spec) { s.CacheRAM = -bytesize.MiB }},
		{Newest, "LLAMA_ARG_OVERRIDE_TENSOR=a=CPU -ncmoe 1 -ot b=CPU,c=CPU", func(s *Spec) {
			s.Overrides = []TensorOverride{cpu("a"), cpu(`blk\.0` + expertTensors), cpu("b"), cpu("c")}
		}},
		{Newest, `--lora a,"b,c" --lora-scaled d:0.5`, func(s *Spec) { s.Adapters = []string{"a", "b,c", "d"} }},
		{6800, "--lora a,b --lora-scaled d -0.5 -c 1", func(s *Spec) { s.Adapters, s.Context = []string{"a,b", "d"}, 1 }},
		{Newest, "--override-kv a.b=int:3,c=str:x:y", func(s *Spec) {
			s.KVOverrides = []KVOverride{{"a.b", "int", "3"}, {"c", "str", "x:y"}}
		}},
		{9222, "--mmproj p --no-mmproj", func(s *Spec) { s.ProjectorAuto = false }},
		{Newest, "--mmproj p --no-mmproj", func(s *Spec) { s.ProjectorAuto, s.Projector.Path = false, "p" }},
		{Newest, "-ngld 3", func(*Spec) {}},
		{Newest, "-md d -ngld 3 --spec-type none", func(s *Spec) {
			s.Draft = Draft{Model: Source{Path: "d"}, GPULayers: 3, MaxTokens: 3, CacheK: "f16", CacheV: "f16"}
		}},
		{Newest, "-c 1 --gpt-oss-120b-default -b 9", func(s *Spec) {
			s.Model.HFRepo = "ggml-org/gpt-oss-120b-GGUF"
			s.Context, s.Slots, s.UnifiedKV, s.Batch, s.UBatch = 262144, 2, false, 9, 2048
		}},
	} {
		got, want := mustParse(t, Assume(c.build), c.line).Spec, mustParse(t, Assume(c.build), "").Spec
		c.differs(&want)
		got.Typed = 0
		assert.Equal(t, want, got, "b%d: %s", c.build, c.line)
	}
}

func TestTypedIsWhatTheUserChose(t *testing.T) {
	for line, want := range map[string]Options{
		"LLAMA_ARG_CTX_SIZE=0 -ts 1,1": Context | TensorSplit,
		"-ngl all -cmoe":               GPULayers | Overrides,
		"-ngl 9 -ngl auto -np -1":      0,
		"--vision-gemma-4b-default":    Context,
	} {
		assert.Equal(t, want, mustParse(t, Assume(Newest), line).Spec.Typed, line)
	}
}

func TestParseService(t *testing.T) {
	b := Assume(Newest)
	assert.Equal(t, Service{Hosts: []string{"127.0.0.1"}, Port: 8080, Slots: true, Router: true, Models: Models{Max: 4, Autoload: true}}, mustParse(t, b, "").Service)
	assert.Equal(t, Service{
		Hosts: []string{"::"}, Port: 1, APIPrefix: "/x", APIKeys: []string{"a", "b,c", "d"}, TLSCert: "cert", TLSKey: "key",
		Metrics: true, Sleeps: true, LogsDisabled: true, HTTPThreads: 5,
	}, mustParse(t, b, `LLAMA_API_KEY=a LLAMA_ARG_HOST=:: LLAMA_ARG_ENDPOINT_METRICS=1 -m x --port 1 --api-prefix /x --no-slots
		--api-key "b,c",,d --ssl-cert-file cert --ssl-key-file key --sleep-idle-seconds 9 -lv 1 --threads-http 5`).Service)
	assert.Equal(t, 7, mustParse(t, b, "AIP_MODE=PREDICTION AIP_HTTP_PORT=7 --port 1").Service.Port)
	assert.False(t, mustParse(t, Assume(6800), "").Service.Router)
}

func TestParseRejectsWhatTheServerWould(t *testing.T) {
	for line, want := range map[string]string{
		"-c":                          "-c needs a value",
		"-c big":                      `-c: "big" is not a whole number`,
		"-c 99999999999":              "32 bits",
		"-fa -c 1":                    "on, off, auto",
		"-ctk q3":                     "q8_0",
		"-c -1":                       "0 means the model's training length",
		"-np 0":                       "at least one slot",
		"-ts a":                       "not a number",
		"-ot blk.{1,2}=CPU":           "cannot hold a comma",
		"--override-kv a=3":           "KEY=TYPE:VALUE",
		"LLAMA_ARG_N_GPU_LAYERS=many": "LLAMA_ARG_N_GPU_LAYERS",
		"LLAMA_ARG_MMAP=perhaps":      "LLAMA_ARG_MMAP",
		"--api-key-file /dev/zero":    "larger than 16 MiB",
	} {
		_, err := parse(Assume(Newest), line)
		assert.ErrorContains(t, err, want, line)
	}
	_, err := parse(Assume(Newest), "--api-key-file "+filepath.Join(t.TempDir(), "keys"))
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func TestConfigFileIsTheWeakestSource(t *testing.T) {
	const config = "; shared\nversion = 1\nub = 64 # small\nLLAMA_ARG_BATCH = 96\nno-kv-offload = true\nunknown = 1\n\n" +
		"[*]\nctx-size = 100\nub = 32\nngl = 5\nssl-key-file = key\not = a=CPU\n[another-model]\nnp = 9\n"
	for _, content := range []string{config, "\ufeff" + strings.ReplaceAll(config, "\n", "\r\n")} {
		home := t.TempDir()
		writeFile(t, home+"/.config/llama.cpp/config.ini", content)
		l := mustParse(t, Assume(Newest), "HOME="+home+" LLAMA_ARG_N_GPU_LAYERS=6 -m x")
		s := l.Spec
		assert.Equal(t, []int{100, 64, 96, 6, 4}, []int{s.Context, s.UBatch, s.Batch, s.GPULayers, s.Slots})
		assert.False(t, s.KVOffload)
		assert.True(t, s.Typed.Has(Context))
		assert.Zero(t, mustParse(t, Assume(9222), "HOME="+home).Spec.Context)

		s.Context, s.KVOffload, s.CPUExperts = 50, true, []int{0}
		assert.Equal(t, strings.Fields("-m x -c 50 --kv-offload -ncmoe 1"), l.With(s).Args)
		assert.Equal(t, "a", l.With(s).Spec.Overrides[0].Pattern, "the file's override still matches first")
		private, _, err := l.Private("/s.sock")
		require.NoError(t, err)
		assert.Equal(t, []string{"-m", "x", "--host", "/s.sock", "--ssl-key-file", "", "-lv", "4"}, private.Args)
	}
}

func TestArity(t *testing.T) {
	for flag, want := range map[string]int{"--alias": 1, "--ctx_size": 1, "--jinja": 0, "-nkvo": 0, "--control-vector-layer-range": 2} {
		got, known := Assume(Newest).Arity(flag)
		assert.True(t, known, flag)
		assert.Equal(t, want, got, flag)
	}
	_, known := Assume(Newest).Arity("--warden-mode")
	assert.False(t, known)
}

func TestExitsAtOnce(t *testing.T) {
	for line, want := range map[string]bool{
		"-h": true, "-m x --list_devices": true, "-fa --version": true, "--new --help": true,
		"": false, "-m x": false, "--alias --help": false,
	} {
		assert.Equal(t, want, ExitsAtOnce(strings.Fields(line)), line)
	}
}

func TestRedactedArgs(t *testing.T) {
	l := mustParse(t, Assume(Newest), `--api_key S1 S2 -hft S3 --api-key=S4 --new-token S5 --mcp-servers-json {"k":"S6"}
		-mu https://me:S7@host/m.gguf?sig=S8 --mmproj-url=https://S9@host/p -mmu https://host/p --top-k 4 --ssl-key-file k`)
	assert.Equal(t, strings.Fields(`--api_key REDACTED REDACTED -hft REDACTED --api-key=REDACTED --new-token REDACTED
		--mcp-servers-json REDACTED -mu https://REDACTED@host/m.gguf?REDACTED --mmproj-url=https://REDACTED@host/p
		-mmu https://host/p --top-k 4 --ssl-key-file k`), l.RedactedArgs())
}

func FuzzArguments(f *testing.F) {
	f.Add("-m\x00x\x00-ot\x00a=CPU\x00-ncmoe\x002\x00--lora\x00\"a,b\"", "LLAMA_ARG_NO_MMAP=", uint16(Newest))
	f.Add("-fa\x00-ts\x001/2\x00--fim-qwen-7b-spec\x00--new\x00-1", "LLAMA_ARG_UBATCH=0", uint16(5649))
	f.Fuzz(func(t *testing.T, line, variable string, number uint16) {
		if strings.Contains(line+variable, "file") || strings.Contains(variable, "FILE") {
			return // the fuzzer must not choose files to read
		}
		args := strings.Split(line, "\x00")
		l, err := Parse(Assume(int(number)), args, []string{variable})
		if err != nil {
			return
		}
		require.Equal(t, args, l.With(l.Spec).Args)
		require.Empty(t, l.Diff(l.Spec))
		require.Len(t, l.RedactedArgs(), len(args))

		s := l.Spec
		s.Context, s.Slots, s.CPUExperts = 12345, 3, []int{7}
		again, err := Parse(l.Build, l.With(s).Args, l.With(s).Env)
		require.NoError(t, err)
		require.Equal(t, []int{12345, 3}, []int{again.Spec.Context, again.Spec.Slots})
	})
}
