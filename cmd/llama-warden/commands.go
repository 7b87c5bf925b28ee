package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/internal/control"
	"llama-warden/internal/explain"
	"llama-warden/internal/llama"
	"llama-warden/internal/preflight"
	"llama-warden/internal/report"
	"llama-warden/internal/settings"
	"llama-warden/internal/state"
	"llama-warden/internal/status"
	"llama-warden/internal/survey"
)

// The exit codes of status.
const (
	statusAsAsked = iota
	statusDegraded
	statusDown
)

const planHeap = 24 << 20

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
	request, decision, err := decide(ctx, args, gpus)
	if err != nil {
		return finish(err)
	}
	write := report.Table
	if asJSON {
		write = report.JSON
	}
	switch err := write(os.Stdout, request, decision); {
	case err != nil || decision.Verdict != planner.Refused:
		return finish(err)
	case decision.Shortfall.HeldByOthers:
		return exitLater
	}
	return exitNever
}

func decide(ctx context.Context, args []string, gpus string) (request planner.Request, decision planner.Plan, err error) {
	set, err := settings.Load(args, os.Environ())
	if err != nil {
		return request, decision, err
	}
	monitor := startMonitor(ctx)
	defer monitor.Close()
	launch, err := set.Launch(ctx, os.Environ())
	if errors.Is(err, fs.ErrNotExist) && set.Server == "" {
		// People plan before they install.
		launch, err = llama.Parse(llama.Assume(llama.Newest), set.Args, os.Environ())
	}
	if err != nil {
		return request, decision, err
	}
	inputs := preflight.Inputs{
		Launch: launch, Policy: set.Policy, Surveyor: &survey.Surveyor{GPUs: monitor, CacheDir: set.StateDir},
		Lessons: func(m estimator.Machine) planner.Lessons {
			record, _ := state.For(set.StateDir, launch, m.Devices).Load() // a launch would go on without it too
			return record.Lessons
		},
	}
	if gpus != "" {
		if inputs.Imagined, err = survey.Imagined(gpus); err != nil {
			return request, decision, fmt.Errorf("--gpus: %w", err)
		}
	}
	return preflight.Run(ctx, inputs)
}

func showStatus(ctx context.Context, args []string) int {
	args, asJSON := cutSwitch(args, "--json")
	snapshot, err := findWarden(ctx, args)
	if err == nil && asJSON {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(snapshot)
	} else if err == nil {
		err = snapshot.WriteText(os.Stdout)
	}
	switch {
	case err != nil:
		complain(err)
		return statusDown
	case snapshot.State != status.Serving:
		return statusDown
	case snapshot.Degraded:
		return statusDegraded
	}
	return statusAsAsked
}

// healthcheck exits 0 or 1, the only codes that Docker allows one.
func healthcheck(ctx context.Context, args []string) int {
	snapshot, err := findWarden(ctx, args)
	if err == nil && snapshot.State != status.Serving {
		err = errors.New(snapshot.Line)
	}
	if err != nil {
		complain(err)
		return 1
	}
	return 0
}

// findWarden returns the status of the one warden that is meant.
func findWarden(ctx context.Context, args []string) (status.Snapshot, error) {
	args, port, err := cutOption(args, "--port")
	if err != nil {
		return status.Snapshot{}, err
	}
	stateDir, args, err := settings.StateDir(args, os.Environ())
	if err != nil {
		return status.Snapshot{}, err
	} else if len(args) > 0 {
		return status.Snapshot{}, fmt.Errorf("unexpected argument %q; see `llama-warden help`", args[0])
	}
	found := control.Find(ctx, stateDir, func(s status.Snapshot) bool {
		return port == "" || s.Address == port || strings.HasSuffix(s.Address, ":"+port)
	})
	if own := slices.DeleteFunc(slices.Clone(found), func(s status.Snapshot) bool { return s.StateDir != stateDir }); len(own) > 0 {
		found = own
	}
	switch len(found) {
	case 0:
		return status.Snapshot{}, errors.New("down: found no running warden that this user may ask")
	case 1:
		return found[0], nil
	}
	var addresses []string
	for _, s := range found {
		addresses = append(addresses, s.Address)
	}
	return status.Snapshot{}, fmt.Errorf("wardens run on %s; choose one with --port", strings.Join(addresses, " and "))
}

func explainLog(args []string) int {
	args, asJSON := cutSwitch(args, "--json")
	if len(args) > 1 {
		return finish(errors.New("explain reads one file, or standard input"))
	}
	var log io.Reader = os.Stdin
	if path := cmp.Or(args...); path != "" && path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return finish(err)
		}
		defer file.Close()
		log = file
	}
	finding, err := explain.Read(log)
	switch {
	case err != nil:
		return finish(err)
	case asJSON:
		return finish(finding.WriteJSON(os.Stdout))
	}
	return finish(finding.WriteText(os.Stdout))
}

// cutSwitch removes a flag from args, and reports whether it was there.
func cutSwitch(args []string, flag string) (rest []string, found bool) {
	rest = slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == flag })
	return rest, len(rest) < len(args)
}

// cutOption removes a flag and its value from args. A flag parser would misread llama-server's flags around it.
func cutOption(args []string, flag string) (rest []string, value string, err error) {
	for i := 0; i < len(args); i++ {
		switch joined, isJoined := strings.CutPrefix(args[i], flag+"="); {
		case isJoined:
			value = joined
		case args[i] != flag:
			rest = append(rest, args[i])
		case i+1 == len(args):
			return nil, "", errors.New(flag + " needs a value")
		default:
			i++
			value = args[i]
		}
	}
	return rest, value, nil
}
