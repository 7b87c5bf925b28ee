package memwatch

import (
	"slices"
	"strings"

	"llama-warden/estimator"
	"llama-warden/logparse"
)

// MissingDevice names a device that the server listed when the plan was made, and did not use when it started.
// llama.cpp then goes on with the rest, or on the CPU. Where the log is silent, a server that shows on no card
// counts, if the caller expects one that does.
func (w *Watch) MissingDevice(log *logparse.Summary, expectsUse bool) string {
	used, buffers := log.Devices(), log.Buffers()
	// A name that no listing gave may stand for any device, as "Meta()" does for all under -sm tensor.
	unlisted := func(name string) bool {
		return name != logparse.Host && !slices.ContainsFunc(w.machine, func(d estimator.Device) bool { return strings.HasPrefix(name, d.Name) })
	}
	logged := len(used)+len(buffers) > 0 &&
		!slices.ContainsFunc(used, func(u logparse.Device) bool { return unlisted(u.Name) }) &&
		!slices.ContainsFunc(buffers, func(b logparse.Buffers) bool { return unlisted(b.Device) })
	for _, d := range w.devices {
		name := d.Device.Name
		switch {
		case d.Layers == 0 || !d.Device.ContextMeasured || d.Device.Backend == estimator.RPC:
		case slices.ContainsFunc(used, func(u logparse.Device) bool { return u.Name == name }):
		case slices.ContainsFunc(buffers, func(b logparse.Buffers) bool { return b.Device == name }):
		case logged, log.FellBackToCPU(), expectsUse && d.known && d.used == 0:
			return name
		}
	}
	return ""
}

// UsesCards reports whether the server has been seen to hold memory on every card that has layers of it.
func (w *Watch) UsesCards() bool {
	return !slices.ContainsFunc(w.devices, func(d *device) bool { return d.Layers > 0 && d.used == 0 })
}
