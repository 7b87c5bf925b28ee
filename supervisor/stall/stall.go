// Package stall tells a server that is hung from one that is slow. It is pure: the caller brings the time.
//
// Output and log lines are free signs of progress. When work is in flight and those fall silent, the decode loop
// is asked directly. A server is hung only when such a question has gone unanswered, or shown no progress, until
// the timeout.
package stall

import (
	"time"

	"llama-warden/internal/llamaapi"
)

const (
	// With no timeout set, a server gets this long, or slowFactor times its longest silence if that is more.
	defaultTimeout = 10 * time.Minute
	slowFactor     = 10
	// The loop is asked after a quarter of the timeout, but no later than this.
	maxQuiet = 5 * time.Second
)

// Watch follows the progress of one server.
type Watch struct {
	// AnswersWhileDecoding is true for builds whose wedged decode loop still answers, so only changes count.
	AnswersWhileDecoding bool

	since    time.Time // start of the present silence; zero when there is no work
	asked    time.Time
	slowest  time.Duration
	signs    uint64
	counters uint64
	asking   bool // a question is unanswered
	stuck    bool // the last answer showed work and no change
	idle     bool // the last answer showed no work: a request that is in flight all the same has been lost
}

// Observe takes whether requests are in flight, and a count that rises with every free sign of progress.
func (w *Watch) Observe(now time.Time, busy bool, signs uint64) {
	if signs != w.signs {
		w.signs = signs
		w.Excuse(now)
	}
	// Clients that give up do not cure a hang, so the silence goes on without them.
	switch working := busy || w.asking || w.stuck; {
	case !working:
		w.since, w.idle = time.Time{}, false
	case w.since.IsZero():
		w.since = now
	}
}

// ShouldAsk reports whether to ask the decode loop now. If so, the caller must, and must call Answered or Failed.
func (w *Watch) ShouldAsk(now time.Time, timeout time.Duration) bool {
	if quiet := min(w.Limit(timeout)/4, maxQuiet); w.asking || w.Silence(now) < quiet || now.Sub(w.asked) < quiet {
		return false
	}
	w.asking, w.asked = true, now
	return true
}

// Answered takes the decode loop's answer.
func (w *Watch) Answered(now time.Time, pulse llamaapi.Pulse) {
	w.stuck = w.AnswersWhileDecoding && pulse.Working && pulse.Counters == w.counters
	w.idle = !pulse.Working && !pulse.Asleep
	w.asking, w.counters = false, pulse.Counters
	if !w.stuck && !w.idle {
		w.Excuse(now)
	}
}

// Failed records a question that could not be put. It proves nothing either way.
func (w *Watch) Failed() { w.asking, w.stuck, w.idle = false, false, false }

// Silence is how long there has been work without progress.
func (w *Watch) Silence(now time.Time) time.Duration {
	if w.since.IsZero() {
		return 0
	}
	return now.Sub(w.since)
}

// Limit is the silence that counts as a hang, given the user's timeout, which is zero when unset.
func (w *Watch) Limit(timeout time.Duration) time.Duration {
	if timeout > 0 {
		return timeout
	}
	return max(defaultTimeout, slowFactor*w.slowest)
}

// Hung reports whether the silence has reached the limit and the decode loop has failed to explain it.
func (w *Watch) Hung(now time.Time, timeout time.Duration) bool {
	return (w.asking || w.stuck || w.idle) && w.Silence(now) >= w.Limit(timeout)
}

// Excuse ends the present silence, as progress does.
func (w *Watch) Excuse(now time.Time) {
	w.slowest = max(w.slowest, w.Silence(now))
	w.stuck, w.idle = false, false
	if !w.since.IsZero() {
		w.since = now
	}
}
