package supervisor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/internal/preflight"
	"llama-warden/internal/report"
	"llama-warden/internal/state"
	"llama-warden/internal/status"
	"llama-warden/internal/survey"
)

// planning decides what to launch, unless the last plan still stands.
func (s *supervisor) planning() (step, error) {
	if s.waitingSince.IsZero() {
		s.enter(status.Planning, "planning the launch")
	}
	if err := s.takeTurn(); err != nil {
		return nil, err
	}
	if s.planned {
		return s.loading, nil
	}
	request, plan, err := s.decide()
	switch {
	case errors.Is(err, survey.ErrUnavailable) && s.everReady:
		return s.waiting(err.Error(), &FatalError{Headline: "stopped: " + err.Error(), Temporary: true})
	case err != nil:
		return nil, err
	case plan.Verdict != planner.Refused:
		s.request, s.plan = request, plan
		s.announce()
	case plan.Shortfall.HeldByOthers:
		return s.waitForOthers(request, plan)
	case !s.served:
		return nil, refusal(request, plan)
	default:
		// It has served, and most requests may never reach the limit. An outage would be the greater harm.
		s.Log.Warn("nothing that is allowed would fit at its peak, so the server restarts unchanged", "cause", s.cause.reason)
	}
	s.planned, s.waitingSince = true, time.Time{}
	return s.loading, nil
}

// decide gathers the facts afresh and plans on them.
func (s *supervisor) decide() (planner.Request, planner.Plan, error) {
	type decision struct {
		intent
		request planner.Request
		plan    planner.Plan
	}
	current, surveyor, log, waiting := s.intent, s.surveyor, s.Log, s.longestWaiting()
	d, err := await(s, func(ctx context.Context) (d decision, err error) {
		d.request, d.plan, err = preflight.Run(ctx, preflight.Inputs{
			Launch: current.launch, Policy: current.settings.Policy, Surveyor: surveyor,
			Lessons: func(m estimator.Machine) planner.Lessons {
				if current.memory == nil {
					current.recall(m, log)
				}
				return current.record.Lessons
			},
		})
		if d.intent = current; err == nil && current.asked != nil {
			d.plan = planner.Recover(d.request, *current.asked, waiting)
		}
		return d, err
	})
	if err == nil {
		s.memory, s.record = d.memory, d.record
	}
	return d.request, d.plan, err
}

// replan is decide on facts that are already at hand.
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

// announce says what the new plan changes and why, in one line, and what is worth a warning.
func (s *supervisor) announce() {
	for _, warning := range s.plan.Warnings {
		s.warnOnce(warning)
	}
	what, effect := report.Changes(s.plan)
	if effect != "" {
		effect = "; " + effect
	}
	why := s.cause
	if why.reason == "" {
		why = s.firstCause()
	}
	s.restore.restart(time.Now(), s.plan.Degraded)
	wasDegraded := s.account.degraded != ""
	s.account.degraded = ""
	switch {
	case s.plan.Degraded:
		s.account.degraded = fmt.Sprintf("degraded: %s because %s%s", what, why.reason, effect)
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
	headline, detail := report.Refusal(request, plan)
	return &FatalError{Headline: headline, Detail: detail, Temporary: plan.Shortfall.HeldByOthers}
}

// recall reads what earlier runs have learned. A state that cannot be read never stops a launch.
func (i *intent) recall(m estimator.Machine, log hclog.Logger) {
	i.memory = new(state.For(i.settings.StateDir, i.launch, m.Devices))
	var err error
	if i.record, err = i.memory.Load(); err != nil {
		log.Warn("starting without what earlier runs learned", "error", err)
	}
	if i.record.Lessons.Failed {
		log.Info("memory ran out in an earlier run of this launch", "last_worked_with", strings.Join(i.record.Worked, " "))
	}
}

// remember stores the record, if there is a place for it.
func (s *supervisor) remember() {
	if s.memory == nil {
		return
	}
	if err := s.memory.Save(s.record); err != nil {
		s.warnOnce("what the warden learns will be lost when it stops: " + err.Error())
	}
}
