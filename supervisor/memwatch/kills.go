package memwatch

import "time"

// killTakes is how long a process that the kernel has chosen may still look alive.
const killTakes = 5 * time.Second

// kills follows the kernel's count of OOM kills. Other processes add to it too, so a kill that the server has
// outlived must not be held against its later death.
type kills struct {
	outlived, latest int64 // -1 if unknown
	since            time.Time
}

func countOf(s Sample) int64 {
	if s.Host == nil {
		return -1
	}
	return s.Host.OOMKills
}

func newKills(before Sample) kills { return kills{outlived: countOf(before), latest: countOf(before)} }

// observe takes a sample in which the server was alive.
func (k *kills) observe(s Sample) {
	switch count := countOf(s); {
	case count != k.latest:
		k.latest, k.since = count, s.At
	case s.At.Sub(k.since) >= killTakes:
		k.outlived = count
	}
}

// recent is the number of kills that may have been the server's, or -1 if that is unknown.
func (k *kills) recent(after Sample) int64 {
	if min(k.outlived, countOf(after)) < 0 {
		return -1
	}
	return countOf(after) - k.outlived
}
