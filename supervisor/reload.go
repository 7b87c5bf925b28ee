package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"llama-warden/estimator/planner"
	"llama-warden/internal/systemd"
	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/preflight"
)

// reloading applies the config, key and certificate files as they are now.
// An edit that is invalid or cannot fit changes nothing.
func (s *supervisor) reloading(resume step) (step, error) {
	if s.everReady {
		systemd.Reloading()
		defer systemd.Ready()
	}
	edited, relaunch, err := s.readEdit()
	if err == nil && !relaunch {
		err = s.Gateway.Reconfigure(edited.launch.Service) // a renewed certificate needs no new server
	}
	switch {
	case interrupted(err):
		select {
		case s.Reload <- syscall.SIGHUP: // for the next server
		default:
		}
		return nil, err
	case err != nil:
		s.reject(err)
		return resume, nil
	}
	s.account.reloads.Applied++
	s.account.rejected = false
	s.Log.Info("config reloaded")
	if !relaunch {
		current := s.intent
		current.settings = edited.settings
		s.adopt(current)
		s.restore.restart(time.Now(), false)
		return resume, nil
	}
	if s.server == nil {
		s.adopt(edited)
		return s.planning, nil
	}
	s.fallback, edited.request = new(s.intent), s.request
	s.adopt(edited)
	return s.replace(because(diagnosis.Reload, "the config file changed the launch"))
}

// readEdit returns the intent in the config file, and whether it needs another server.
func (s *supervisor) readEdit() (edited intent, relaunch bool, err error) {
	current, reread, log, machine := s.intent, s.Reread, s.Log, s.vacated().Machine
	running, hosts := s.server != nil, s.Hosts
	type edit struct {
		intent
		relaunch bool
	}
	e, err := await(s, func(ctx context.Context) (e edit, err error) {
		if e.settings, e.launch, err = reread(ctx, current.launch); err != nil {
			return e, err
		}
		where := cmp.Or(e.settings.Edited(current.settings), e.settings.Config, "the command line")
		if err := cmp.Or(current.canBecome(e.intent), e.launch.Service.CheckExposure(hosts)); err != nil {
			return e, fmt.Errorf("%s: %w", where, err)
		}
		if e.relaunch = current.launchesOtherwise(e.intent); !e.relaunch || !running {
			return e, nil
		}
		drafted, err := e.draft(ctx, preflight.Inputs{Machine: &machine}, 0, log)
		if err == nil && drafted.plan.Verdict == planner.Refused {
			err = refusal(drafted.request, drafted.plan)
		}
		if err != nil {
			return e, fmt.Errorf("%s: %w", where, err)
		}
		e.relaunch = !sameLaunch(drafted.plan.Launch, current.plan.Launch)
		return e, nil
	})
	return e.intent, e.relaunch, err
}

// canBecome rejects the edits that a running warden cannot make, and the flags that its server does not have.
func (i intent) canBecome(edited intent) error {
	old, next := i.launch.Service, edited.launch.Service
	unknown := slices.DeleteFunc(slices.Clone(edited.launch.Unlisted), func(flag string) bool {
		return slices.Contains(i.launch.Unlisted, flag)
	})
	switch {
	case len(unknown) > 0:
		return fmt.Errorf("llama-server has no flag %s", strings.Join(unknown, " or "))
	case old.Host != next.Host || old.Port != next.Port || (old.TLSCert == "") != (next.TLSCert == ""):
		return errors.New("the address, and whether it uses TLS, change only with a restart of the warden")
	case next.Router && !old.Router:
		return errors.New("it names no model; to run a router instead, restart the warden")
	case len(old.APIKeys) > 0 && len(next.APIKeys) == 0: // a file that was read too early must not open the server
		return errors.New("the last API key can be removed only with a restart of the warden")
	case i.settings.Metrics != edited.settings.Metrics, i.settings.StateDir != edited.settings.StateDir,
		i.settings.LogJSON != edited.settings.LogJSON:
		return errors.New("metrics, state-dir and log-format change only with a restart of the warden")
	}
	return nil
}

// launchesOtherwise reports whether the edit touches the server's command or its share of the cards.
func (i intent) launchesOtherwise(edited intent) bool {
	old, next := i.settings.Policy, edited.settings.Policy
	return !sameLaunch(i.launch, edited.launch) || old.Budget != next.Budget || old.Leave != next.Leave
}

// rollBack returns to the launch from before a reload, because the new one could not be started.
func (s *supervisor) rollBack(err error) step {
	s.reject(fmt.Errorf("%s: %w", cmp.Or(s.settings.Edited(s.fallback.settings), s.settings.Config, "the command line"), err))
	previous := *s.fallback
	previous.planned = false
	s.fallback, s.streak.failures = nil, 0
	s.adopt(previous)
	return s.planning
}

func (s *supervisor) reject(err error) {
	s.account.reloads.Rejected++
	s.account.rejected = true
	s.Log.Error("config rejected, so the previous one stays in force: " + err.Error())
}
