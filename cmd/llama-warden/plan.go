package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"time"

	"llama-warden/cmd/llama-warden/report"
	"llama-warden/estimator/planner"
	"llama-warden/llama"
	"llama-warden/supervisor/preflight"
	"llama-warden/supervisor/settings"
	"llama-warden/supervisor/store"
	"llama-warden/supervisor/survey"
)

const planHeap = 64 << 20

// plan decides as a launch would, prints the decision, and exits as that launch would.
func plan(ctx context.Context, args []string) int {
	// A plan is over in milliseconds, so it collects garbage only if it makes a great deal.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(planHeap)

	args, asJSON := cutSwitch(args, "--json")
	args, gpus, err := cutOption(args, "--gpus")
	if err != nil {
		return finish(err)
	}
	args, ram, err := cutSize(args, "--ram")
	if err = cmp.Or(err, checkStart(args)); err != nil {
		return finish(err)
	}
	set, err := settings.Load(args, os.Environ())
	if err != nil {
		return finish(err)
	}
	surveyor := &survey.Surveyor{CacheDir: set.StateDir}
	if gpus == "" {
		cards, view := openCards(ctx, set)
		defer cards.Close()
		surveyor.GPUs = view
	}
	inputs, err := planInputs(ctx, set, gpus)
	if err != nil {
		return finish(err)
	}
	inputs.RAM, inputs.Surveyor = ram, surveyor
	if inputs.Launch.Service.Router {
		return planModels(ctx, inputs, set.StateDir, asJSON)
	}
	decision, err := decide(ctx, inputs, set.StateDir)
	if err != nil {
		return finish(err)
	}
	decision.Alternatives = planner.Alternatives(decision.Request, decision.Plan)
	decision.Quants = compareQuants(ctx, inputs, decision, set.StateDir)
	write := report.Table
	if asJSON {
		write = report.JSON
	}
	if err := write(os.Stdout, decision); err != nil {
		return finish(err)
	}
	return exitOf(decision)
}

// compareQuants plans the same launch with each model of a repository.
func compareQuants(ctx context.Context, inputs preflight.Inputs, chosen report.Decision, stateDir string) (compared []report.Model) {
	inputs.Machine = &chosen.Request.Machine
	for _, quant := range survey.Quants(ctx, inputs.Launch, chosen.Files.Model) {
		m, files := report.Model{Name: quant.Name, Err: errors.New("its header could not be read")}, chosen.Files
		if files.Model, inputs.Files = quant.Model, &files; quant.Model != nil {
			m.Decision, m.Err = decide(ctx, inputs, stateDir)
		}
		compared = append(compared, m)
	}
	return compared
}

func exitOf(decision report.Decision) int {
	switch {
	case decision.Verdict != planner.Refused:
		return 0
	case decision.Shortfall.HeldByOthers:
		return exitLater
	}
	return exitNever
}

func planInputs(ctx context.Context, set settings.Settings, gpus string) (inputs preflight.Inputs, err error) {
	launch, err := set.Launch(ctx, os.Environ())
	if errors.Is(err, fs.ErrNotExist) && set.Server == "" {
		// People plan before they install.
		launch, err = llama.Parse(llama.Assume(llama.Newest), set.Args, os.Environ())
	}
	if err == nil {
		err = launch.Service.CheckExposure(launch.Service.Hosts)
	}
	if inputs = (preflight.Inputs{Launch: launch, Policy: set.Policy}); err == nil && gpus != "" {
		if inputs.Imagined, err = survey.Imagined(gpus); err != nil {
			err = llama.Invalid(fmt.Errorf("--gpus: %w", err))
		}
	}
	return inputs, err
}

func decide(ctx context.Context, inputs preflight.Inputs, stateDir string) (decision report.Decision, err error) {
	facts, err := preflight.Gather(ctx, inputs)
	if err != nil {
		return decision, err
	}
	if facts.Estimator != nil { // the alternatives cross the same ground
		facts.Estimator = facts.Estimator.Remembering()
	}
	record, _ := store.For(stateDir, inputs.Launch, facts.Files, facts.Machine.Devices).Load() // a launch would go on without it too
	decision.At = time.Now()
	facts.Lessons, decision.Lessons = record.InForce(decision.At), record.Describe(decision.At)
	decision.Plan, err = facts.Decide(ctx)
	decision.Request, decision.Files = facts.Request, facts.Files
	return decision, err
}
