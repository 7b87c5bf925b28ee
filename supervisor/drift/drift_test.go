package drift_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"llama-warden/llama/bytesize"
	"llama-warden/supervisor/drift"
)

const (
	mib      = bytesize.MiB
	baseline = 5000 * mib
)

var epoch = time.Unix(0, 0)

func TestAStaircaseIsNeverDrift(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			tracker drift.Tracker
			r       = drift.Reading{At: epoch, Used: baseline}
		)
		tracker.Observe(r)
		for range rapid.IntRange(1, 50).Draw(t, "readings") {
			r.At = r.At.Add(time.Second)
			r.Depth += rapid.IntRange(0, 4096).Draw(t, "deeper")
			r.Staircase = bytesize.Bytes(r.Depth) * 32 * bytesize.KiB
			// The pool may take what the depth allows at once, later, or never.
			r.Used = max(r.Used, baseline+bytesize.Bytes(rapid.Int64Range(0, int64(r.Staircase)).Draw(t, "pool")))
			d := tracker.Observe(r)
			require.Zero(t, d.Bytes)
			require.Equal(t, drift.None, d.Urgency(time.Second))
		}
	})
}

func TestGrowthThatComesWithDepthIsExplainedUpToTheCeiling(t *testing.T) {
	var tracker drift.Tracker
	tracker.Observe(drift.Reading{At: epoch, Used: baseline})
	deeper := drift.Reading{At: epoch.Add(time.Second), Used: baseline + 150*mib, Staircase: 100 * mib, Ceiling: 200 * mib, Depth: 1000}
	assert.Zero(t, tracker.Observe(deeper).Bytes)
	deeper.At, deeper.Used, deeper.Depth = epoch.Add(2*time.Second), baseline+260*mib, 2000
	assert.Zero(t, tracker.Observe(deeper).Bytes)
	deeper.At = epoch.Add(3 * time.Second)
	assert.Equal(t, 60*mib, tracker.Observe(deeper).Bytes)
}

func TestGrowthThatOutrunsTheLogIsNeverDrift(t *testing.T) {
	var tracker drift.Tracker
	tracker.Observe(drift.Reading{At: epoch, Used: baseline})
	for at := 20 * time.Millisecond; at < time.Second; at += 20 * time.Millisecond {
		r := drift.Reading{At: epoch.Add(at), Used: baseline + 500*mib}
		if at > drift.LogLag/2 {
			r.Staircase, r.Depth = 500*mib, 16384
		}
		require.Zero(t, tracker.Observe(r).Bytes)
	}
}

func TestOneStepIsDriftButNoTrend(t *testing.T) {
	var tracker drift.Tracker
	tracker.Observe(drift.Reading{At: epoch, Used: baseline})
	tracker.Observe(drift.Reading{At: epoch.Add(time.Second), Used: baseline + 500*mib})
	for second := range 100 {
		d := tracker.Observe(drift.Reading{At: epoch.Add(time.Duration(second+2) * time.Second), Used: baseline + 500*mib, Room: 10 * mib})
		_, leaking := d.Exhaustion()
		require.Equal(t, 500*mib, d.Bytes)
		require.False(t, leaking)
		require.Equal(t, drift.None, d.Urgency(time.Second))
	}
}

func TestSleepAndWakeAreNotDrift(t *testing.T) {
	var tracker drift.Tracker
	for i, used := range []bytesize.Bytes{baseline, 256 * mib, 256 * mib, 3000 * mib, 4800 * mib, baseline, baseline} {
		assert.Zero(t, tracker.Observe(drift.Reading{At: epoch.Add(time.Duration(i) * time.Second), Used: used}).Bytes)
	}
}

// leak runs a steady leak that takes the whole slack in the given time, and returns when each urgency first came.
func leak(slack bytesize.Bytes, takes, poll time.Duration) map[drift.Urgency]time.Duration {
	var tracker drift.Tracker
	first := map[drift.Urgency]time.Duration{}
	for at := time.Duration(0); at < takes; at += poll {
		lost := bytesize.Bytes(float64(slack) * float64(at) / float64(takes)).RoundUp(2 * mib)
		urgency := tracker.Observe(drift.Reading{At: epoch.Add(at), Used: baseline + lost, Room: slack - lost}).Urgency(poll)
		if _, seen := first[urgency]; !seen {
			first[urgency] = at
		}
	}
	return first
}

func TestALeakOfDaysWaitsForIdleAndIsDrainedForInTheEnd(t *testing.T) {
	const takes = 96 * time.Hour
	first := leak(2048*mib, takes, time.Second)
	assert.InDelta(t, takes/2, first[drift.WhenIdle], float64(time.Hour))
	assert.InDelta(t, takes*3/4, first[drift.Drain], float64(time.Hour))
}

func TestALeakOfSecondsIsDrainedForWithTimeToSpare(t *testing.T) {
	first := leak(18000*mib, 10*time.Second, 100*time.Millisecond)
	assert.InDelta(t, 5*time.Second, first[drift.Drain], float64(300*time.Millisecond))
	assert.InDelta(t, 9700*time.Millisecond, first[drift.Now], float64(150*time.Millisecond))
}

func TestEverySteadyLeakIsActedOnBeforeItRunsOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		slack := bytesize.Bytes(rapid.IntRange(16, 80000).Draw(t, "slack")) * mib
		takes := time.Duration(rapid.IntRange(8, 3000).Draw(t, "polls")) * time.Second
		first := leak(slack, takes, time.Second)
		_, drained := first[drift.Drain]
		_, stopped := first[drift.Now]
		require.True(t, drained || stopped)
	})
}

func TestRateAndExhaustion(t *testing.T) {
	var (
		tracker drift.Tracker
		d       drift.Drift
	)
	for second := range 20 {
		d = tracker.Observe(drift.Reading{At: epoch.Add(time.Duration(second) * time.Second), Used: baseline + bytesize.Bytes(second)*2*mib, Room: 600 * mib})
	}
	left, leaking := d.Exhaustion()
	assert.True(t, leaking)
	assert.InDelta(t, float64(2*mib), d.Rate, 1)
	assert.Equal(t, 5*time.Minute, left)
}
