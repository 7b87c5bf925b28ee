// Package ledger keeps the account of one server's memory: what was predicted, what its log claims, and what the
// samples show. It is pure: samples go in, and findings for the planner, the diagnosis and `status` come out.
package ledger

import (
	"slices"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/internal/bytesize"
	"llama-warden/internal/gpu"
	"llama-warden/internal/llama"
	"llama-warden/logparse"
	"llama-warden/supervisor/drift"
	"llama-warden/supervisor/usage"
)

// Ledger is the account of one server, from just before its start.
type Ledger struct {
	estimator *estimator.Estimator // nil without an estimate
	plan      planner.Plan
	spec      llama.Spec // the plan's, with the context that the server really has
	machine   []estimator.Device
	faithful  bool // the server runs the launch that the plan's footprint describes

	before, latest Sample
	meters         map[string]*usage.Meter // by UUID
	devices        []*device
	host           place

	warmed int // tokens in the warm-up; 0 if there was none
	depth  int // the deepest context so far
	wakes  int
	kills  kills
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
	logged    bytesize.Bytes
	staircase bytesize.Bytes // the most that the pool has had reason to grow to

	card  gpu.Card // at the latest sample in which it was readable
	share usage.Share
}

// toCome is how much the pool may still grow.
func (d *device) toCome() bytesize.Bytes { return max(d.Scratch-d.staircase, 0) }

// vacated is the device as it would be without the server.
func (d *device) vacated() estimator.Device {
	without := d.Device
	if d.known {
		without.Free = d.card.Free + d.used
	}
	return without
}

// New opens the account with the machine as the server will find it.
func New(before Sample, r planner.Request, plan planner.Plan) *Ledger {
	l := &Ledger{before: before, latest: before, kills: newKills(before), meters: map[string]*usage.Meter{}}
	for _, card := range before.Cards {
		l.meters[card.UUID] = usage.NewMeter(card)
	}
	l.Expect(r, plan)
	return l
}

// Expect sets what is predicted of the server. Without an estimate, that is only which devices it may use.
func (l *Ledger) Expect(r planner.Request, plan planner.Plan) {
	l.estimator, l.plan, l.spec, l.machine = r.Estimator, plan, plan.Launch.Spec, r.Machine.Devices
	l.faithful = r.Estimator != nil && !plan.LeftToFit
	l.devices = nil
	for _, u := range plan.Footprint.Devices {
		l.devices = append(l.devices, &device{Usage: u})
	}
	if r.Estimator == nil {
		for _, d := range r.Machine.Devices {
			l.devices = append(l.devices, &device{Usage: estimator.Usage{Device: d}})
		}
	}
	// A load can die before it is first sampled, and is then judged by what it found.
	for _, d := range l.devices {
		d.card, d.known = l.before.Card(d.Device.UUID)
	}
}

// Plan is the plan that the server was started on.
func (l *Ledger) Plan() planner.Plan { return l.plan }

// Cards lists the UUIDs of the server's devices. Those that NVML does not know have an empty one.
func (l *Ledger) Cards() []string {
	var uuids []string
	for _, d := range l.devices {
		uuids = append(uuids, d.Device.UUID)
	}
	return uuids
}

// Inspection is what a loaded server says of itself. A zero figure is unknown.
type Inspection struct {
	SlotContext, Slots int
	Warmed             int // tokens that it evaluated to bring on its first-use allocations
	Devices            []logparse.Device
}

// Inspected follows the server where it differs from the plan: in CUDA's order of the cards, which the plan could
// only guess, and in the context, which its own --fit may have chosen.
func (l *Ledger) Inspected(found Inspection) {
	l.warmed = found.Warmed
	for _, d := range l.devices {
		for _, logged := range found.Devices {
			at := slices.IndexFunc(l.latest.Cards, func(c gpu.Card) bool { return c.PCI == logged.PCI })
			if logged.Name == d.Device.Name && logged.PCI != "" && at >= 0 {
				d.Device.UUID = l.latest.Cards[at].UUID
			}
		}
	}
	if l.estimator == nil || found.SlotContext == 0 || found.SlotContext == l.plan.Footprint.SlotContext {
		return
	}
	l.faithful = false
	l.spec.Context = found.SlotContext
	if !l.spec.UnifiedKV {
		l.spec.Context *= max(found.Slots, 1)
	}
	for i, u := range l.estimator.Estimate(l.spec, l.machine).Devices {
		u.Device = l.devices[i].Device
		l.devices[i].Usage = u
	}
}
