package llama

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"llama-warden/test/rig"
)

const laterFlags = `
--invented-mib N                        a cache that nobody has thought of yet
                                        (env: LLAMA_ARG_INVENTED_MIB)
--squeeze, --no-squeeze                 whether to squeeze
                                        (env: LLAMA_ARG_SQUEEZE)
-ncffn, --n-cpu-ffn N                   keep the dense weights of the first N layers in the CPU
--moe-cache-mib N                       a cache for experts
--kv-unified-per-slot N                 context limit per slot
--log-jsonl, --no-log-jsonl             log as JSON
-mmdev, --mmproj-device DEVICE          where the projector goes (default: follows --device)
`

// later is b9222 with the flags and values of builds to come.
func later(t *testing.T, version string) Build {
	text := rig.Run(t, nil, rig.Server(t, rig.CPU9222), "--help").Stdout()
	text = strings.NewReplacer("f16, bf16,", "f16, bf16, f8_e4m3, q3_x,", "row,tensor}", "row,tensor,graph}", "none,draft-simple", "none,oracle,draft-simple").Replace(text)
	return Identify(text+laterFlags, version)
}

func TestWhatNoTableHasIsUnmodelled(t *testing.T) {
	b := later(t, "version: 9222 (abc)")
	assert.Equal(t, []string{"--invented-mib", "--squeeze"}, b.UnknownFlags())
	assert.Subset(t, b.UnknownValues(), []string{"-ctk q3_x", "-sm graph", "--spec-type oracle"})
	for line, want := range map[string][]Unmodelled{
		"--invented-mib 7":                 {{"--invented-mib", []string{"7"}}},
		"--invented_mib 7":                 {{"--invented-mib", []string{"7"}}},
		"LLAMA_ARG_INVENTED_MIB=7":         {{"--invented-mib", []string{"7"}}},
		"LLAMA_ARG_SQUEEZE=0":              {{Flag: "--no-squeeze"}},
		"--squeeze":                        {{"--squeeze", []string{}}},
		"-ctv q3_x":                        {{"-ctv", []string{"q3_x"}}},
		"-sm graph":                        {{"-sm", []string{"graph"}}},
		"--spec-type ngram-mod,oracle":     {{"--spec-type", []string{"ngram-mod,oracle"}}},
		"--temp 0.5 -ctk f8_e4m3 --typo 1": nil,
	} {
		l := mustParse(t, b, line+" -m x")
		assert.Equal(t, want, l.Spec.Unmodelled, line)
		smaller := l.Spec
		smaller.Context = 512
		assert.Equal(t, append(l.Args, "-c", "512"), l.With(smaller).Args, line)
	}
	assert.Len(t, mustParse(t, Identify("", ""), "--invented-mib 7 --temp 1").Spec.Unmodelled, 1, "a server with no help may take anything")
}

func TestAnUnknownKeyInTheConfigFileIsUnmodelled(t *testing.T) {
	home := t.TempDir()
	writeFile(t, filepath.Join(home, "llama.cpp/config.ini"), "[*]\r\ninvented-mib = 7\r\n")
	b := later(t, "")
	b.Number = Newest
	assert.Equal(t, []Unmodelled{{"--invented-mib", []string{"7"}}}, mustParse(t, b, "XDG_CONFIG_HOME="+home).Spec.Unmodelled)
}

func TestLaterFlagsAreFollowed(t *testing.T) {
	b := later(t, "version: 9222 (abc)")
	s := mustParse(t, b, "-m x --kv-unified-per-slot 4096 --moe-cache-mib 2 -ncffn 1 --mmproj p -dev CUDA1,CUDA0").Spec
	assert.Equal(t, Details{SlotLimit: 4096, ExpertCache: 2 << 20, ProjectorDevice: "CUDA1"}, s.Details)
	assert.Equal(t, []TensorOverride{{`blk\.0\.ffn_(up|down|gate)\.`, "CPU"}}, s.Overrides)
	assert.Equal(t, []any{4 * 4096, true}, []any{s.Context, s.Typed.Has(Context)})
	assert.Equal(t, 512, mustParse(t, b, "--kv-unified-per-slot 4096 -c 512").Spec.Context)

	for line, raised := range map[string]bool{"-m x --log-jsonl": false, "-m x --no-log-jsonl": true} {
		private, _, err := mustParse(t, b, line).Private("/run/server.sock")
		assert.NoError(t, err)
		assert.Equal(t, raised, private.Service.RaisedVerbosity, line)
	}
}

func TestTheLongestDraft(t *testing.T) {
	for line, want := range map[string]int{
		"": 0, "-md d": 3, "--spec-type draft-mtp --spec-draft-n-max 5": 5, "--spec-type ngram-map-k": 48, "--spec-default": 64,
		"--spec-type ngram-cache,draft-mtp": 8, "--spec-type ngram-simple --spec-ngram-simple-size-m 4 --spec-ngram-mod-n-max 99": 4,
	} {
		assert.Equal(t, want, mustParse(t, Assume(Newest), line).Spec.LongestDraft(), line)
	}
}
