package store

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"llama-warden/estimator/planner"
	"llama-warden/supervisor/status"
)

const (
	// A lesson is first tried without after this many times restore-after: an hour by default.
	firstRetry = 120
	// Each time that it is learned again its term doubles, up to three weeks by default.
	maxDoublings = 9
)

// Origin is why and when something was learned. The zero value belongs to a lesson that is due for a retry.
type Origin struct {
	Reason  string    `json:"reason"`
	At      time.Time `json:"at"`
	RetryAt time.Time `json:"retry_at"`
	// Retries counts the times that it was tried without, and learned again.
	Retries int `json:"retries,omitempty"`

	guessed bool
}

func (o Origin) due(now time.Time) bool { return !now.Before(o.RetryAt) }

// Occasion is the circumstances of a new lesson.
type Occasion struct {
	Now          time.Time
	RestoreAfter time.Duration
	Reason       string
	// Guessed is true if a figure may have been a neighbour's. Such a lesson is not stored.
	Guessed bool
}

func (c Occasion) term(doublings int) time.Duration {
	return min(max(c.RestoreAfter, time.Millisecond), time.Hour) * firstRetry << min(doublings, maxDoublings)
}

// renew is the origin of a lesson that has come up again.
func (c Occasion) renew(last Origin) Origin {
	retries := last.Retries
	switch {
	case c.Now.After(last.RetryAt.Add(c.term(maxDoublings))): // it has long done without
		retries = 0
	case last.due(c.Now):
		retries++
	}
	return Origin{c.Reason, c.Now, c.Now.Add(c.term(retries)), retries, c.Guessed}
}

// InForce returns the lessons, less those that are due to be tried without.
func (r Record) InForce(now time.Time) planner.Lessons {
	lessons := r.Lessons
	if r.Failure.due(now) {
		lessons = lessons.WithoutFailures()
	}
	if r.Measurement.due(now) {
		lessons = lessons.WithoutMeasurements()
	}
	if r.Leak.due(now) {
		lessons.Leaks = min(lessons.Leaks, 1) // one more, and they are back
	}
	return lessons
}

// AfterFailure learns from a server that ran out of memory.
func (r Record) AfterFailure(c Occasion, failed planner.Plan, f planner.Failure) Record {
	c.Guessed = c.Guessed || r.Failure.guessed && !r.Failure.due(c.Now)
	before := r.InForce(c.Now)
	r.Lessons = before.AfterFailure(failed, f)
	next := c.renew(r.Failure)
	if !r.Lessons.SetsMemoryAside() { // a neighbour explains it, so no lesson has been proved right
		next.Retries = r.Failure.Retries
	}
	r.Failure = next
	return r
}

// AfterLeak counts a server that leaked.
func (r Record) AfterLeak(c Occasion) Record {
	r.Lessons, r.Leak = r.Lessons.AfterLeak(), c.renew(r.Leak)
	return r
}

// AfterMeasuring adopts lessons that a live server has corrected. Each start measures again, so they last.
func (r Record) AfterMeasuring(c Occasion, corrected planner.Lessons) Record {
	same := !r.Measurement.due(c.Now) && r.Measurement.guessed == c.Guessed && maps.EqualFunc(r.Lessons.Memory, corrected.Memory,
		func(a, b planner.Lesson) bool { return a.Correction == b.Correction && a.Observed == b.Observed })
	if r.Lessons = r.Lessons.WithMeasurementsOf(corrected, !r.Failure.due(c.Now)); !same {
		r.Measurement = Origin{c.Reason, c.Now, c.Now.Add(c.term(maxDoublings)), 0, c.Guessed}
	}
	return r
}

// withoutGuesses is the part of the record that may outlast the process.
func (r Record) withoutGuesses() Record {
	if r.Failure.guessed {
		r.Lessons, r.Failure = r.Lessons.WithoutFailures(), Origin{}
	}
	if r.Measurement.guessed {
		r.Lessons, r.Measurement = r.Lessons.WithoutMeasurements(), Origin{}
	}
	return r
}

// Describe lists the lessons that bear on a plan, or would if they were not due for a retry.
func (r Record) Describe(now time.Time) []status.Lesson {
	all := []status.Lesson{}
	add := func(o Origin, format string, args ...any) {
		lesson := status.Lesson{What: fmt.Sprintf(format, args...), Reason: o.Reason, At: o.At, RetryAt: o.RetryAt, InForce: !o.due(now)}
		if lesson.Reason == "" {
			lesson.Reason = "no reason was stored"
		}
		all = append(all, lesson)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Lessons.Memory)) {
		lesson := r.Lessons.Memory[name]
		if lesson.Correction != 0 {
			add(r.Measurement, "the estimate for %s is corrected by %s", name, lesson.Correction)
		}
		if aside := lesson.Hidden + lesson.Caution; aside > 0 {
			add(r.Failure, "up to %s of %s is left unused", aside, name)
		}
		if lesson.Ceiling > 0 {
			add(r.Failure, "%s is taken to hold under %s", name, lesson.Ceiling)
		}
	}
	if r.Lessons.BlamesGraphs() {
		add(r.Leak, "CUDA graphs are off")
	}
	if r.Lessons.Failed {
		add(r.Failure, "typed flags may be changed if they do not fit")
		last := &all[len(all)-1]
		last.InForce, last.RetryAt = true, time.Time{} // it costs nothing while they fit
	}
	return all
}
