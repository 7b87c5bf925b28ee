package memwatch

import (
	"llama-warden/estimator"
	"llama-warden/supervisor/status"
)

// Report returns the account as `status` and the metrics show it.
func (w *Watch) Report() (devices []status.Device, host status.Memory) {
	for _, d := range w.devices {
		out := identify(d.Device)
		out.Memory = d.report()
		if d.known {
			out.Total, out.Free, out.Others = new(d.card.Total-d.card.Reserved), new(d.card.Free), new(d.others())
			out.Inferred, out.Holders = !d.share.Exact && d.used > 0, w.latest.Holders(d.share.Others)
		}
		if d.known && d.card.AMD && !d.card.Shared && d.share.Exact {
			out.Spilled = new(d.spill.bytes)
		}
		if d.logged > 0 {
			out.Logged = new(d.logged)
		}
		switch {
		case w.asPlanned:
			out.Predicted = new(d.Peak())
		case w.estimator != nil && d.known && d.drift != nil: // the server placed the layers, so only its pool is predicted
			out.Predicted = new(d.used - d.drift.Bytes + d.toCome())
		}
		devices = append(devices, out)
	}
	host = w.host.report()
	if w.latest.Host != nil {
		host.Free = new(w.latest.Host.Available)
	}
	if w.estimator != nil {
		host.Predicted = new(w.plan.Footprint.Host.Peak())
	}
	return devices, host
}

func (p *place) report() (out status.Memory) {
	if !p.known {
		return out
	}
	out.Used = new(p.used)
	if p.drift == nil {
		return out
	}
	out.Drift, out.DriftRate = new(p.drift.Bytes), new(p.drift.Rate)
	if left, leaking := p.drift.Exhaustion(); leaking {
		out.Exhaustion = new(left.Seconds())
	}
	return out
}

// Vacant is Report for the time in which no server runs.
func (s Sample) Vacant(machine estimator.Machine) (devices []status.Device, host status.Memory) {
	for _, d := range machine.Devices {
		out := identify(d)
		if card, known := s.Card(d.UUID); known {
			usable := card.Total - card.Reserved
			out.Total, out.Free, out.Others, out.Holders = new(usable), new(card.Free), new(usable-card.Free), s.Holders(card.Processes)
		}
		devices = append(devices, out)
	}
	if s.Host != nil {
		host.Free = new(s.Host.Available)
	}
	return devices, host
}

// CrowdOn returns all the programs on a device of the machine, while no server runs.
func (s Sample) CrowdOn(machine estimator.Machine, device string) Crowd {
	devices, _ := s.Vacant(machine)
	for _, d := range devices {
		if d.Name == device && d.Others != nil {
			return Crowd{d.Name, *d.Others, d.Holders}
		}
	}
	return Crowd{}
}

func identify(d estimator.Device) status.Device {
	return status.Device{Name: d.Name, UUID: d.UUID, Description: d.Description, Shared: d.Shared}
}
