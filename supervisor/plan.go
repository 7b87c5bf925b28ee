package supervisor

import (
	"context"
	"fmt"
	"time"

	"llama-warden/internal/gpu"
	"llama-warden/llama"
	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/cardlock"
	"llama-warden/supervisor/lifecycle"
	"llama-warden/supervisor/notice"
)

// A warden that has had its turn this long and holds nothing on the cards is downloading, or stuck.
const emptyTurn = 3 * time.Second

// plan takes its turn on the cards, and then decides what to launch.
func (s *supervisor) plan(a lifecycle.Plan) {
	s.lock.Release()
	if s.watch(gpu.Selection{}) || s.sampler.health == nvmlUntried { // the lock needs the cards' names
		s.sampleThen(func() { s.plan(a) })
		return
	}
	if patience, ours := s.takeTurn(); !ours && !a.SkipTurn {
		s.sampleThen(s.then(lifecycle.Blocked{Kind: lifecycle.AnotherLoad, Patience: patience}))
		return
	}
	drafter, current, sample, forgets := s.drafter(), s.intent, s.sampleTaker(), s.history.forgets
	s.beside(s.task, func(ctx context.Context) completion {
		drafted, err := drafter.draft(ctx, current)
		before := sample(ctx)
		return func() {
			if s.observe(before); forgets != s.history.forgets {
				s.plan(a)
				return
			}
			if drafted.obstacle(err).Kind != 0 {
				s.Peers.Withdraw()
			} else if !s.admitted(drafted, a) {
				return
			}
			s.planned(drafted, err)
		}
	})
}

// admitted reports whether the other models have left room for a plan. If not, it plans again once they have.
func (s *supervisor) admitted(drafted intent, a lifecycle.Plan) bool {
	admission := s.Peers.Claim(drafted.plan, drafted.facts.Machine)
	select {
	case <-admission:
		return true
	default:
	}
	s.lock.Release() // a model that is to make room may need a restart first
	s.beside(s.task, func(ctx context.Context) completion {
		select {
		case <-admission:
		case <-ctx.Done():
		}
		return func() { s.plan(a) }
	})
	return false
}

// takeTurn locks the cards, or says how long the warden that has them is worth waiting for.
func (s *supervisor) takeTurn() (patience time.Duration, ours bool) {
	if s.intent.Launch.Service.Router { // it loads nothing
		return 0, true
	}
	var uuids []string
	patience = min(emptyTurn, s.intent.Settings.Wait)
	for _, card := range gpu.Usable(s.sampler.latest.Cards, s.intent.Launch.Env) {
		uuids = append(uuids, card.UUID)
		if !card.Known || card.Free+card.Reserved < card.Total {
			patience = s.intent.Settings.Wait
		}
	}
	s.lock, ours = cardlock.Try(uuids)
	return patience, ours
}

func (s *supervisor) planned(drafted intent, err error) {
	if obstacle := drafted.obstacle(err); obstacle.Kind != 0 {
		s.lock.Release()
		if obstacle.Kind == lifecycle.Shortage {
			s.nameHolders(drafted, &obstacle)
		}
		if err == nil { // so that the next try reads no file again, and `status` shows who holds what
			drafted.plan, drafted.stands = s.intent.plan, false
			s.intent = drafted
		}
		s.send(lifecycle.Blocked{Obstacle: obstacle})
		return
	}
	last := s.intent
	s.intent, s.history.holdersNamed = drafted, false
	if last.served && !drafted.served {
		s.Log.Info("llama-server, a model file or the devices have changed, so the launch is planned afresh")
	}
	if !drafted.plan.Launch.Same(last.plan.Launch) || drafted.plan.Degraded != last.plan.Degraded {
		s.announce()
	}
	s.intent.stands, s.intent.restoring = true, false
	build := drafted.Launch.Build
	s.send(lifecycle.Planned{
		Degraded: drafted.plan.Degraded, AnswersWhileDecoding: build.Has(llama.SlotsDuringDecode) || !build.Knows(llama.SlotsDuringDecode),
	})
}

// nameHolders says who has the memory that a plan lacks.
func (s *supervisor) nameHolders(refused intent, o *lifecycle.Obstacle) {
	short := refused.plan.Shortfall
	o.Line = fmt.Sprintf("%s needs %s and others have left %s", short.Device, short.Need, short.Available)
	holders := describe(s.sampler.latest.CrowdOn(refused.facts.Machine, short.Device).Holders)
	if holders == "" {
		return
	}
	o.Detail = fmt.Sprintf("  On %s, %s.\n%s", short.Device, holders, o.Detail)
	if !s.history.holdersNamed {
		s.history.holdersNamed = true
		s.Log.Warn(fmt.Sprintf("%s is in use: %s", short.Device, holders))
	}
}

// announce says what the new plan changes and why, in one line.
func (s *supervisor) announce() {
	plan := s.intent.plan
	for _, warning := range plan.Warnings {
		s.Log.Warn(warning)
	}
	what, effect := notice.Adjustments(plan)
	if effect != "" {
		effect = "; " + effect
	}
	wasDegraded := s.history.degraded != ""
	s.history.degraded = ""
	switch why := s.whyDegraded(); {
	case plan.Degraded:
		s.history.degraded = fmt.Sprintf("degraded: %s because %s%s", what, why.Public, effect)
		s.Log.Warn(fmt.Sprintf("degraded: %s because %s%s", what, why.Private, effect))
	case wasDegraded:
		s.Log.Info("restored: running as asked again")
	case what != "":
		s.Log.Info("adjusted: " + what + effect)
	}
	for _, u := range plan.Footprint.Devices {
		s.Log.Debug("predicted peak", "device", u.Device.Name, "peak", u.Peak(), "free", u.Device.Free)
	}
}

func (s *supervisor) whyDegraded() lifecycle.Reason {
	switch {
	case s.intent.asked != nil && s.history.shortage != lifecycle.Reason{}:
		return s.history.shortage
	case s.intent.facts.Lessons.Failed:
		return lifecycle.Because("", "memory ran out in an earlier run")
	case s.intent.asked == nil && s.intent.plan.CrowdedOff == "":
		return lifecycle.Because("", "the flags as typed do not fit")
	}
	crowd := s.sampler.latest.CrowdOn(s.intent.facts.Machine, s.intent.plan.CrowdedOff)
	return blame(lifecycle.Because("", "other programs hold the memory"), crowd)
}

// vet plans the successor of a server that works.
func (s *supervisor) vet(a lifecycle.Vet) {
	drafter, next := s.drafter(), s.intent
	if a.Cause == diagnosis.Reload {
		next = *s.edit
	}
	next.stands, next.restoring = false, a.Cause == diagnosis.Restore
	needsChange := next.restoring
	if a.Cause == diagnosis.Spill {
		spill, _ := s.server.memory.Spilled()
		needsChange = !spill.FitsNow
		next.noteSpill(s.server.memory)
	}
	s.beside(s.task, func(ctx context.Context) completion {
		drafted, err := drafter.draft(ctx, next)
		objection := drafted.obstacle(err).Line
		if objection == "" && needsChange && drafted.plan.Launch.Same(next.plan.Launch) {
			objection = "it would start the same server"
		}
		return s.then(lifecycle.Vetted{Objection: objection})
	})
}
