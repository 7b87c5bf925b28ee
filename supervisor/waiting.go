package supervisor

import (
	"fmt"
	"time"

	"llama-warden/estimator/planner"
	"llama-warden/internal/gpu"
	"llama-warden/supervisor/cardlock"
	"llama-warden/supervisor/status"
)

const (
	// turnRetry is how often a warden asks whether another has finished loading.
	turnRetry = 20 * time.Millisecond
	// A warden that has had its turn this long and holds nothing on the cards is downloading, or stuck.
	emptyTurn = 3 * time.Second
)

// takeTurn waits for other wardens to finish loading onto the cards, then samples what they have left.
// The wait is bounded, since a race can be recovered from and a stuck neighbour cannot.
func (s *supervisor) takeTurn() error {
	s.turn.Release()
	if s.sampler.sight == untried {
		if _, err := s.sampleNow(); err != nil {
			return err
		}
	}
	for start := time.Now(); ; {
		var uuids []string
		limit := min(emptyTurn, s.settings.Wait)
		for _, card := range gpu.Visible(s.sampler.latest.Cards, s.launch.Env) {
			uuids = append(uuids, card.UUID)
			if !card.Known || card.Free+card.Reserved < card.Total {
				limit = s.settings.Wait
			}
		}
		var ours bool
		if s.turn, ours = cardlock.Try(uuids); ours || time.Since(start) >= limit {
			_, err := s.sampleNow()
			return err
		}
		if s.account.state != status.Waiting {
			s.Log.Info("waiting for another warden to finish loading")
			s.enter(status.Waiting, "waiting for another warden to finish loading")
		}
		if err := s.pause(turnRetry); err != nil {
			return err
		}
	}
}

// waitForOthers waits for memory that other programs hold, and names them.
func (s *supervisor) waitForOthers(request planner.Request, plan planner.Plan) (step, error) {
	s.request.Machine = request.Machine // so that `status` shows who holds what
	fatal, short := refusal(request, plan), plan.Shortfall
	devices, _ := s.sampler.latest.Vacant(request.Machine)
	for _, d := range devices {
		if d.Name != short.Device || len(d.Holders) == 0 {
			continue
		}
		fatal.Detail = fmt.Sprintf("  On %s, %s.\n%s", d.Name, describe(d.Holders), fatal.Detail)
		if s.waitingSince.IsZero() {
			s.Log.Warn(fmt.Sprintf("%s is in use: %s", d.Name, describe(d.Holders)))
		}
	}
	return s.waiting(fmt.Sprintf("%s needs %s and others have left %s", short.Device, short.Need, short.Available), fatal)
}

// waiting pauses before the next attempt to plan, or gives up when it has waited long enough.
func (s *supervisor) waiting(line string, fatal *FatalError) (step, error) {
	s.turn.Release()
	if s.waitingSince.IsZero() {
		s.waitingSince = time.Now()
		s.Log.Warn(fmt.Sprintf("waiting up to %s: %s", s.settings.Wait, line))
	}
	left := s.settings.Wait - time.Since(s.waitingSince)
	if left <= 0 {
		s.waitingSince = time.Time{}
		return nil, fatal
	}
	s.enter(status.Waiting, "waiting: "+line)
	select {
	case <-s.Reload:
		return s.reloading(s.planning)
	default:
		return s.planning, s.pause(min(left, s.settings.Poll))
	}
}
