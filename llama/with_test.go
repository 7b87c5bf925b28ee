package llama

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"llama-warden/llama/bytesize"
	"llama-warden/test/rig"
)

func TestWith(t *testing.T) {
	for _, c := range []struct {
		build      int
		line       string
		edit       func(*Spec)
		want, diff string
	}{
		{Newest, "-c 1 --new a --ctx_size 2 -b 8k", func(s *Spec) { s.Context = 3 }, "--new a --ctx_size 3 -b 8k", "--ctx_size 3"},
		{Newest, "A=b LLAMA_ARG_CTX_SIZE=1 -m x", func(s *Spec) { s.Context = 3 }, "A=b -m x -c 3", "-c 3"},
		{Newest, "-c 1 --gpt-oss-20b-default", func(s *Spec) { s.Context = 3 }, "--gpt-oss-20b-default -c 3", "-c 3"},
		{Newest, "-m x", func(s *Spec) { s.Typed |= GPULayers; s.Fit = false }, "-m x -ngl 999 --fit off", "-ngl 999 --fit off"},
		{5649, "-m x", func(s *Spec) { s.Fit, s.CacheRAM, s.FlashAttn = true, bytesize.GiB, On }, "-m x -fa", "-fa"},
		{Newest, "-m x", func(s *Spec) { s.Slots = 2 }, "-m x -np 2 -kvu", "-np 2 -kvu"},
		{Newest, "-m x", func(s *Spec) { s.UnifiedKV = false }, "-m x -np 4", "-np 4"},
		{7000, "-np 2", func(s *Spec) { s.Slots = 1 }, "-np 1 -kvu", "-np 1 -kvu"},
		{7000, "-md d", func(s *Spec) { s.Draft = Draft{} }, "-np 1 -kvu", "-np 1 -kvu without -md"},
		{
			Newest, "LLAMA_ARG_SPEC_DRAFT_MODEL=d --spec-default", func(s *Spec) { s.Draft = Draft{} },
			"", "without --spec-default LLAMA_ARG_SPEC_DRAFT_MODEL",
		},
		{Newest, "LLAMA_ARG_NO_KV_OFFLOAD=0", func(s *Spec) { s.KVOffload = true }, "--kv-offload", "--kv-offload"},
		{Newest, "--no-mmap --mlock", func(s *Spec) { s.Mmap = true }, "--load-mode mmap+mlock", "--load-mode mmap+mlock without --no-mmap --mlock"},
		{Newest, "-m x", func(s *Spec) { s.CUDAGraphs = false }, "GGML_CUDA_DISABLE_GRAPHS=1 -m x", "GGML_CUDA_DISABLE_GRAPHS=1"},
		{Newest, "-ot a=CUDA0 -c 1", func(s *Spec) { s.CPUExperts = []int{1, 0} }, "-ncmoe 2 -ot a=CUDA0 -c 1", "-ncmoe 2"},
		{Newest, "-ncmoe 2 -c 1", func(s *Spec) { s.CPUExperts = []int{1, 2} }, "-ncmoe 3 -c 1", "-ncmoe 3"},
		{
			Newest, "LLAMA_ARG_OVERRIDE_TENSOR=a=CUDA0 -ot b=CPU -c 1", func(s *Spec) { s.CPUExperts = []int{4, 9} },
			`-ot blk\.(4|9)` + expertTensors + "=CPU,a=CUDA0,b=CPU -c 1", `-ot blk\.(4|9)` + expertTensors + "=CPU,a=CUDA0,b=CPU",
		},
	} {
		l := mustParse(t, Assume(c.build), c.line)
		s := l.Spec
		c.edit(&s)
		got := l.With(s)
		assert.Equal(t, c.want, strings.Join(slices.Concat(got.Env, got.Args), " "), c.line)
		assert.Equal(t, c.diff, strings.Join(l.Diff(s), " "), c.line)
		assert.Equal(t, got.Args, got.With(s).Args, "a second With adds nothing to %s", c.line)
		assert.Equal(t, strings.Fields(c.line), strings.Fields(strings.Join(slices.Concat(l.Env, l.Args), " ")), "the original is intact")
	}
}

var (
	someVariables = strings.Fields(`LLAMA_ARG_CTX_SIZE=512 LLAMA_ARG_N_PARALLEL=2 LLAMA_ARG_KV_UNIFIED=1 LLAMA_ARG_KV_SPLIT=1
		LLAMA_ARG_NO_KV_OFFLOAD=1 LLAMA_ARG_NO_MMAP=1 LLAMA_ARG_CPU_MOE=1 LLAMA_ARG_N_CPU_MOE=2 LLAMA_ARG_OVERRIDE_TENSOR=e=CPU
		LLAMA_ARG_MODEL_DRAFT=d LLAMA_ARG_SPEC_DRAFT_MODEL=d LLAMA_ARG_NO_MMPROJ_OFFLOAD=1 LLAMA_ARG_TENSOR_SPLIT=1,2
		LLAMA_ARG_FLASH_ATTN=off GGML_CUDA_DISABLE_GRAPHS=1`)
	someFlags = []string{
		"-c 8k", "--ctx_size 0", "-np 1", "-np 4", "-kvu", "-ngl 99", "--n-gpu-layers 7", "-ub 0", "-b 64", "-fa on", "-ctk q8_0",
		"-nkvo", "--no-mmap", "--mlock", "-cmoe", "-ncmoe 3", "-ot a=CUDA0,b=CPU", "--override-tensor c=CPU", "-ts 3/1", "-md d",
		"-dev CUDA1", "--fim-qwen-7b-spec", "--gpt-oss-20b-default", "--alias -c", "--never-heard-of 1 2", "--cache-ram -1",
	}
)

// replan changes some of the fields that a planner does.
func replan(t *rapid.T, s Spec, b Build) Spec {
	edits := []func(){
		func() { s.Context = rapid.IntRange(0, 1<<20).Draw(t, "context") },
		func() { s.GPULayers = rapid.IntRange(0, AllLayers).Draw(t, "layers") },
		func() { s.Batch = rapid.IntRange(1, 4096).Draw(t, "batch") },
		func() { s.UBatch = rapid.IntRange(1, 4096).Draw(t, "ubatch") },
		func() { s.Slots = rapid.IntRange(1, 5).Draw(t, "slots") },
		func() { s.UnifiedKV = !s.UnifiedKV },
		func() { s.FlashAttn = Switch(rapid.IntRange(0, 2).Draw(t, "flash")) },
		func() { s.CacheK, s.CacheV = "q4_0", "q8_0" },
		func() { s.KVOffload, s.ProjectorOffload = !s.KVOffload, !s.ProjectorOffload },
		func() { s.Mmap = !s.Mmap },
		func() { s.CUDAGraphs = !s.CUDAGraphs },
		func() { s.TensorSplit = rapid.SliceOfN(rapid.Float32Range(0, 1e5), 1, 4).Draw(t, "split") },
		func() { s.Devices = rapid.SampledFrom([][]string{nil, {}, {"CUDA0", "CUDA1"}}).Draw(t, "devices") },
		func() { s.CPUExperts = rapid.SliceOfN(rapid.IntRange(0, 5), 1, 5).Draw(t, "experts") },
		func() { s.CacheRAM, s.Checkpoints = 512*bytesize.MiB, 2 },
		func() { s.Fit = !s.Fit && b.Has(FitFlag) },
		func() { s.Draft = Draft{} },
	}
	for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(edits)-1), 0, 6).Draw(t, "edits") {
		edits[i]()
	}
	return s
}

func checkRoundTrip(t *testing.T, b Build) {
	rapid.Check(t, func(t *rapid.T) {
		words := slices.Concat(rapid.SliceOfN(rapid.SampledFrom(someVariables), 0, 4).Draw(t, "env"), []string{"-m x"},
			rapid.SliceOfN(rapid.SampledFrom(someFlags), 0, 7).Draw(t, "args"))
		l, err := parse(b, strings.Join(words, " "))
		require.NoError(t, err)
		require.Equal(t, l, l.With(l.Spec))

		s := replan(t, l.Spec, b)
		edited := l.With(s)
		again, err := Parse(b, edited.Args, edited.Env)
		require.NoError(t, err)
		if s.Slots == 1 { // one slot is the same either way
			s.UnifiedKV = again.Spec.UnifiedKV
		}
		require.Equal(t, s, edited.Spec)
		s.Overrides, s.CPUExperts, s.Typed = s.effectiveOverrides(), nil, again.Spec.Typed
		require.Equal(t, s, again.Spec)

		require.Equal(t, l.Unlisted, again.Unlisted)
		count := func(args []string, flag string) int {
			return len(slices.DeleteFunc(b.tokenize(args), func(t token) bool { return t.flag != flag }))
		}
		for _, token := range b.tokenize(edited.Args) {
			require.LessOrEqual(t, count(edited.Args, token.flag), max(count(l.Args, token.flag), 1), "%s is repeated", token.flag)
		}
	})
}

func TestParseOfWithGivesTheSpec(t *testing.T) {
	for _, number := range []int{7400, 7700, Newest} {
		checkRoundTrip(t, Assume(number))
	}
	for _, name := range []rig.Build{rig.CUDA6800, rig.CUDA7880, rig.CPU9222} {
		t.Run(string(name), func(t *testing.T) { checkRoundTrip(t, identified(t, name)) })
	}
}

func TestPrivate(t *testing.T) {
	l := mustParse(t, Assume(Newest), "LLAMA_ARG_SSL_KEY_FILE=k LLAMA_ARG_HOST=:: -m x --host 0.0.0.0 --ssl-cert-file c -np 100")
	private, _, err := l.Private("/run/a.sock")
	require.NoError(t, err)
	assert.Equal(t, strings.Fields("-m x --host /run/a.sock -np 100 -lv 4"), private.Args)
	assert.GreaterOrEqual(t, private.Service.Threads.Inference, 164)
	inside, err := Parse(l.Build, private.Args, private.Env)
	require.NoError(t, err)
	assert.Equal(t, Service{Hosts: []string{"/run/a.sock"}, Port: 8080, Slots: true, HTTPThreads: inside.Service.HTTPThreads}, inside.Service)
	assert.Equal(t, []string{"0.0.0.0"}, private.Service.Hosts)

	private, _, err = mustParse(t, Assume(7880), "-m x --threads-http 2").Private("/run/a.sock")
	require.NoError(t, err)
	assert.Equal(t, Threads{Inference: 2, Other: 32}, private.Service.Threads)
	assert.Subset(t, private.Args, []string{"--threads-http", "38"})

	_, _, err = l.Private("/" + strings.Repeat("long/", 30) + "a.sock")
	assert.ErrorContains(t, err, "at most 107 bytes")
	_, _, err = mustParse(t, Assume(4900), "-m x").Private("/a.sock")
	assert.ErrorContains(t, err, "b4980 or later")
}

func TestVerbosityIsRaisedOnlyWhereItIsSafeAndUnchosen(t *testing.T) {
	raised := func(b Build, line string) bool {
		private, _, err := mustParse(t, b, line).Private("/a.sock")
		require.NoError(t, err)
		require.Equal(t, private.Service.RaisedVerbosity, slices.Contains(private.Args, "4"))
		return private.Service.RaisedVerbosity
	}
	assert.True(t, raised(Assume(9151), "-m x"))
	assert.False(t, raised(Assume(9150), "-m x"))
	assert.False(t, raised(Identify("", "version: 10000 (abc)"), "-m x"))
	for _, line := range []string{"-m x -lv 3", "-m x -v", "LLAMA_ARG_LOG_VERBOSITY=2 -m x", "-m x --log-disable", "-m x --log-file f", "--models-dir d"} {
		assert.False(t, raised(Assume(Newest), line), line)
	}
}
