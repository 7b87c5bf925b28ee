package memwatch

import (
	"slices"

	"llama-warden/estimator/planner"
	"llama-warden/llama/bytesize"
	"llama-warden/logparse/diagnosis"
)

// Released reports whether the cards have the memory of a server that has exited back. If not, exact says whether
// NVML still lists the server; otherwise a neighbour may have taken its place.
func (w *Watch) Released(after Sample) (released, exact bool) {
	for _, d := range w.devices {
		if card, known := after.Card(d.card.UUID); known && d.card.Known && !w.meters[card.UUID].Released(card) {
			return false, d.share.Exact
		}
	}
	return true, true
}

// Confirms reports whether what was put down to the server was its own: NVML said so, or the cards have got that much
// back now that it has exited.
func (w *Watch) Confirms(after Sample) bool {
	return !slices.ContainsFunc(w.devices, func(d *device) bool {
		slack := tolerance
		if d.drift != nil {
			slack = max(slack, d.drift.Bytes/2)
		}
		card, known := after.Card(d.Device.UUID)
		return d.used > 0 && !d.share.Exact && (!known || card.Free-d.card.Free < d.used-slack)
	})
}

// Witnessed reports whether NVML could tell the server from its neighbours on each of its cards, to the end.
func (w *Watch) Witnessed(after Sample) bool {
	return !slices.ContainsFunc(w.devices, func(d *device) bool {
		_, known := after.Card(d.Device.UUID)
		return d.Device.UUID != "" && (!known || !d.known || d.used > 0 && !d.share.Exact)
	})
}

// Evidence is what the samples say about the server's death. The one given was taken once its memory was released.
func (w *Watch) Evidence(after Sample) diagnosis.Evidence {
	e := diagnosis.Evidence{OOMKills: w.kills.recent(after)}
	for _, d := range w.devices {
		last, _ := w.latest.Card(d.Device.UUID)
		now, _ := after.Card(d.Device.UUID)
		sampled := diagnosis.Device{
			Name: d.Device.Name, Known: d.known, Lost: last.Lost || now.Lost,
			Used: d.used, Free: d.card.Free, FreeAfter: now.Free,
		}
		if w.asPlanned {
			sampled.Predicted = d.Peak()
		}
		if d.drift != nil {
			sampled.Drift = d.drift.Bytes
		}
		e.Devices = append(e.Devices, sampled)
	}
	return e
}

// Available is all that the server could have had when it died, by device, where that is known.
func (w *Watch) Available(after Sample) map[string]bytesize.Bytes {
	available := map[string]bytesize.Bytes{}
	for _, d := range w.devices {
		// The later figure catches a neighbour that came after the last sample, and the earlier one that has left.
		switch card, known := after.Card(d.Device.UUID); {
		case known && d.known:
			available[d.Device.Name] = min(card.Free, d.card.Free+d.used)
		case known:
			available[d.Device.Name] = card.Free
		}
	}
	if after.Host != nil {
		available[planner.HostDevice] = after.Host.Available
	}
	return available
}

// CrowdedOut returns the neighbours that had left the dead server less than its peak.
func (w *Watch) CrowdedOut(after Sample) Crowd {
	for _, d := range w.devices {
		if card, known := after.Card(d.Device.UUID); known && d.crowdedTo(card.Free) {
			return Crowd{d.Device.Name, card.Total - card.Reserved - card.Free, after.Holders(card.Processes)}
		}
	}
	return w.Crowding()
}
