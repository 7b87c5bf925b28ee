package ledger

import (
	"llama-warden/estimator/planner"
	"llama-warden/internal/bytesize"
	"llama-warden/internal/gpu"
	"llama-warden/logparse"
	"llama-warden/supervisor/drift"
	"llama-warden/supervisor/usage"
)

const (
	// firstUse covers the cuBLAS handle and the kernels that the driver loads when they are first needed.
	firstUse = 64 * bytesize.MiB
	// heapSlack covers request bodies, sampling buffers and what malloc keeps of them.
	heapSlack = 256 * bytesize.MiB
	// unbounded is the ceiling on growth with depth where no sure estimate sets one.
	unbounded = bytesize.TiB
)

// Server is the server at the moment of a sample.
type Server struct {
	Ready bool
	Busy  bool // it has worked since the previous sample
	Owns  func(pid int) bool
	Log   *logparse.Summary
	// Anonymous is its host memory, or zero if that could not be read.
	Anonymous bytesize.Bytes
}

// Observe takes in a sample of a server that was alive throughout.
func (l *Ledger) Observe(fresh Sample, s Server, policy planner.Policy) {
	if !fresh.At.After(l.latest.At) {
		return
	}
	asleep, wakes := s.Log.Sleeps()
	router := l.plan.Launch.Service.Router // its models come and go, so it is always loading and has no drift
	seen := usage.Server{
		Owns: s.Owns, Busy: s.Busy,
		Loading: !s.Ready || asleep || wakes != l.wakes || s.Log.Phase() == logparse.Loading || router,
	}
	l.latest, l.wakes = fresh, wakes
	l.kills.observe(fresh)
	l.climb(s)

	buffers := s.Log.Buffers()
	for _, d := range l.devices {
		for _, b := range buffers {
			if b.Device == d.Device.Name {
				d.logged = b.Model + b.KV + b.Compute
			}
		}
		l.meter(d, seen)
	}
	l.host.used, l.host.known = s.Anonymous, s.Anonymous > 0 && fresh.Host != nil
	if s.Ready && !router {
		l.track(policy)
	}
}

// climb works out how far the pools have had reason to grow.
func (l *Ledger) climb(s Server) {
	depth, known := s.Log.Depth(l.spec.UnifiedKV)
	switch {
	case !s.Ready:
		depth = l.warmed
	case !known:
		depth = max(l.plan.Footprint.Context, l.spec.Context) // any growth up to the peak may be healthy
	}
	if depth = max(depth, l.warmed); depth <= l.depth {
		return
	}
	l.depth = depth
	if l.estimator != nil {
		for i, scratch := range l.estimator.Scratch(l.spec, l.machine, depth) {
			l.devices[i].staircase = scratch
		}
	}
}

func (l *Ledger) meter(d *device, seen usage.Server) {
	card, known := l.latest.Card(d.Device.UUID)
	if d.known = known; !known {
		return
	}
	if l.meters[card.UUID] == nil {
		l.meters[card.UUID] = usage.NewMeter(gpu.Card{})
	}
	seen.Expected = max(d.Peak()-d.toCome(), d.logged)
	d.card, d.share = card, l.meters[card.UUID].Observe(card, seen)
	d.used = d.share.Used
}

// track updates the drift.
func (l *Ledger) track(policy planner.Policy) {
	for _, d := range l.devices {
		if !d.known || d.used == 0 {
			continue
		}
		reading := drift.Reading{
			At: l.latest.At, Used: d.used, Room: policy.Available(d.vacated()) - d.used - d.toCome(),
			Staircase: d.staircase, Ceiling: unbounded, Depth: l.depth,
		}
		if l.faithful && len(l.plan.Footprint.Doubts) == 0 {
			reading.Ceiling = d.staircase + d.staircase/4 + firstUse
		}
		d.drift = new(d.tracker.Observe(reading))
	}
	if l.host.known && l.estimator != nil {
		// Buffers in RAM count only once they are touched, and the caches fill in their own time.
		predicted := l.plan.Footprint.Host
		l.host.drift = new(l.host.tracker.Observe(drift.Reading{
			At: l.latest.At, Used: l.host.used, Room: l.latest.Host.Available, Staircase: predicted.Peak() - predicted.Base + heapSlack,
		}))
	}
}
