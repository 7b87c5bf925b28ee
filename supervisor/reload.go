package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/internal/preflight"
	"llama-warden/internal/status"
	"llama-warden/internal/systemd"
)

// reloading applies the config file as it is now. An edit that is invalid or cannot fit changes nothing.
func (s *supervisor) reloading(resume step) (step, error) {
	if s.everReady {
		systemd.Reloading()
		defer systemd.Ready()
	}
	if s.settings.Config == "" {
		s.Log.Info("nothing to reload: no config file is in use")
		return resume, nil
	}
	edited, relaunch, err := s.readEdit()
	switch {
	case interrupted(err):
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
	s.fallback = new(s.intent)
	s.adopt(edited)
	return s.replace(because(status.Reload, "the config file changed the launch"))
}

// readEdit returns the intent in the config file, and whether it needs another server.
func (s *supervisor) readEdit() (edited intent, relaunch bool, err error) {
	current, reread, log, machine := s.intent, s.Reread, s.Log, s.vacated().Machine
	running := s.server != nil
	type edit struct {
		intent
		relaunch bool
	}
	e, err := await(s, func(ctx context.Context) (e edit, err error) {
		if e.settings, e.launch, err = reread(ctx); err != nil {
			return e, err
		}
		where := cmp.Or(e.settings.Edited(current.settings), e.settings.Config)
		if err := current.canBecome(e.intent); err != nil {
			return e, fmt.Errorf("%s: %w", where, err)
		}
		if e.relaunch = current.launchesOtherwise(e.intent); !e.relaunch || !running {
			return e, nil
		}
		e.request, e.plan, err = preflight.Run(ctx, preflight.Inputs{
			Launch: e.launch, Policy: e.settings.Policy, Machine: &machine,
			Lessons: func(m estimator.Machine) planner.Lessons {
				e.recall(m, log)
				return e.record.Lessons
			},
		})
		if err == nil && e.plan.Verdict == planner.Refused {
			err = refusal(e.request, e.plan)
		}
		if err != nil {
			return e, fmt.Errorf("%s: %w", where, err)
		}
		e.relaunch = !sameLaunch(e.plan, current.plan)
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
	case i.settings.Metrics != edited.settings.Metrics, i.settings.StateDir != edited.settings.StateDir,
		i.settings.LogJSON != edited.settings.LogJSON:
		return errors.New("metrics, state-dir and log-format change only with a restart of the warden")
	}
	return nil
}

// launchesOtherwise reports whether the edit touches the server's command or its share of the cards.
func (i intent) launchesOtherwise(edited intent) bool {
	old, next := i.settings.Policy, edited.settings.Policy
	return i.launch.Build.Path != edited.launch.Build.Path || !slices.Equal(i.launch.Args, edited.launch.Args) ||
		old.Budget != next.Budget || old.Leave != next.Leave
}

// rollBack returns to the launch from before a reload, because the new one could not be started.
func (s *supervisor) rollBack(err error) step {
	s.reject(fmt.Errorf("%s: %w", cmp.Or(s.settings.Edited(s.fallback.settings), s.settings.Config), err))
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
