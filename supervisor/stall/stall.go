// Package stall tells a server that is hung from one that is slow. It is pure: the caller brings the time.
//
// Output and log lines are free signs of progress. When there is work and those fall silent, the decode loop
// is asked directly. A server is hung only when such a question has gone unanswered, or shown no progress, until
// the timeout. Whether there is work or not, a silent server is pinged, to find one that is frozen as a whole.
package stall

import "time"

const (
	// With no timeout set, a server gets this long, or slowFactor times its longest silence if that is more.
	defaultTimeout = 10 * time.Minute
	slowFactor     = 10
	// The loop is asked after a quarter of the timeout, but no later than this.
	maxQuiet = 5 * time.Second
)

// Watch follows the progress of one server.
type Watch struct {
	// Timeout is the user's, and zero when unset.
	Timeout time.Duration
	// AnswersWhileDecoding is true for builds whose wedged decode loop still answers, so only changes count.
	AnswersWhileDecoding bool

	signs   Signs
	since   time.Time // start of the present silence; zero when there is no work
	slowest time.Duration

	asked    time.Time
	counters uint64
	cpu      cpuReading
	asking   bool // a question is unanswered
	stuck    bool // the last answer showed work and no change, or no work though a request is in flight
	unknown  bool // the last question could not be put
	owed     bool // a client gave up on work that the server has not been seen to drop

	pings pings
}

// Signs is what can be seen of a server's work without asking it.
type Signs struct {
	Busy      bool   // requests are in flight
	Progress  uint64 // rises with output, and with the log's lines about decoding
	Abandoned uint64 // rises when a client gives up on a request in flight
	Excused   bool   // it sleeps or wakes, which is a load
}

// Observe takes the latest signs.
func (w *Watch) Observe(now time.Time, signs Signs) {
	// Clients that give up do not cure a hang, so the silence goes on without them.
	w.owed = w.owed || signs.Abandoned != w.signs.Abandoned
	if signs.Progress != w.signs.Progress {
		w.pings.heard(now)
	}
	if signs.Progress != w.signs.Progress || signs.Excused {
		w.progressed(now)
	}
	w.signs = signs
	switch working := signs.Busy || w.owed || w.asking || w.stuck; {
	case !working:
		w.since = time.Time{}
	case w.since.IsZero():
		w.since = now
	}
}

// Abandon notes that the caller has itself given up on work that it gave the server.
func (w *Watch) Abandon() { w.owed = true }

// ShouldAsk reports whether to ask the decode loop now. If so, the caller must, and must call Answered.
func (w *Watch) ShouldAsk(now time.Time) bool {
	if quiet := w.quiet(); w.asking || w.Silence(now) < quiet || now.Sub(w.asked) < quiet {
		return false
	}
	w.asking, w.asked = true, now
	return true
}

func (w *Watch) quiet() time.Duration { return min(w.Limit()/4, maxQuiet) }

// Answer is what the decode loop said of itself.
type Answer struct {
	// Known is false if the question could not be put or was refused, which proves nothing either way.
	Known bool
	// Asleep is true while the model is unloaded or loading again; Working while a slot has a task.
	Asleep, Working bool
	// Counters changes whenever the server has decoded anything.
	Counters uint64
	// CPU is the processor time that the server has used.
	CPU time.Duration
}

// Answered takes the outcome of a question.
func (w *Watch) Answered(now time.Time, a Answer) {
	computing := w.cpu.advance(now, a.CPU)
	w.asking, w.unknown = false, !a.Known
	switch {
	case !a.Known:
		w.stuck, w.owed = false, false
		return
	case a.Working:
		w.stuck = w.AnswersWhileDecoding && a.Counters == w.counters
	default: // an HTTP thread may still be tokenizing; otherwise the server has lost the request
		w.stuck = w.signs.Busy && !a.Asleep && !computing
	}
	if w.counters = a.Counters; !w.stuck {
		w.progressed(now)
	}
}

func (w *Watch) progressed(now time.Time) {
	w.slowest = max(w.slowest, w.Silence(now))
	w.stuck, w.owed = false, false
	if !w.since.IsZero() {
		w.since = now
	}
}

// Silence is how long there has been work without progress.
func (w *Watch) Silence(now time.Time) time.Duration {
	if w.since.IsZero() {
		return 0
	}
	return now.Sub(w.since)
}

// Limit is the silence that counts as a hang.
func (w *Watch) Limit() time.Duration {
	if w.Timeout > 0 {
		return w.Timeout
	}
	return max(defaultTimeout, slowFactor*w.slowest)
}

// Hung reports whether the silence has reached the limit and the decode loop has failed to explain it.
func (w *Watch) Hung(now time.Time) bool {
	// A question that was put a moment ago has not gone unanswered yet.
	unanswered := w.asking && now.Sub(w.asked) >= w.quiet()
	return (unanswered || w.stuck) && w.Silence(now) >= w.Limit()
}

// Undecided reports whether the silence has reached the limit, and the decode loop cannot be asked about it.
func (w *Watch) Undecided(now time.Time) bool { return w.unknown && w.Silence(now) >= w.Limit() }

// A cpuReading is a server's processor time at some moment.
type cpuReading struct {
	at   time.Time
	used time.Duration
}

// advance moves on to a later reading, and reports whether the server used more in between than questions cost.
func (c *cpuReading) advance(now time.Time, used time.Duration) bool {
	const idleShare = 20
	computed := !c.at.IsZero() && (used-c.used)*idleShare > now.Sub(c.at)
	*c = cpuReading{now, used}
	return computed
}
