package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"llama-warden/llama"
	"llama-warden/supervisor/control"
	"llama-warden/supervisor/settings"
	"llama-warden/supervisor/status"
)

// The exit codes of status.
const (
	statusAsAsked = iota
	statusDegraded
	statusDown
)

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

// A search is which wardens the user means.
type search struct{ port, stateDir string }

func parseSearch(args []string) (s search, err error) {
	if args, s.port, err = cutOption(args, "--port"); err != nil {
		return s, err
	}
	if s.stateDir, args, err = settings.StateDir(args, os.Environ()); err == nil && len(args) > 0 {
		err = fmt.Errorf("unexpected argument %q; see `llama-warden help`", args[0])
	}
	return s, llama.Invalid(err)
}

// find prefers the wardens that use this user's state folder.
func (s search) find(ctx context.Context) []control.Warden {
	found := control.Find(ctx, s.stateDir, func(w status.Snapshot) bool {
		return s.port == "" || slices.ContainsFunc(strings.Split(w.Address, ", "), func(address string) bool {
			return address == s.port || strings.HasSuffix(address, ":"+s.port)
		})
	})
	if own := slices.DeleteFunc(slices.Clone(found), func(w control.Warden) bool { return w.StateDir != s.stateDir }); len(own) > 0 {
		return own
	}
	return found
}

// findWarden returns the status of the one warden that is meant.
func findWarden(ctx context.Context, args []string) (status.Snapshot, error) {
	search, err := parseSearch(args)
	if err != nil {
		return status.Snapshot{}, err
	}
	found := search.find(ctx)
	switch len(found) {
	case 0:
		return status.Snapshot{}, errors.New("down: found no running warden that this user may ask")
	case 1:
		return found[0].Snapshot, nil
	}
	var addresses []string
	for _, s := range found {
		addresses = append(addresses, s.Address)
	}
	return status.Snapshot{}, fmt.Errorf("wardens run on %s; choose one with --port", strings.Join(addresses, " and "))
}
