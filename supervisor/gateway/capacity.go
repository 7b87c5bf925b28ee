package gateway

import (
	"math"
	"syscall"

	"llama-warden/llama"
)

const (
	// ownDescriptors are kept for the server's pipes, model headers, probes, `status` and the metrics.
	ownDescriptors = 64
	// When descriptors are short, this share of them goes to the server's side and the rest to clients.
	serverShare = 8
)

// A lane is a share of the connections to the server, so that a deep queue of inference delays nothing else.
type lane int

const (
	inferenceLane lane = iota
	otherLane
	laneCount
)

// capacity divides the process's file descriptors, so that no crowd of clients can take those that a restart needs.
type capacity struct{ clients, server int }

func presentCapacity() capacity {
	limit := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // Go has raised it as far as it may
	return capacityOf(int(min(limit.Cur, math.MaxInt32)))
}

func capacityOf(descriptors int) capacity {
	spare := max(descriptors-ownDescriptors, 2*serverShare)
	return capacity{clients: spare - spare/serverShare, server: spare / serverShare}
}

// lanes is how many requests may be at a server: what it has threads for, if the descriptors allow.
func (c capacity) lanes(threads llama.Threads) [laneCount]int {
	other := min(threads.Other, c.server/4)
	return [...]int{inferenceLane: max(min(threads.Inference, c.server-other), 1), otherLane: max(other, 1)}
}
