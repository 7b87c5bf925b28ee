package fleet

import "llama-warden/llama/bytesize"

// A Place has memory: a device, or the host.
type Place string

// Host is the machine's RAM.
const Host Place = "host"

// Memory is an amount in each place.
type Memory map[Place]bytesize.Bytes

// Room is what all models together may have. A place that it lacks sets no limit.
type Room struct {
	Memory Memory
	// Margin is kept free on each device when a model joins others.
	Margin bytesize.Bytes
}

// Holds reports whether the claims fit together. One alone always does, since its own plan has decided that.
func (r Room) Holds(claims ...Memory) bool {
	for place, room := range r.Memory {
		var sum bytesize.Bytes
		users := 0
		for _, claim := range claims {
			if claim[place] > 0 {
				sum, users = sum+claim[place], users+1
			}
		}
		if users > 1 && sum+r.Margin > room {
			return false
		}
	}
	return true
}
