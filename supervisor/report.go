package supervisor

import (
	"time"

	"llama-warden/estimator"
	"llama-warden/internal/status"
)

// report adds what is known of the server to a snapshot.
func (s *server) report(snapshot *status.Snapshot, now time.Time) {
	snapshot.ServerPID, snapshot.Running, snapshot.Context = s.PID(), s.shown, s.slotContext
	snapshot.Requests.Stalled = s.watch.Silence(now).Seconds()
	s.host.report(&snapshot.Host)
	if s.estimator != nil {
		snapshot.Host.Predicted = new(s.plan.Footprint.Host.Peak())
	}
	for _, d := range s.devices {
		out := identify(d.Device)
		d.report(&out.Memory)
		if d.known {
			out.Total, out.Free, out.Others = new(d.card.Total-d.card.Reserved), new(d.card.Free), new(d.others())
			out.Inferred, out.Holders = !d.share.Exact && d.used > 0, d.holders
		}
		if d.logged > 0 {
			out.Logged = new(d.logged)
		}
		switch {
		case s.faithful:
			out.Predicted = new(d.Peak())
		case s.estimator != nil && d.known && s.ready: // the server placed the layers, so only the pool is predicted
			out.Predicted = new(d.used + d.toCome())
		}
		snapshot.Devices = append(snapshot.Devices, out)
	}
}

func (p *place) report(out *status.Memory) {
	if !p.known {
		return
	}
	out.Used = new(p.used)
	if p.drift == nil {
		return
	}
	out.Drift, out.DriftRate = new(p.drift.Bytes), new(p.drift.Rate)
	if left, leaking := p.drift.Exhaustion(); leaking {
		out.Exhaustion = new(left.Seconds())
	}
}

// vacantDevices reports the devices while no server runs.
func vacantDevices(devices []estimator.Device, latest sample) []status.Device {
	var all []status.Device
	for _, d := range devices {
		out := identify(d)
		if card, known := latest.card(d.UUID); known {
			usable := card.Total - card.Reserved
			out.Total, out.Free, out.Others, out.Holders = new(usable), new(card.Free), new(usable-card.Free), named(card.Processes)
		}
		all = append(all, out)
	}
	return all
}

func identify(d estimator.Device) status.Device {
	return status.Device{Name: d.Name, UUID: d.UUID, Description: d.Description}
}
