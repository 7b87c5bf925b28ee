package diagnosis

import (
	"fmt"

	"llama-warden/llama/bytesize"
)

// Device is what was sampled of one GPU around the death.
type Device struct {
	Name  string // llama.cpp's: "CUDA0"
	Known bool   // Used and Free were readable
	Lost  bool

	Used, Free bytesize.Bytes // the server's and nobody's, at the last sample before death
	Predicted  bytesize.Bytes // the planned peak; 0 if unknown
	Drift      bytesize.Bytes // growth that prompt length does not explain
	FreeAfter  bytesize.Bytes // once the server's memory was released; 0 if not sampled
}

const (
	// full is less than the next batch may need.
	full = 64 * bytesize.MiB
	// near is how far an estimate and the driver's own costs may be out.
	near = 512 * bytesize.MiB
	// plenty is more than a pool grows between two samples on a small card.
	plenty = 2 * bytesize.GiB
	// leaked is twice what a healthy server drifts.
	leaked = 64 * bytesize.MiB
)

// available is all that the server could have had. A neighbour that came after the last sample shows in FreeAfter.
func (d Device) available() bytesize.Bytes {
	if d.FreeAfter > 0 {
		return min(d.Used+d.Free, d.FreeAfter)
	}
	return d.Used + d.Free
}

// spare is what would be left at the peak. It is negative if the peak no longer fits.
func (d Device) spare() bytesize.Bytes { return d.available() - max(d.Used, d.Predicted) }

// hasPlenty reports whether the device could not have run out, had the server needed this much.
func (d Device) hasPlenty(need bytesize.Bytes) bool {
	// A leak goes on between samples, so it counts twice.
	left := min(d.spare()-max(d.Drift, 0), d.available()-need)
	return d.Known && left > max(plenty, d.available()/4)
}

// leaks reports whether the planned peak would still fit, were it not for drift.
func (d Device) leaks() bool { return d.Known && d.Drift >= leaked && d.Predicted <= d.available() }

func (d Device) String() string {
	if !d.Known {
		return d.Name + ": memory unknown"
	}
	text := fmt.Sprintf("%s: the server held %v of the %v that it could have", d.Name, d.Used, d.available())
	if d.Predicted > 0 {
		text += fmt.Sprintf("; predicted peak %v", d.Predicted)
	}
	if d.Drift >= leaked {
		text += fmt.Sprintf("; drift %v", d.Drift)
	}
	return text
}

// suspect returns the device with this name, or for no name the one with the least to spare. It is not
// Known if there is none.
func suspect(devices []Device, name string) (found Device) {
	for _, d := range devices {
		idle := d.Used == 0 && d.Predicted == 0 && len(devices) > 1
		switch {
		case d.Name == name:
			return d
		case name == "" && d.Known && !idle && (!found.Known || d.spare() < found.spare()):
			found = d
		}
	}
	return found
}
