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

// A calibration holds the ratios of measured to predicted figures.
type calibration struct {
	source  Source
	spec    llama.Spec
	devices map[string]ratios
	overall ratios // for a device that held nothing when measured
}

type ratios struct{ model, kv, compute float64 }

// Calibrated returns an estimator whose uncertain terms follow a measurement on the same devices.
func (e *Estimator) Calibrated(m Measured, devices []Device) *Estimator {
	measurer := *e
	if m.Source == DryRun {
		measurer.projector = nil
	}
	t := measurer.tally(m.Spec, devices, options{depth: 1, allLogits: m.Source == DryRun})
	c := &calibration{source: m.Source, spec: m.Spec, devices: map[string]ratios{}}
	var measured, predicted Buffers
	for _, a := range t.accounts {
		i := slices.IndexFunc(m.Devices, func(b Buffers) bool { return b.Device == a.Device.Name })
		if i < 0 {
			continue
		}
		got, want := m.Devices[i], Buffers{Model: a.Model, KV: a.KV, Compute: a.Compute}
		got.Model += a.projector
		c.devices[got.Device] = compare(got, want)
		measured, predicted = measured.plus(got), predicted.plus(want)
	}
	if len(c.devices) == 0 {
		return e
	}
	c.overall = compare(measured, predicted)
	calibrated := *e
	calibrated.calibration = c
	return &calibrated
}

func (b Buffers) plus(other Buffers) Buffers {
	return Buffers{Model: b.Model + other.Model, KV: b.KV + other.KV, Compute: b.Compute + other.Compute}
}

// compare gives NaN for a figure that was predicted to be nothing, since it says nothing about others.
func compare(got, want Buffers) ratios {
	ratio := func(got, want bytesize.Bytes) float64 {
		if want == 0 {
			return math.NaN()
		}
		return float64(got) / float64(want)
	}
	return ratios{ratio(got.Model, want.Model), ratio(got.KV, want.KV), ratio(got.Compute, want.Compute)}
}

// scaled applies the first ratio that is known.
func scaled(figure bytesize.Bytes, ratios ...float64) bytesize.Bytes {
	for _, r := range ratios {
		if !math.IsNaN(r) {
			return bytesize.Bytes(math.Round(float64(figure) * r))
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
		r, measured := c.devices[u.Device.Name]
		if !measured {
			r = c.overall
		}
		if doubted&(weights|caches) != 0 {
			u.Model, u.KV = scaled(u.Model, r.model, c.overall.model), scaled(u.KV, r.kv, c.overall.kv)
		}
		u.Compute, u.Source = scaled(u.Compute, r.compute, c.overall.compute), c.source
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
