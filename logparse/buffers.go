package logparse

import (
	"slices"
	"strings"

	"llama-warden/llama/bytesize"
)

// Buffers is what a load put on one device.
type Buffers struct {
	Device  string
	Model   bytesize.Bytes // weights, adapters and projector
	KV      bytesize.Bytes // with recurrent state
	Compute bytesize.Bytes // with the output buffer
	Mapped  bytesize.Bytes // the part of Model that is the mapped file
}

// Device is a device that the model was placed on.
type Device struct {
	Name string
	PCI  string         // empty where the log gives none
	Free bytesize.Bytes // before the model was loaded
}

// maxEntries is well above a draft context for each of 256 slots on several devices.
const maxEntries = 4096

// loadReport follows the buffers of one load.
type loadReport struct {
	entries   []entry
	devices   []Device
	dryRun    bool
	weights   bool // the real load has begun
	stage     Kind // DraftBegun or SlotsBegun, once reached
	context   int  // counts contexts, each of which has compute buffers of its own
	projector string
}

type entry struct {
	name    string
	buffer  Buffer
	bytes   bytesize.Bytes
	context int
	stage   Kind
}

func (l *loadReport) add(e *Event) {
	switch e.Kind {
	case DryRunBegun:
		if !l.weights { // newer builds measure the projector and the draft model first
			*l = loadReport{}
		}
		l.dryRun = true
	case DryRunEnded, DryRunRejected:
		l.dryRun = false
	case DraftBegun, SlotsBegun:
		l.stage = e.Kind
	case ProjectorBegun:
		l.projector = e.Device
		l.context++
	case ContextBegun:
		l.beginContext()
	case DeviceUsed:
		known := slices.ContainsFunc(l.devices, func(d Device) bool { return d.Name == e.Device })
		if !known && len(l.devices) < maxSlots {
			l.devices = append(l.devices, Device{e.Device, e.PCI, e.Free})
		}
	case Allocated:
		l.allocate(e)
	default:
	}
}

func (l *loadReport) beginContext() {
	l.context++
	if l.stage == SlotsBegun {
		// Builds that give each slot a draft context have freed the one made with the draft model.
		l.entries = slices.DeleteFunc(l.entries, func(n entry) bool { return n.stage == DraftBegun && n.buffer != Weights })
		l.stage = ContextBegun
	}
}

func (l *loadReport) allocate(e *Event) {
	if l.dryRun || len(l.entries) == maxEntries {
		return
	}
	next := entry{e.Device, e.Buffer, e.Bytes, l.context, l.stage}
	switch e.Buffer {
	case Weights:
		l.weights = l.weights || e.Bytes > 0
	case Projector:
		next.name = l.projector
	case Compute:
		// A context that reserves again replaces its buffer.
		for i := len(l.entries) - 1; i >= 0 && l.entries[i].context == l.context && l.entries[i].buffer == Compute; i-- {
			if l.entries[i].name == next.name {
				l.entries[i] = next
				return
			}
		}
	default:
	}
	if next.name != "" {
		l.entries = append(l.entries, next)
	}
}

// Buffers returns the memory of the first real load by device, in the order of first mention, with all of
// RAM as Host. Dry runs, reloads after sleep and lines printed once clients can write are left out.
func (s *Summary) Buffers() []Buffers {
	var all []Buffers
	for _, n := range s.load.entries {
		device := DeviceOf(n.name)
		i := slices.IndexFunc(all, func(b Buffers) bool { return b.Device == device })
		if i < 0 {
			i, all = len(all), append(all, Buffers{Device: device})
		}
		switch b := &all[i]; n.buffer {
		case KVCache, RecurrentState:
			b.KV += n.bytes
		case Compute, Output:
			b.Compute += n.bytes
		default:
			b.Model += n.bytes
			if strings.HasSuffix(n.name, "_Mapped") {
				b.Mapped += n.bytes
			}
		}
	}
	return all
}

// Devices returns the devices that the load used, in the order that -ts counts them.
func (s *Summary) Devices() []Device { return slices.Clone(s.load.devices) }
