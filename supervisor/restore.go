package supervisor

import (
	"llama-warden/estimator/planner"
	"llama-warden/llama/bytesize"
)

// replanStep is the change in free memory that is worth planning again for.
const replanStep = 8 * bytesize.MiB

// gain is whether a restart would get a better plan, as last worked out.
type gain struct {
	known, better bool
	room          bytesize.Bytes
}

// betterWithinReach plans again whenever free memory has moved.
func (s *supervisor) betterWithinReach() bool {
	if !s.intent.plan.Degraded {
		return false
	}
	request, g := s.vacated(), &s.server.gain
	room := request.Machine.Host.Available / 32 // the host's figure never rests, so only large moves count
	for _, d := range request.Machine.Devices {
		room += d.Free
	}
	if moved := room - g.room; !g.known || max(moved, -moved) >= replanStep {
		plan := s.intent.replan(request, 0)
		*g = gain{known: true, room: room, better: plan.Verdict != planner.Refused && !plan.Degraded}
	}
	return g.better
}
