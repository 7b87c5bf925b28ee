package survey

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"llama-warden/estimator"
	"llama-warden/internal/llama"
)

// ErrNoDryRun means that this installation cannot size the launch without running it.
var ErrNoDryRun = errors.New("no dry run is available")

const (
	dryRunTimeout = time.Minute
	hostRow       = "Host"
)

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
	answer, err := llama.Ask(ctx, program, l.Env, slices.Concat(args, flags, report)...)
	buffers := parseDryRun(answer)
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

// parseDryRun reads the rows of --fit-print, or else the first memory breakdown in the log.
func parseDryRun(answer llama.Answer) []estimator.Buffers {
	rows := regexp.MustCompile(`(?m)^(\S+) (\d{1,12}) (\d{1,12}) (\d{1,12}) ?$`).FindAllStringSubmatch(answer.Stdout, -1)
	if rows == nil {
		_, table, _ := strings.Cut(answer.Stderr, "| memory breakdown [MiB]")
		table, _, _ = strings.Cut(table, "| memory breakdown [MiB]")
		row := regexp.MustCompile(`breakdown_print: \| +- (\S+)[^|]*\|.*\d+ = +(\d{1,12}) \+ +(\d{1,12}) \+ +(\d{1,12})`)
		rows = row.FindAllStringSubmatch(table, -1)
	}
	var buffers []estimator.Buffers
	for _, row := range rows {
		b := estimator.Buffers{Device: row[1], Model: mebibytes(row[2]), KV: mebibytes(row[3]), Compute: mebibytes(row[4])}
		if last := len(buffers) - 1; last >= 0 && buffers[last].Device == hostRow {
			buffers[last].Model += b.Model // the rows after it are other host buffers, such as CPU_REPACK
			continue
		}
		buffers = append(buffers, b)
	}
	if len(buffers) == 0 || buffers[len(buffers)-1].Device != hostRow { // it was cut short
		return nil
	}
	return buffers
}
