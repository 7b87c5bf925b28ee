package estimator

import (
	"math"
	"slices"

	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

// Buffers are the static buffers that llama.cpp reported for one device.
type Buffers struct {
	Device             string
	Model, KV, Compute bytesize.Bytes
}

// Measured is what a dry run or a live log showed for one Spec.
type Measured struct {
	Spec    llama.Spec
	Devices []Buffers
	Source  Source
}

// A calibration holds measured figures beside the predicted ones.
type calibration struct {
	source  Source
	spec    llama.Spec
	devices map[string]comparison
	overall comparison            // for a device that held nothing when measured
	earlier map[string]comparison // of the measurement before
}

type comparison struct{ got, want Buffers }

// AsMeasured predicts what a measurement on these devices shows.
func (e *Estimator) AsMeasured(m Measured, devices []Device) []Buffers {
	var predicted []Buffers
	for _, a := range e.measuredTally(m, devices).accounts {
		predicted = append(predicted, a.buffers())
	}
	return predicted
}

func (e *Estimator) measuredTally(m Measured, devices []Device) *tally {
	measurer := *e
	if m.Source == DryRun {
		measurer.projector = nil
	}
	return measurer.tally(m.Spec, devices, options{depth: 1, allLogits: m.Source == DryRun})
}

func (a *account) buffers() Buffers { return Buffers{a.Device.Name, a.Model, a.KV, a.Compute} }

// Calibrated returns an estimator whose uncertain terms follow a measurement on the same devices.
func (e *Estimator) Calibrated(m Measured, devices []Device) *Estimator {
	c := &calibration{source: m.Source, spec: m.Spec, devices: map[string]comparison{}}
	var measured, predicted Buffers
	for _, a := range e.measuredTally(m, devices).accounts {
		i := slices.IndexFunc(m.Devices, func(b Buffers) bool { return b.Device == a.Device.Name })
		if i < 0 {
			continue
		}
		got, want := m.Devices[i], a.buffers()
		got.Model += a.projector
		c.devices[got.Device] = comparison{got, want}
		measured, predicted = measured.plus(got), predicted.plus(want)
	}
	if len(c.devices) == 0 {
		return e
	}
	if e.calibration != nil {
		c.earlier = e.calibration.devices
	}
	c.overall = comparison{measured, predicted}
	calibrated := *e
	calibrated.calibration = c
	return &calibrated
}

func (b Buffers) plus(other Buffers) Buffers {
	return Buffers{Model: b.Model + other.Model, KV: b.KV + other.KV, Compute: b.Compute + other.Compute}
}

// corrected scales one figure of an estimate as the measurement found it, on this device or else on all.
// Two measurements also tell a fixed cost from one that grows with the figure.
func (c *calibration) corrected(figure bytesize.Bytes, device string, pick func(Buffers) bytesize.Bytes) bytesize.Bytes {
	on := c.devices[device]
	if before, twice := c.earlier[device]; twice && pick(before.want) != pick(on.want) {
		slope := max(float64(pick(on.got)-pick(before.got))/float64(pick(on.want)-pick(before.want)), 0)
		return max(pick(on.got)+bytesize.Bytes(slope*float64(figure-pick(on.want))), 0)
	}
	for _, found := range []comparison{on, c.overall} {
		if want := pick(found.want); want > 0 {
			return bytesize.Bytes(math.Round(float64(figure) * float64(pick(found.got)) / float64(want)))
		}
	}
	return figure
}

// apply corrects the figures of f that are in doubt. Those that are not are better than any scaling of them.
func (c *calibration) apply(f Footprint, spec llama.Spec, doubted term) Footprint {
	if c == nil {
		return f
	}
	for i := range f.Devices {
		u := &f.Devices[i]
		if doubted == 0 && u.Device.Backend == CUDA {
			continue
		}
		_, measured := c.devices[u.Device.Name]
		if doubted&(weights|caches) != 0 {
			u.Model = c.corrected(u.Model, u.Device.Name, func(b Buffers) bytesize.Bytes { return b.Model })
			u.KV = c.corrected(u.KV, u.Device.Name, func(b Buffers) bytesize.Bytes { return b.KV })
		}
		u.Compute, u.Source = c.corrected(u.Compute, u.Device.Name, func(b Buffers) bytesize.Bytes { return b.Compute }), c.source
		if measured && c.covers(spec) {
			u.Certain = u.Model + u.KV + u.Device.Context + max(u.Device.Correction, 0)
			if c.source == Live && c.spec.UBatch == spec.UBatch && c.spec.FlashAttn == spec.FlashAttn {
				u.Certain += u.Compute
			}
		}
		u.Certain = min(u.Certain, u.Peak())
	}
	return f
}

// covers reports whether spec has the weights and caches that were measured.
func (c *calibration) covers(spec llama.Spec) bool {
	m := c.spec
	return m.Context == spec.Context && m.CacheK == spec.CacheK && m.CacheV == spec.CacheV && m.GPULayers == spec.GPULayers &&
		slices.Equal(m.TensorSplit, spec.TensorSplit) && slices.Equal(m.CPUExperts, spec.CPUExperts)
}
