package supervisor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"llama-warden/estimator/planner"
	"llama-warden/internal/llamabin"
	"llama-warden/llama"
	"llama-warden/supervisor/notice"
	"llama-warden/supervisor/preflight"
	"llama-warden/supervisor/status"
	"llama-warden/supervisor/survey"
)

// planning decides what to launch, unless the last plan still stands.
func (s *supervisor) planning() (step, error) {
	if s.waitingSince.IsZero() {
		s.enter(status.Planning, "planning the launch")
	}
	if err := s.takeTurn(); err != nil {
		return nil, err
	}
	if err := s.followUpgrade(); err != nil {
		return nil, err
	}
	if s.planned {
		return s.loading, nil
	}
	current, where, waiting, log := s.intent, preflight.Inputs{Surveyor: s.surveyor}, s.longestWaiting(), s.Log
	drafted, err := await(s, func(ctx context.Context) (intent, error) { return current.draft(ctx, where, waiting, log) })
	if errors.Is(err, survey.ErrUnavailable) && s.everReady {
		return s.waiting(err.Error(), &FatalError{Headline: "stopped: " + err.Error(), Temporary: true})
	} else if err != nil {
		return nil, err
	}
	s.file, s.record = drafted.file, drafted.record

	switch plan := drafted.plan; {
	case plan.Verdict != planner.Refused:
		s.intent = drafted
		if !sameLaunch(plan.Launch, current.plan.Launch) || plan.Degraded != current.plan.Degraded {
			s.announce()
		}
	case plan.Shortfall.HeldByOthers:
		return s.waitForOthers(drafted.request, plan)
	case !s.served:
		return nil, refusal(drafted.request, plan)
	default:
		// It has served, and most requests may never reach the limit. An outage would be the greater harm.
		s.Log.Warn("nothing that is allowed would fit at its peak, so the server restarts unchanged", "cause", s.cause.reason)
	}
	s.planned, s.waitingSince = true, time.Time{}
	s.restore.restart(time.Now(), s.plan.Degraded)
	return s.loading, nil
}

// followUpgrade starts afresh if llama.cpp has been replaced on disk. What was true of the old build's flags,
// memory and log may not be of the new one's.
func (s *supervisor) followUpgrade() error {
	current := s.intent
	if !llamabin.Replaced(current.launch.Build, current.launch.Env) {
		return nil
	}
	launch, err := await(s, func(ctx context.Context) (llama.Launch, error) {
		build, err := current.settings.Build(ctx, current.launch.Env)
		if err != nil {
			return llama.Launch{}, err
		}
		return current.launch.Under(build)
	})
	if err != nil {
		return err
	}
	s.Log.Info("llama-server has changed on disk, so the launch is planned again")
	s.intent = intent{settings: current.settings, launch: launch}
	return nil
}

// replan plans on facts that are already at hand.
func (s *supervisor) replan(r planner.Request) planner.Plan {
	if s.asked == nil {
		return planner.Decide(r)
	}
	return planner.Recover(r, *s.asked, s.longestWaiting())
}

func (s *supervisor) longestWaiting() int {
	if held := s.Gateway.Activity(); held.Held > 0 {
		return max(held.LongestWaiting, s.interruptedPrompt)
	}
	return 0
}

// announce says what the new plan changes and why, in one line.
func (s *supervisor) announce() {
	for _, warning := range s.plan.Warnings {
		s.Log.Warn(warning)
	}
	what, effect := notice.Adjustments(s.plan)
	if effect != "" {
		effect = "; " + effect
	}
	why := s.cause
	if why.reason == "" {
		why = s.firstCause()
	}
	wasDegraded := s.degraded != ""
	s.degraded = ""
	switch {
	case s.plan.Degraded:
		s.degraded = fmt.Sprintf("degraded: %s because %s%s", what, why.reason, effect)
		s.Log.Warn(fmt.Sprintf("degraded: %s because %s%s", what, why.private, effect))
	case wasDegraded:
		s.Log.Info("restored: running as asked again")
	case what != "":
		s.Log.Info("adjusted: " + what + effect)
	}
	for _, u := range s.plan.Footprint.Devices {
		s.Log.Debug("predicted peak", "device", u.Device.Name, "peak", u.Peak(), "free", u.Device.Free)
	}
}

// firstCause explains a launch that is degraded from the start.
func (s *supervisor) firstCause() cause {
	if s.record.Lessons.Failed {
		return because("", "memory ran out in an earlier run")
	}
	return because("", "the flags as typed do not fit")
}

func refusal(request planner.Request, plan planner.Plan) *FatalError {
	headline, detail := notice.Refusal(request, plan)
	return &FatalError{Headline: headline, Detail: detail, Temporary: plan.Shortfall.HeldByOthers}
}
