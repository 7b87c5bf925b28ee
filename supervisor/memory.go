package supervisor

import (
	"cmp"
	"slices"
	"time"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/internal/bytesize"
	"llama-warden/internal/gpu"
	"llama-warden/internal/hostmem"
	"llama-warden/internal/llama"
	"llama-warden/internal/status"
	"llama-warden/logparse"
	"llama-warden/supervisor/child"
	"llama-warden/supervisor/drift"
	"llama-warden/supervisor/gateway"
	"llama-warden/supervisor/usage"
)

const (
	// firstUse covers the cuBLAS handle and the kernels that the driver loads when they are first needed.
	firstUse = 64 * bytesize.MiB
	// heapSlack covers request bodies, sampling buffers and what malloc keeps of them.
	heapSlack = 256 * bytesize.MiB
	// unbounded is the ceiling on growth with depth where there is no estimate to set one.
	unbounded = bytesize.TiB
)

// memory is one server's memory: what was predicted, and what the samples show.
type memory struct {
	estimator *estimator.Estimator // nil without an estimate
	plan      planner.Plan
	spec      llama.Spec
	machine   []estimator.Device
	// faithful is true if the server runs the launch that plan's footprint describes.
	faithful bool

	before  sample                  // the machine as the server found it
	meters  map[string]*usage.Meter // by UUID
	devices []*device
	host    place

	slotContext int // as the server reports it; 0 until it has
	warmed      int // tokens in the warm-up; 0 if there was none
	depth       int // the deepest context that staircase was worked out for
	wakes       int
	logProgress uint64
	observedAt  time.Time
}

// A place is somewhere that the server holds memory, and can leak it.
type place struct {
	known   bool // the latest sample had its figures
	used    bytesize.Bytes
	tracker drift.Tracker
	drift   *drift.Drift // nil where it cannot be told
}

// A device is one of the server's GPUs.
type device struct {
	place
	estimator.Usage
	logged bytesize.Bytes

	card      gpu.Card // at the latest sample in which it was readable
	lost      bool     // at the latest sample
	share     usage.Share
	holders   []status.Holder
	staircase bytesize.Bytes // the most that the pool has had reason to grow to
}

// others is what the card's other users hold.
func (d *device) others() bytesize.Bytes {
	return max(d.card.Total-d.card.Reserved-d.card.Free-d.share.Used, 0)
}

// toCome is how much the pool may still grow.
func (d *device) toCome() bytesize.Bytes { return max(d.Scratch-d.staircase, 0) }

func newMemory(before sample) memory {
	m := memory{before: before, meters: map[string]*usage.Meter{}}
	for _, card := range before.cards {
		m.meters[card.UUID] = usage.NewMeter(card)
	}
	return m
}

// predict sets what is expected of the server. Without an estimate, that is only which devices it may use.
func (m *memory) predict(r planner.Request, plan planner.Plan) {
	m.estimator, m.plan, m.spec, m.machine = r.Estimator, plan, plan.Launch.Spec, r.Machine.Devices
	m.faithful = r.Estimator != nil && !plan.LeftToFit
	usages := plan.Footprint.Devices
	if r.Estimator == nil {
		for _, d := range r.Machine.Devices {
			usages = append(usages, estimator.Usage{Device: d})
		}
	}
	m.devices = nil
	for _, u := range usages {
		m.devices = append(m.devices, &device{Usage: u})
	}
}

// uuids lists the cards that the server uses.
func (m *memory) uuids() []string {
	var all []string
	for _, d := range m.devices {
		all = append(all, d.Device.UUID)
	}
	return all
}

// remap follows the log's PCI ids where they contradict the guess at CUDA's order.
func (m *memory) remap(logged []logparse.Device, latest sample) {
	for _, d := range m.devices {
		for _, used := range logged {
			at := slices.IndexFunc(latest.cards, func(c gpu.Card) bool { return c.PCI == used.PCI })
			if used.Name == d.Device.Name && used.PCI != "" && at >= 0 {
				d.Device.UUID = latest.cards[at].UUID
			}
		}
	}
}

// adopt follows the server where its own --fit chose another context than was estimated.
func (m *memory) adopt(found inspection) {
	m.slotContext, m.warmed, m.depth = found.props.Defaults.SlotContext, found.warmed, -1
	planned := m.plan.Footprint
	if m.estimator == nil || m.slotContext == 0 || m.slotContext == planned.SlotContext {
		return
	}
	m.faithful = false
	m.spec.Context = m.slotContext
	if !m.spec.UnifiedKV {
		m.spec.Context *= max(found.props.Slots, 1)
	}
	for i, u := range m.estimator.Estimate(m.spec, m.machine).Devices {
		u.Device = m.devices[i].Device
		m.devices[i].Usage = u
	}
}

// observe takes in a sample of a live server.
func (m *memory) observe(fresh sample, process *child.Process, activity gateway.Activity, policy planner.Policy, ready bool) {
	if !fresh.at.After(m.before.at) {
		return
	}
	log := process.Log()
	asleep, wakes := log.Sleeps()
	seen := usage.Server{
		Owns:    process.Owns,
		Loading: !ready || asleep || wakes != m.wakes || log.Phase() == logparse.Loading || m.spec.Model.IsZero(),
		Busy:    activity.InFlight > 0 || activity.LastActive.After(m.observedAt),
	}
	m.wakes, m.logProgress, m.observedAt = wakes, log.Progress(), fresh.at
	m.climb(&log, ready)

	for _, d := range m.devices {
		for _, buffers := range log.Buffers() {
			if buffers.Device == d.Device.Name {
				d.logged = buffers.Model + buffers.KV + buffers.Compute
			}
		}
		card, known := fresh.card(d.Device.UUID)
		if d.known, d.lost = known, card.Lost; !known {
			continue
		}
		if m.meters[card.UUID] == nil {
			m.meters[card.UUID] = usage.NewMeter(gpu.Card{})
		}
		seen.Expected = max(d.Peak()-d.toCome(), d.logged)
		d.card, d.share = card, m.meters[card.UUID].Observe(card, seen)
		d.used, d.holders = d.share.Used, named(d.share.Others)
	}
	var err error
	m.host.used, err = hostmem.Anonymous(process.PID())
	m.host.known = err == nil && fresh.hostErr == nil
	if ready {
		m.track(fresh, policy)
	}
}

// climb works out how far the pools have had reason to grow.
func (m *memory) climb(log *logparse.Summary, ready bool) {
	depth, known := log.Depth(m.spec.UnifiedKV)
	switch {
	case !ready:
		depth = m.warmed
	case !known:
		depth = max(m.plan.Footprint.Context, m.spec.Context) // any growth up to the peak may be healthy
	}
	if depth = max(depth, m.warmed); depth == m.depth {
		return
	}
	m.depth = depth
	if m.estimator == nil || depth == 0 {
		return
	}
	for i, scratch := range m.estimator.Scratch(m.spec, m.machine, depth) {
		m.devices[i].staircase = scratch
	}
}

// track updates the drift. A router has none that can be told, because its models come and go.
func (m *memory) track(fresh sample, policy planner.Policy) {
	if m.spec.Model.IsZero() {
		return
	}
	for _, d := range m.devices {
		if !d.known || d.used == 0 {
			continue
		}
		reading := drift.Reading{At: fresh.at, Used: d.used, Staircase: d.staircase, Ceiling: unbounded, Depth: m.depth}
		reading.Room = policy.Available(d.vacated()) - d.used - d.toCome()
		if m.faithful && len(m.plan.Footprint.Doubts) == 0 {
			reading.Ceiling = d.staircase + d.staircase/4 + firstUse
		}
		d.drift = new(d.tracker.Observe(reading))
	}
	if m.host.known && m.estimator != nil {
		// Buffers in RAM count only once they are touched, and the caches fill in their own time.
		h := m.plan.Footprint.Host
		staircase := h.Peak() - h.Base + heapSlack
		m.host.drift = new(m.host.tracker.Observe(drift.Reading{At: fresh.at, Used: m.host.used, Room: fresh.host.Available, Staircase: staircase}))
	}
}

// vacated is the device as it would be without the server.
func (d *device) vacated() estimator.Device {
	without := d.Device
	if d.known {
		without.Free = d.card.Free + d.used
	}
	return without
}

// vacate returns the machine as it would be without the server.
func (m *memory) vacate(machine estimator.Machine, latest sample) estimator.Machine {
	machine.Devices = slices.Clone(machine.Devices)
	for i, planned := range machine.Devices {
		if card, known := latest.card(planned.UUID); known {
			machine.Devices[i].Free = card.Free
		}
		for _, d := range m.devices {
			if d.Device.Name == planned.Name {
				machine.Devices[i].Free = d.vacated().Free
			}
		}
	}
	if m.host.known {
		machine.Host.Available = latest.host.Available + m.host.used
	}
	return machine
}

// tightest returns the device with the least room for what its pool may still take, or nil if none is known.
func (m *memory) tightest() *device {
	known := slices.DeleteFunc(slices.Clone(m.devices), func(d *device) bool { return !d.known })
	if len(known) == 0 {
		return nil
	}
	return slices.MinFunc(known, func(a, b *device) int { return cmp.Compare(a.card.Free-a.toCome(), b.card.Free-b.toCome()) })
}

// outgrows reports whether a full context will certainly need more than is free.
func (m *memory) outgrows() bool {
	d := m.tightest()
	return d != nil && d.Device.Certain && len(m.plan.Footprint.Doubts) == 0 && d.toCome() > d.card.Free
}
