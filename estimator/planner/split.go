package planner

import (
	"slices"
	"sort"

	"llama-warden/estimator"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

// splitRounds bounds the search for a split. It usually settles in two.
const splitRounds = 4

// place estimates spec. If spec leaves the split open, place chooses one and pins it, as a count
// of layers per device: the server's own if that will do, else the one that leaves the fullest
// device the most room.
//
// A device holds its layers, whose cost is known, and buffers that depend a little on which
// layers those are. So each round solves with the buffers seen so far and estimates the answer.
func (s solver) place(spec llama.Spec) candidate {
	start, dealt := s.firstSplit(spec)
	c := s.estimate(start)
	if len(spec.TensorSplit) > 0 || !c.splittable() {
		return c
	}
	if s.lenientDevices {
		// What is uncertain will most likely be needed, so the split should still allow for it.
		if likely := s.under(tight).place(spec); s.deviceDeficit(likely) == 0 {
			return likely
		}
	}
	c.spec.TensorSplit = c.layerCounts()
	remote := slices.ContainsFunc(c.Devices, isRemote)
	if !remote && !dealt && s.deviceDeficit(c) == 0 || s.hopeless(c) {
		return c
	}
	best := c
	rooms := slices.Repeat([]bytesize.Bytes{unlimited}, c.splitWays())
	for range splitRounds {
		for i := range rooms {
			rooms[i] = min(rooms[i], s.roomForLayers(c, i))
		}
		spec.TensorSplit = deal(c, rooms)
		if slices.Equal(spec.TensorSplit, c.spec.TensorSplit) {
			break
		}
		if c = s.estimate(spec); s.deviceDeficit(c) <= s.deviceDeficit(best) {
			best = c
		}
		if s.deviceDeficit(c) == 0 {
			break
		}
	}
	return best
}

// firstSplit spares a sketch the graphs of the server's own split, if weights and caches alone rule that out.
func (s solver) firstSplit(spec llama.Spec) (start llama.Spec, dealt bool) {
	if !s.sketching || s.bounding || len(spec.TensorSplit) > 0 || len(s.Machine.Devices) < 2 {
		return spec, false
	}
	c := s.floor(spec)
	if !c.splittable() || s.deviceDeficit(c) == 0 || s.hopeless(c) {
		return spec, false
	}
	rooms := make([]bytesize.Bytes, c.splitWays())
	for i := range rooms {
		rooms[i] = s.roomForLayers(c, i)
	}
	spec.TensorSplit = deal(c, rooms)
	return spec, true
}

// hopeless reports whether no split of c can fit: its layers would not even if they could be cut
// anywhere, and one device, holding only the output layer, needed no buffers.
func (s solver) hopeless(c candidate) bool {
	var room, buffers bytesize.Bytes
	for i, u := range c.Devices[:c.splitWays()] {
		room += max(s.roomForLayers(c, i), 0)
		buffers = max(buffers, u.Compute+u.Scratch)
	}
	return room+buffers < c.layerBytes()
}

func (c candidate) layerBytes() bytesize.Bytes {
	var total bytesize.Bytes
	for _, layer := range c.Offloaded {
		total += layer.Bytes
	}
	return total
}

func isRemote(u estimator.Usage) bool { return u.Device.Backend == estimator.RPC }

func (c candidate) splittable() bool {
	return c.splitWays() > 1 && len(c.Offloaded) > 0 && c.spec.SplitMode == llama.SplitLayer
}

// splitWays counts the devices that may take layers. Any others hold only a draft model or a projector.
func (c candidate) splitWays() int {
	if c.spec.Devices != nil {
		return min(len(c.spec.Devices), len(c.Devices))
	}
	return len(c.Devices)
}

func (c candidate) layerCounts() []float32 {
	counts := make([]float32, c.splitWays())
	for _, layer := range c.Offloaded {
		counts[layer.Device]++
	}
	return counts
}

// roomForLayers is what the i-th device of c can spend on layers, beside its other buffers.
func (s solver) roomForLayers(c candidate, i int) bytesize.Bytes {
	if c.Devices[i].Device.Duplicates != "" {
		return -unlimited // its memory is better reached directly
	}
	room := s.slack(c, i)
	for _, layer := range c.Offloaded {
		if holder := c.Devices[layer.Device].Device; layer.Device == i || holder.Duplicates == c.Devices[i].Device.Name {
			room += layer.Bytes
		}
	}
	return min(room, unlimited)
}

// deal shares the layers of c, in order, between devices with the given rooms. Remote devices
// get only what the local ones cannot hold, and what is left over, or lacking, is spread evenly.
func deal(c candidate, rooms []bytesize.Bytes) []float32 {
	rooms = slices.Clone(rooms)
	counts := make([]float32, len(rooms))

	// squeeze takes the most that it can, equally, from the rooms of the devices in a group.
	squeeze := func(inGroup func(estimator.Usage) bool) {
		before := slices.Clone(rooms)
		lo, hi := min(slices.Max(before)-c.layerBytes(), 0), max(slices.Max(before), 0)+bytesize.MiB
		fails := func(mib int) bool {
			for i, u := range c.Devices[:len(rooms)] {
				if inGroup(u) {
					rooms[i] = before[i] - lo - bytesize.Bytes(mib)*bytesize.MiB
				}
			}
			return !fill(c.Offloaded, rooms, counts)
		}
		fails(max(sort.Search(int((hi-lo)/bytesize.MiB)+1, fails)-1, 0))
	}
	if slices.ContainsFunc(c.Devices, isRemote) && fill(c.Offloaded, rooms, counts) {
		squeeze(isRemote)
		squeeze(func(u estimator.Usage) bool { return !isRemote(u) })
	} else {
		squeeze(func(estimator.Usage) bool { return true })
	}
	return counts
}

// fill counts how many layers each room takes, and reports whether all found a place. It works
// from the end, which keeps the output layer and its large buffer on the same device.
func fill(layers []estimator.Layer, rooms []bytesize.Bytes, counts []float32) bool {
	left := len(layers)
	for i, room := range slices.Backward(rooms) {
		for counts[i] = 0; left > 0 && layers[left-1].Bytes <= room; counts[i]++ {
			left--
			room -= layers[left].Bytes
		}
	}
	return left == 0
}
