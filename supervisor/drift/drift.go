// Package drift tells a leak from healthy growth, and says when to restart for it. It is pure.
//
// Healthy memory is a staircase that follows the deepest context so far. Drift is the growth that the staircase
// does not explain.
package drift

import (
	"time"

	"llama-warden/llama/bytesize"
)

// LogLag is how long a reading waits to be judged. The depth comes from the log, which can trail the memory.
const LogLag = 300 * time.Millisecond

const (
	// A rate needs several rises, so that one step is never a trend, and forgets all but the latest.
	minRises, maxRises = 3, 8
	// noise is the drift that lazily loaded kernels and allocator rounding can cause. With no room left,
	// a quarter of it is already too much.
	noise = 32 * bytesize.MiB
	// notable is the drift that is worth a restart when that costs nobody anything.
	notable = 256 * bytesize.MiB
	// A leak that will run out within the first horizon is drained for; within the second, restarted when idle.
	drainHorizon, idleHorizon = 2 * time.Minute, 24 * time.Hour
	// forever bounds a forecast, which would otherwise overflow as its rate nears zero.
	forever = 100 * 365 * 24 * time.Hour
)

// Reading is one look at the memory that the server holds in one place.
type Reading struct {
	At   time.Time
	Used bytesize.Bytes
	// Room is how much more the server can take and still reach its predicted peak.
	Room bytesize.Bytes
	// Staircase is the growth since ready that the deepest context so far is expected to explain.
	Staircase bytesize.Bytes
	// Ceiling is the most that growth can be explained by having come with a deeper context.
	Ceiling bytesize.Bytes
	// Depth is the deepest context so far.
	Depth int
}

// Tracker follows one kind of memory of one server. Its first reading is the baseline.
type Tracker struct {
	started   bool
	baseline  bytesize.Bytes
	explained bytesize.Bytes
	pending   []Reading // too recent to judge
	judged    Reading   // the latest that was
	depth     int       // of the reading before that, since memory may come a reading after its depth
	rises     []rise
}

type rise struct {
	at    time.Time
	drift bytesize.Bytes
}

// Drift is growth that nothing explains.
type Drift struct {
	Bytes bytesize.Bytes
	Room  bytesize.Bytes
	// Rate is in bytes a second, and zero unless the growth is a trend.
	Rate float64
}

// Observe takes the next reading and returns the drift so far.
func (t *Tracker) Observe(r Reading) Drift {
	if !t.started {
		t.started, t.baseline, t.judged, t.depth = true, r.Used, r, r.Depth
	}
	for t.pending = append(t.pending, r); r.At.Sub(t.pending[0].At) >= LogLag; t.pending = t.pending[1:] {
		t.judge(t.pending[0], r)
	}
	d := Drift{Bytes: max(min(t.judged.Used, r.Used)-t.baseline-t.explained, 0), Room: max(r.Room, 0)}
	t.record(rise{r.At, d.Bytes})
	if len(t.rises) >= minRises {
		first := t.rises[0]
		// Measured up to now, so that the rate fades when the growth stops.
		d.Rate = max(float64(d.Bytes-first.drift)/r.At.Sub(first.at).Seconds(), 0)
	}
	return d
}

// judge explains what it can of an earlier reading's growth, by all that is known of the depth now.
func (t *Tracker) judge(r, now Reading) {
	growth := r.Used - t.baseline
	if step := r.Used - t.judged.Used; step > 0 && now.Depth > t.depth {
		t.explained = max(t.explained, min(t.explained+step, now.Ceiling, growth))
	}
	t.explained = max(t.explained, min(growth, now.Staircase))
	t.judged, t.depth = r, t.judged.Depth
}

// record keeps the moments at which drift reached a new height. Memory that is given back was no leak.
func (t *Tracker) record(now rise) {
	var highest bytesize.Bytes
	if len(t.rises) > 0 {
		highest = t.rises[len(t.rises)-1].drift
	}
	switch {
	case now.drift > highest:
		t.rises = append(t.rises[max(len(t.rises)-maxRises+1, 0):], now)
	case now.drift < highest/2:
		t.rises = nil
	}
}

// Exhaustion is the time until the predicted peak no longer fits. There is none unless the growth is a trend.
func (d Drift) Exhaustion() (time.Duration, bool) {
	if d.Rate == 0 {
		return 0, false
	}
	return time.Duration(min(float64(d.Room)/d.Rate, forever.Seconds()) * float64(time.Second)), true
}

// Urgency is how soon a server should be replaced.
type Urgency int

// The urgencies, mildest first.
const (
	None     Urgency = iota
	WhenIdle         // there is time to wait for a pause
	Drain            // finish what is in flight, take nothing new
	Now              // requests in flight would not finish
)

// Urgency decides on a restart, given the time between readings.
func (d Drift) Urgency(poll time.Duration) Urgency {
	left, leaking := d.Exhaustion()
	halfGone, mostGone := d.Bytes >= d.Room, d.Bytes >= 3*d.Room
	switch {
	case !leaking || d.Bytes < noise && (!mostGone || d.Bytes < noise/4):
		return None
	case mostGone && left < 3*poll:
		return Now
	case mostGone || halfGone && left < drainHorizon:
		return Drain
	case halfGone || d.Bytes >= notable && left < idleHorizon:
		return WhenIdle
	}
	return None
}
