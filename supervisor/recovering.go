package supervisor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"llama-warden/estimator/planner"
	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/gateway"
	"llama-warden/supervisor/memwatch"
	"llama-warden/supervisor/status"
)

const (
	// A driver takes its time over a large model. Without a process list a neighbour can look like a late release.
	releaseDeadline, inferredReleaseDeadline = 30 * time.Second, 2 * time.Second
	releaseRetry                             = 10 * time.Millisecond
)

// recovering finds out why the server exited, and what to do about it.
func (s *supervisor) recovering() (step, error) {
	s.Gateway.Hold()
	activity, dead := s.Gateway.Activity(), s.dropServer()
	if !dead.ready && dead.Exit() == (diagnosis.Exit{}) {
		return nil, errStop // it was asked only to print something, by a flag that we do not know
	}
	s.enter(status.Recovering, "the server exited; finding out why")
	after, err := s.awaitRelease(dead)
	if err != nil {
		return nil, err
	}
	found := dead.diagnose(activity, after)
	s.Log.Debug("diagnosis", "cause", found.Cause, "evidence", strings.Join(found.Evidence, "; "))

	blame := gateway.Suspect
	if slices.Contains([]diagnosis.Cause{diagnosis.Killed, diagnosis.DeviceLost, diagnosis.RPCLost, diagnosis.Leak}, found.Cause) {
		blame = gateway.Blameless
	}
	s.Gateway.Down(blame)
	s.streak.note(dead, s.Gateway.Activity())
	log := dead.Log()
	s.interruptedPrompt = log.LongestPending()
	return s.cure(dead, found, after)
}

// cure prepares the next start, or gives up.
func (s *supervisor) cure(dead *server, found diagnosis.Diagnosis, after memwatch.Sample) (step, error) {
	why := because(found.Cause, found.Reason)
	switch kind := found.Cause; {
	case kind.Permanent() || kind == diagnosis.Missing:
		headline := fmt.Sprintf("stopped: %s, not a memory failure; nothing was degraded", found.Reason)
		return nil, &FatalError{Headline: headline, Temporary: kind == diagnosis.PortInUse || kind == diagnosis.Missing}
	case !s.planned: // it was being replaced, so its death teaches nothing about the next launch
	case kind == diagnosis.Leak:
		s.record.Lessons, s.planned = s.record.Lessons.AfterLeak(), false
	case kind.Memory():
		shortage := planner.Failure{Device: found.Device, Bytes: found.Bytes, Loading: !dead.ready, Available: dead.ledger.Available(after)}
		s.record.Lessons, s.planned = s.record.Lessons.AfterFailure(dead.ledger.Plan(), shortage), false
		s.asked = cmp.Or(s.asked, new(dead.ledger.Plan()))
		if shortage.Device != planner.HostDevice {
			why = why.blaming(dead.ledger.CrowdedOut(after))
		}
	case kind == diagnosis.DeviceLost, kind == diagnosis.RPCLost, kind == diagnosis.Hang && len(s.launch.Spec.RPC) > 0:
		s.planned = false // planning waits for the device, with a deadline that a load does not have
	}
	if !s.streak.fail(s.settings.MaxRestarts) {
		return nil, s.exhausted(why)
	}
	s.restarted(why)
	// Whatever ended this server, the next would not fit beside a neighbour that has grown since.
	if crowd := dead.ledger.CrowdedOut(after); s.planned && crowd.Held > 0 {
		s.planned, s.cause = false, why.blaming(crowd)
	}

	delay := s.streak.backoff()
	s.Log.Warn(fmt.Sprintf("the server failed: %s; restarting", found.Reason), "cause", found.Cause, "delay", delay)
	s.enter(status.Recovering, "restarting because "+why.reason)
	return s.planning, s.pause(delay)
}

func (s *supervisor) exhausted(why cause) *FatalError {
	headline := fmt.Sprintf("stopped: gave up after %d restarts in a row; the last failure: %s", s.settings.MaxRestarts, why.reason)
	return &FatalError{Headline: headline, Temporary: true}
}

// awaitRelease waits until the driver has taken back the memory of a server that has exited.
func (s *supervisor) awaitRelease(dead *server) (memwatch.Sample, error) {
	for start := time.Now(); ; {
		after, err := s.sampleNow()
		released, exact := dead.ledger.Released(after)
		deadline := inferredReleaseDeadline
		if exact {
			deadline = releaseDeadline
		}
		if err != nil || released || time.Since(start) >= deadline {
			return after, err
		}
		if err := s.pause(releaseRetry); err != nil {
			return after, err
		}
	}
}
