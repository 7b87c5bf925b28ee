package lifecycle

import (
	"time"
)

const (
	// A server that stays up this long has worked, even if nobody used it.
	stableRun = time.Minute
	// The first few restarts are immediate, since clients are waiting. Then the delay doubles between these.
	immediate              = 3
	minBackoff, maxBackoff = 100 * time.Millisecond, 10 * time.Second
)

// streak counts the failures since the service last did anything useful.
type streak struct {
	failures int
	outcomes uint64 // Vitals.Outcomes, at the latest look
}

// note takes the record of a server that has ended. Finding the request that kills the server counts as useful: the
// deaths before it were that request's doing, and must not end the service.
func (k *streak) note(outcomes uint64, stable bool) {
	if outcomes != k.outcomes || stable {
		k.failures = 0
	}
	k.outcomes = outcomes
}

// fail counts a failure, and reports whether a restart is still allowed.
func (k *streak) fail(limit int) bool {
	k.failures++
	return k.failures <= limit
}

func (k *streak) backoff() time.Duration {
	if k.failures <= immediate {
		return 0
	}
	return min(minBackoff<<min(k.failures-immediate-1, 16), maxBackoff)
}
