package supervisor

import (
	"fmt"
	"time"

	"llama-warden/estimator/planner"
	"llama-warden/internal/bytesize"
	"llama-warden/internal/status"
	"llama-warden/supervisor/diagnosis"
	"llama-warden/supervisor/drift"
)

// This file draws conclusions from a server's memory, for the planner, the diagnosis and the loop.

// tolerance is the error in an estimate that is not worth learning, so that a launch stays the same on every run.
const tolerance = 32 * bytesize.MiB

// learn compares a loaded server with its estimate.
func (m *memory) learn(lessons planner.Lessons) planner.Lessons {
	for _, d := range m.devices {
		if !m.faithful || !d.known || d.used == 0 {
			continue
		}
		// The pool is somewhere between empty and its bound, and first use may not have come yet.
		high := d.Peak() - d.toCome()
		predicted := min(max(d.used, high-d.staircase-firstUse), high)
		if excess := d.used - predicted; max(excess, -excess) <= tolerance && d.toCome() <= d.card.Free {
			predicted = d.used
		}
		lessons = lessons.AfterObserving(m.plan, d.Device.Name, predicted, d.used)
		d.Overhead += d.used - predicted
	}
	return lessons
}

// A leak is drift in one place, and how soon it calls for a restart.
type leak struct {
	drift.Drift
	place   string
	urgency drift.Urgency
}

func (l leak) String() string {
	left, _ := l.Exhaustion()
	return fmt.Sprintf("drift: +%s on %s that prompt length does not explain; full in about %s", l.Bytes, l.place, status.Roughly(left))
}

func (m *memory) worstLeak(poll time.Duration) (worst leak) {
	consider := func(name string, p place) {
		if p.known && p.drift != nil && p.drift.Urgency(poll) > worst.urgency {
			worst = leak{*p.drift, name, p.drift.Urgency(poll)}
		}
	}
	for _, d := range m.devices {
		consider(d.Device.Name, d.place)
	}
	consider("the host", m.host)
	return worst
}

// released reports whether every card has the memory of the server back, and whether NVML can say so exactly.
func (m *memory) released(after sample) (released, exact bool) {
	for _, d := range m.devices {
		if card, known := after.card(d.Device.UUID); known && d.card.Known && !m.meters[d.card.UUID].Released(card) {
			return false, d.share.Exact
		}
	}
	return true, true
}

// evidence is the devices as the diagnosis wants them.
func (m *memory) evidence(after sample) []diagnosis.Device {
	var all []diagnosis.Device
	for _, d := range m.devices {
		now, _ := after.card(d.Device.UUID)
		e := diagnosis.Device{Name: d.Device.Name, Known: d.known, Lost: now.Lost || d.lost, Used: d.used, Free: d.card.Free, FreeAfter: now.Free}
		if m.faithful {
			e.Predicted = d.Peak()
		}
		if d.drift != nil {
			e.Drift = d.drift.Bytes
		}
		all = append(all, e)
	}
	return all
}

// oomKills is how many processes the kernel killed for memory while the server ran, or -1 if that is unknown.
func (m *memory) oomKills(after sample) int64 {
	if m.before.hostErr != nil || after.hostErr != nil || min(m.before.host.OOMKills, after.host.OOMKills) < 0 {
		return -1
	}
	return after.host.OOMKills - m.before.host.OOMKills
}

// failure is a memory failure as the planner wants it.
func (s *server) failure(found diagnosis.Diagnosis, after sample) planner.Failure {
	f := planner.Failure{Device: found.Device, Bytes: found.Bytes, Loading: !s.ready, Available: map[string]bytesize.Bytes{}}
	for _, d := range s.devices {
		// The later figure catches a neighbour that came after the last sample, and the earlier one that has left.
		if card, known := after.card(d.Device.UUID); known {
			f.Available[d.Device.Name] = card.Free
		}
		if later, known := f.Available[d.Device.Name]; d.known && (!known || d.card.Free+d.used < later) {
			f.Available[d.Device.Name] = d.card.Free + d.used
		}
	}
	if after.hostErr == nil {
		f.Available[planner.HostDevice] = after.host.Available
	}
	return f
}
