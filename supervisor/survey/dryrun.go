package survey

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"llama-warden/estimator"
	"llama-warden/internal/llamabin"
	"llama-warden/llama"
	"llama-warden/logparse"
)

// ErrNoDryRun means that this installation cannot size the launch without running it.
var ErrNoDryRun = errors.New("no dry run is available")

const dryRunTimeout = time.Minute

// DryRun has llama.cpp's own fit-params, from beside the server, size the main
// model's buffers. It makes a context on every GPU, so call it only while no
// server runs. The program knows no draft, projector, adapter or unified cache;
// the result's Spec is what it did measure. Figures are rounded down to MiB.
func DryRun(ctx context.Context, l llama.Launch) (estimator.Measured, error) {
	program, args := beside(l.Build, "llama-fit-params"), []string(nil)
	if program == "" && l.Build.Has(llama.FitPrint) {
		program, args = beside(l.Build, "llama"), []string{"fit-params"}
	}
	model := downloads{build: l.Build, env: l.Env}.locate(l.Spec.Model)
	if program == "" || model.path == "" || !l.Build.Has(llama.FitFlag) || len(l.Spec.RPC) > 0 && !l.Build.Accepts("--rpc") {
		return estimator.Measured{}, ErrNoDryRun
	}
	spec, flags, err := dryRunLaunch(l, model.path)
	if err != nil {
		return estimator.Measured{}, err
	}
	report := []string{"-v"}
	if l.Build.Has(llama.FitPrint) {
		report = []string{"-fitp", "on"}
	}
	ctx, cancel := context.WithTimeout(ctx, dryRunTimeout)
	defer cancel()
	// An old one fails when the model does not fit, but has printed its table by then.
	answer, err := llamabin.Ask(ctx, program, l.Env, slices.Concat(args, flags, report)...)
	var buffers []estimator.Buffers
	for _, b := range logparse.ParseDryRun(answer.Stdout, answer.Stderr) {
		buffers = append(buffers, estimator.Buffers{Device: b.Device, Model: b.Model, KV: b.KV, Compute: b.Compute})
	}
	if buffers == nil {
		return estimator.Measured{}, errors.Join(fmt.Errorf("%s gave no sizes", program), err)
	}
	return estimator.Measured{Spec: spec, Devices: buffers, Source: estimator.DryRun}, nil
}

// dryRunLaunch keeps the settings that fit-params accepts. It refuses the server's own.
func dryRunLaunch(l llama.Launch, modelPath string) (llama.Spec, []string, error) {
	spec := l.Spec
	spec.Projector, spec.Draft, spec.Adapters, spec.ControlVectors = llama.Source{}, llama.Draft{}, nil, nil
	spec.Embeddings = false
	if spec.UnifiedKV { // one sequence has the same cache and mask
		spec.Slots, spec.UnifiedKV = 1, false
	}

	args := []string{"-m", modelPath, "-np", strconv.Itoa(spec.Slots)}
	if len(spec.RPC) > 0 {
		args = append(args, "--rpc", strings.Join(spec.RPC, ","))
	}
	if spec.NoHost {
		args = append(args, "--no-host")
	}
	for _, o := range spec.KVOverrides {
		if o.Type != "str" { // text sizes nothing, and may hold a comma
			args = append(args, "--override-kv", o.Key+"="+o.Type+":"+o.Value)
		}
	}
	for _, u := range spec.Unmodelled { // one that is the server's own makes the dry run fail, as it should
		args = append(append(args, u.Flag), u.Values...)
	}
	base, err := llama.Parse(l.Build, args, nil)
	if err != nil {
		return llama.Spec{}, nil, err
	}
	asked, defaults := spec, base.Spec
	asked.Slots, asked.UnifiedKV, asked.Warmup = defaults.Slots, defaults.UnifiedKV, defaults.Warmup
	asked.CacheRAM, asked.Checkpoints = defaults.CacheRAM, defaults.Checkpoints
	asked.ProjectorAuto, asked.ProjectorOffload = defaults.ProjectorAuto, defaults.ProjectorOffload
	asked.Fit, asked.FitContext, asked.FitTarget = defaults.Fit, defaults.FitContext, defaults.FitTarget
	asked.Typed = llama.Context | llama.GPULayers // written out, they stop the search after its first step
	return spec, base.With(asked).Args, nil
}
