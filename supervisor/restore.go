package supervisor

import (
	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/llama/bytesize"
)

// The changes in free memory that are worth planning again for: to restore, and to choose again.
const restoreStep, chooseStep = 8 * bytesize.MiB, 256 * bytesize.MiB

// gain is whether a restart would get a better plan, as last worked out.
type gain struct {
	known, better bool
	room          bytesize.Bytes
	lapsed        bool
}

// betterWithinReach plans again whenever free memory has moved, or a lesson has lapsed.
func (s *supervisor) betterWithinReach() bool {
	i, g := &s.intent, &s.server.gain
	if i.asked == nil || len(i.plan.Adjustments) == 0 && !i.plan.Degraded {
		return false
	}
	request := s.vacated()
	room, lapsed, step := roomOf(request.Machine), i.lessonsLapsed(request.Lessons), restoreStep
	if !i.plan.Degraded {
		if step = chooseStep; !lapsed && room < i.plannedRoom+step {
			return false
		}
	}
	if moved := room - g.room; !g.known || lapsed != g.lapsed || max(moved, -moved) >= step {
		_, better := planner.Improve(request, *i.asked, i.plan, lapsed)
		*g = gain{true, better, room, lapsed}
	}
	return g.better
}

func roomOf(machine estimator.Machine) bytesize.Bytes {
	room := machine.Host.Available / 32 // the host's figure never rests, so only large moves count
	for _, d := range machine.Devices {
		room += d.Free
	}
	return room
}
