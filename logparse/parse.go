package logparse

import (
	"bytes"
	"sync"
)

const (
	window    = 6  // bytes of a pattern by which the index finds it
	indexBits = 15 // sparse enough that most positions of a line hit nothing

	// A line may nearly match in spareMisses places, and one more for every bytesPerMiss of its length.
	// Real lines stay below that, and it bounds the work on one that is built from near matches.
	spareMisses  = 3
	bytesPerMiss = 128
)

// Parse returns the event that line reports. Patterns match anywhere in the line, so no prefix needs
// stripping. If several match, the first in the table wins. The event does not refer to line.
func Parse(line []byte) (event Event, ok bool) {
	if len(line) < window {
		return event, false
	}
	ok = loadIndex().match(line, &event)
	if AllocFailed <= event.Kind && (event.Kind <= LaunchFailed || event.Kind == Fault) && bytes.Contains(line, []byte("error loading model")) {
		event.Phase = Loading // the loader passes on the text of whatever the back end threw
	}
	return event, ok
}

// index finds the patterns that may match at a position from a hash of the last few bytes, so that a
// line costs one pass however many patterns there are.
type index struct {
	first [1 << indexBits]uint16 // 1-based position in rows
	rows  []row
}

type row struct {
	template
	event *Event
	end   int    // where the indexed window ends in the anchor
	next  uint16 // the next row with the same hash
}

var loadIndex = sync.OnceValue(func() *index {
	x := &index{rows: make([]row, len(patterns))}
	for i := len(patterns) - 1; i >= 0; i-- { // backwards, so that chains are in table order
		r := row{template: compile(patterns[i].text), event: &patterns[i].event}
		var at uint64
		r.end, at = x.place(r.anchor)
		r.next, x.first[at] = x.first[at], uint16(i+1)
		x.rows[i] = r
	}
	return x
})

func bucket(recent uint64) uint64 {
	const golden = 0x9E3779B97F4A7C15
	return (recent << (64 - 8*window)) * golden >> (64 - indexBits)
}

// place picks the window of anchor to index: the last one that no other pattern uses, else the first.
func (x *index) place(anchor string) (end int, at uint64) {
	var recent uint64
	for i := range len(anchor) {
		recent = recent<<8 | uint64(anchor[i])
		if i+1 == window || i >= window && x.first[bucket(recent)] == 0 {
			end, at = i+1, bucket(recent)
		}
	}
	return end, at
}

// advance returns the position after the next indexed window at or after from, or -1.
func (x *index) advance(line []byte, from int, recent uint64) (int, uint64) {
	for i := from; i < len(line); i++ {
		recent = recent<<8 | uint64(line[i])
		if x.first[bucket(recent)] != 0 {
			return i + 1, recent
		}
	}
	return -1, 0
}

func (x *index) match(line []byte, event *Event) bool {
	none := uint16(len(x.rows) + 1)
	best, misses := none, spareMisses+len(line)/bytesPerMiss
	missedAt := -1
	for end, recent := x.advance(line, 0, 0); end >= 0 && misses >= 0; end, recent = x.advance(line, end, recent) {
		for n := x.first[bucket(recent)]; n != 0 && n < best; n = x.rows[n-1].next {
			r := &x.rows[n-1]
			start := end - r.end
			if start < 0 || !hasPrefix(line[start:], r.anchor) {
				continue
			}
			if candidate := (capture{Event: *r.event}); r.fill(line, start, &candidate) {
				candidate.finish(event)
				best = n
			} else if start != missedAt {
				misses, missedAt = misses-1, start
			}
		}
	}
	return best != none
}

func hasPrefix(text []byte, prefix string) bool {
	return len(text) >= len(prefix) && string(text[:len(prefix)]) == prefix
}
