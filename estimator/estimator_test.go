package estimator_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/estimator"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
	"llama-warden/llama/gguf"
)

const (
	dense   = "llama3-8b-q4km" // 32 blocks, with 8 cached heads of 128
	sliding = "gpt-oss-20b-mxfp4"
	latent  = "deepseek-v3-mla-q2kl"
	hybrid  = "qwen3.5-27b-q4km"
)

func estimate(t *testing.T, build int, name, args string, devices []estimator.Device) estimator.Footprint {
	t.Helper()
	files, launch := prepare(t, build, name, strings.Fields(args)...)
	return estimator.New(files, launch).Estimate(launch.Spec, devices)
}

func TestKVCacheSize(t *testing.T) {
	for name, c := range map[string]struct {
		build       int
		model, args string
		want        bytesize.Bytes // MiB
	}{
		"128 KiB a token":                {7880, dense, "-c 8192", 1024},
		"q8_0 is 34 bytes for 32":        {7880, dense, "-c 8192 -ctk q8_0 -ctv q8_0", 544},
		"each stream is padded":          {7880, dense, "-c 1000 -np 3", 3 * 64},
		"a window and a micro-batch":     {7880, sliding, "-c 8192 -np 1", 192 + 18},
		"a window for each unified slot": {7880, sliding, "-c 8192", 192 + 24},
		"--swa-full":                     {7880, sliding, "-c 8192 --swa-full", 384},
		"--override-kv":                  {7880, sliding, "-c 8192 -np 1 --override-kv gpt-oss.attention.sliding_window=int:1024", 192 + 36},
		"latent keys only":               {7880, latent, "-c 8192", 549},
		"latent keys and values":         {6800, latent, "-c 8192", 549 + 488},
		"an encoder has none":            {7880, "nomic-embed-f16", "--embeddings", 0},
	} {
		assert.Equal(t, c.want*bytesize.MiB, estimate(t, c.build, c.model, c.args, cards(400)).Devices[0].KV, name)
	}
}

func TestAPartialOffloadStartsWithTheOutputLayerInNewerBuilds(t *testing.T) {
	blocks := func(build int) (all []int) {
		for _, layer := range estimate(t, build, dense, "-c 4096 -ngl 3", cards(24)).Offloaded {
			all = append(all, layer.Block)
		}
		return all
	}
	assert.Equal(t, []int{29, 30, 31}, blocks(6800))
	assert.Equal(t, []int{30, 31, 32}, blocks(7880))
}

func TestLayersFollowTheSplit(t *testing.T) {
	for args, want := range map[string]map[string]int{
		"":                           {"CUDA0": 23, "CUDA1": 10}, // by free memory
		"-ts 1,2":                    {"CUDA0": 11, "CUDA1": 22},
		"-ts 1":                      {"CUDA0": 33, "CUDA1": 0},
		"-dev CUDA1,CUDA0 -ts 1,2":   {"CUDA1": 11, "CUDA0": 22},
		"--split-mode none -mg 1":    {"CUDA1": 33},
		"--device none":              {},
		"-ts 1,1 --n-gpu-layers 0":   {"CUDA0": 0, "CUDA1": 0},
		"-ts 1,1 --n-gpu-layers all": {"CUDA0": 17, "CUDA1": 16},
	} {
		got := map[string]int{}
		for _, u := range estimate(t, 7880, dense, "-c 4096 "+args, cards(24, 12)).Devices {
			got[u.Device.Name] = u.Layers
		}
		assert.Equal(t, want, got, args)
	}
}

func TestMovingExpertsMatchesTheShorthand(t *testing.T) {
	files, launch := prepare(t, 7880, sliding, "-c", "4096")
	e := estimator.New(files, launch)
	before := e.Estimate(launch.Spec, cards(24))
	launch.Spec.CPUExperts = []int{0, 1}
	after := e.Estimate(launch.Spec, cards(24))

	assert.Equal(t, estimate(t, 7880, sliding, "-c 4096 -ncmoe 2", cards(24)), after)
	assert.Equal(t, before.Offloaded[0].Experts+before.Offloaded[1].Experts, before.Devices[0].Model-after.Devices[0].Model)
}

func TestFlashAttentionFallsBack(t *testing.T) {
	type outcome struct{ flash, onCPU, invalid bool }
	for _, c := range []struct {
		build       int
		model, args string
		want        outcome
	}{
		{7880, dense, "-ctk q8_0 -ctv q8_0", outcome{flash: true}},
		{7880, dense, "-ctk q8_0", outcome{}},
		{7880, dense, "-ctk iq4_nl -ctv iq4_nl -fa on", outcome{flash: true, onCPU: true}},
		{7880, dense, "-ctk iq4_nl -ctv iq4_nl", outcome{invalid: true}},
		{10470, dense, "-ctk iq4_nl -ctv iq4_nl", outcome{flash: true, onCPU: true}},
		{7880, dense, "-ctv q8_0 -fa off", outcome{invalid: true}},
		{7880, dense, "-ngl 10", outcome{flash: true}},
		{7880, sliding, "-ngl 10", outcome{}}, // its sinks draw the attention of CPU layers to the GPU
		{10470, sliding, "-ngl 10", outcome{flash: true}},
	} {
		f := estimate(t, c.build, c.model, "-c 4096 "+c.args, cards(24))
		assert.Equal(t, c.want, outcome{f.FlashAttn, f.AttentionOnCPU, f.Invalid != ""}, c)
	}
}

func TestOnlyProductsThatNeedCuBLASPayForItsHandle(t *testing.T) {
	assert.Zero(t, estimate(t, 7880, dense, "-c 4096", cards(24)).Devices[0].CuBLAS)
	assert.Positive(t, estimate(t, 7880, dense, "-c 4096 -fa off", cards(24)).Devices[0].CuBLAS)
	assert.Positive(t, estimate(t, 7880, sliding, "-c 4096", cards(24)).Devices[0].CuBLAS, "the router is f32")
}

func TestScratchClimbsWithDepthToItsPeak(t *testing.T) {
	files, launch := prepare(t, 7880, dense, "-c", "32768", "-fa", "off")
	e := estimator.New(files, launch)
	at := func(depth int) bytesize.Bytes { return e.Scratch(launch.Spec, cards(24), depth)[0] }
	assert.Equal(t, 256*bytesize.MiB, at(16384)-at(8192), "f16 scores for 32 heads and 512 tokens")
	assert.Equal(t, e.Estimate(launch.Spec, cards(24)).Devices[0].Scratch, at(32768))
}

func TestFillingASharedCacheIsCertainEvenIfNoSlotCanAlone(t *testing.T) {
	// Mixtral was trained on 32,768 tokens, so it takes all four slots to fill this cache.
	u := estimate(t, 7880, "mixtral-8x7b-q5km", "-c 131072 -fa off", cards(80)).Devices[0]
	assert.Greater(t, u.Scratch, 4*bytesize.GiB)
	assert.Less(t, u.Peak()-u.Certain, 64*bytesize.MiB)
	assert.Equal(t, u.Peak()-u.Certain, u.Unlikely)
}

func TestALegacyPoolNeedsLessOnceItCanFlush(t *testing.T) {
	legacy := cards(80)
	legacy[0].LegacyPool = true
	stacked := estimate(t, 7880, dense, "-c 32768 -fa off", cards(80)).Devices[0].Scratch
	assert.Greater(t, estimate(t, 7880, dense, "-c 32768 -fa off", legacy).Devices[0].Scratch, 10*stacked)
	assert.Equal(t, stacked, estimate(t, 9222, dense, "-c 32768 -fa off", legacy).Devices[0].Scratch)
}

func TestPipelineCopiesThatWouldBeDroppedCannotRefuse(t *testing.T) {
	const args = "-c 131072 -ts 1,1"
	roomy := estimate(t, 7880, dense, args, cards(24, 24)).Devices[0]
	tight := cards(24, 24)
	tight[0].Free = roomy.Peak() - 200*bytesize.MiB

	u := estimate(t, 7880, dense, args, tight).Devices[0]
	assert.Equal(t, roomy.Peak(), u.Peak())
	assert.Less(t, u.Certain, tight[0].Free)
	assert.Greater(t, estimate(t, 6800, dense, args, tight).Devices[0].Certain, tight[0].Free, "this build does not retry")
}

func TestPredictionBlocksLoadOnlyWhenUsed(t *testing.T) {
	file := header(t, hybrid)
	plain := estimate(t, 10470, hybrid, "-c 4096", cards(80)).Devices[0]
	file.Metadata["qwen35.block_count"] = gguf.Value{Numbers: []float64{65}}
	file.Metadata["qwen35.nextn_predict_layers"] = gguf.Value{Numbers: []float64{1}}
	for _, tensor := range file.Tensors {
		if name, ok := strings.CutPrefix(tensor.Name, "blk.63."); ok {
			tensor.Name = "blk.64." + name
			file.Tensors = append(file.Tensors, tensor)
		}
	}
	with := func(args ...string) estimator.Usage {
		launch := parse(t, 10470, append(args, "-c", "4096")...)
		return estimator.New(estimator.Files{Model: file}, launch).Estimate(launch.Spec, cards(80)).Devices[0]
	}
	assert.Equal(t, plain.Peak(), with().Peak())
	used := with("--spec-type", "draft-mtp")
	assert.Greater(t, used.Model, plain.Model)
	assert.Greater(t, used.KV, 2*plain.KV, "a recurrent state for each drafted token")
}

func TestHostMemory(t *testing.T) {
	mapped := estimate(t, 7880, dense, "-c 8192 -ngl 1", cards(24)).Host
	assert.Zero(t, mapped.Model)
	assert.Equal(t, bytesize.GiB, mapped.KV)
	assert.Equal(t, 9*bytesize.GiB, mapped.PromptCache, "the limit, and the slot that is saved before others make room")
	assert.Zero(t, mapped.Checkpoints)

	private := estimate(t, 7880, dense, "-c 8192 -ngl 1 --no-mmap -cram 0", cards(24)).Host
	assert.Equal(t, mapped.Mapped, private.Model)
	assert.Equal(t, private.AtLoad(), private.Peak())

	repacked := estimate(t, 7880, dense, "-c 8192", nil).Host
	assert.Greater(t, repacked.Model, 3*bytesize.GiB)
	assert.Equal(t, repacked.KV, repacked.Certain, "whether weights are repacked depends on the processor")

	assert.Equal(t, 8*18*bytesize.MiB, estimate(t, 7880, sliding, "-c 8192 -np 1", cards(24)).Host.Checkpoints)
}

func TestAProjectorIsNotAModel(t *testing.T) {
	assert.Contains(t, estimate(t, 7880, "gemma3-27b-mmproj-f16", "", cards(24)).Invalid, "--mmproj")
}

// renamed gives a model an architecture that nobody has heard of.
func renamed(file *gguf.File) *gguf.File {
	old := file.Metadata.Text("general.architecture")
	for key, value := range maps.Clone(file.Metadata) {
		file.Metadata[strings.Replace(key, old+".", "novel.", 1)] = value
	}
	file.Metadata["general.architecture"] = gguf.Value{Text: "novel"}
	return file
}

func TestWhatIsUnknownGetsTheBestEstimateButIsNotCertain(t *testing.T) {
	known := estimate(t, llama.Newest, dense, "-c 65536", cards(24))
	require.Empty(t, known.Doubts)
	require.Equal(t, known.Devices[0].Peak(), known.Devices[0].Certain)

	newType := header(t, dense)
	newType.Tensors[slices.IndexFunc(newType.Tensors, func(w gguf.Tensor) bool { return w.Name == "output.weight" })].Type = 144
	static := known.Devices[0].Peak() - known.Devices[0].Compute
	for doubt, c := range map[string]struct {
		file    *gguf.File
		launch  llama.Launch
		certain bytesize.Bytes // at most
	}{
		`"novel"`:  {renamed(header(t, dense)), parse(t, llama.Newest, "-c", "65536"), known.Devices[0].Model},
		"type 144": {newType, parse(t, llama.Newest, "-c", "65536"), static},
		"newer":    {header(t, dense), parse(t, llama.Newest+1, "-c", "65536"), static},
		"(?!x)":    {header(t, dense), parse(t, llama.Newest, "-c", "65536", "-ot", "ffn(?!x)=CPU"), 0},
	} {
		f := estimator.New(estimator.Files{Model: c.file}, c.launch).Estimate(c.launch.Spec, cards(24))
		require.Len(t, f.Doubts, 1)
		assert.Contains(t, f.Doubts[0], doubt)
		assert.Equal(t, known.Devices[0].Peak(), f.Devices[0].Peak(), doubt)
		assert.LessOrEqual(t, f.Devices[0].Certain, c.certain, doubt)
	}
}

func TestAMeasurementCorrectsOnlyWhatIsInDoubt(t *testing.T) {
	launch := parse(t, 7880, "-c", "8192")
	known := estimator.New(estimator.Files{Model: header(t, dense)}, launch)
	u := known.Estimate(launch.Spec, cards(24)).Devices[0]
	m := estimator.Measured{Spec: launch.Spec, Source: estimator.DryRun, Devices: []estimator.Buffers{{Device: "CUDA0", Model: u.Model, KV: u.KV / 4, Compute: 2 * u.Compute}}}
	assert.Equal(t, u, known.Calibrated(m, cards(24)).Estimate(launch.Spec, cards(24)).Devices[0])

	novel := estimator.New(estimator.Files{Model: renamed(header(t, dense))}, launch).Calibrated(m, cards(24))
	same := novel.Estimate(launch.Spec, cards(24)).Devices[0]
	assert.Equal(t, []bytesize.Bytes{u.Model, u.KV / 4, 2 * u.Compute}, []bytesize.Bytes{same.Model, same.KV, same.Compute})
	assert.Equal(t, estimator.DryRun, same.Source)
	assert.GreaterOrEqual(t, same.Certain, same.Model+same.KV)

	launch.Spec.Context *= 2
	longer := novel.Estimate(launch.Spec, cards(24)).Devices[0]
	assert.Equal(t, u.KV/2, longer.KV)
	assert.LessOrEqual(t, longer.Certain, longer.Model)
}
