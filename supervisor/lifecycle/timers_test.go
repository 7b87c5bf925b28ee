package lifecycle

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAStreakBacksOffAndEnds(t *testing.T) {
	var (
		k      streak
		delays []time.Duration
	)
	for ; k.fail(12); k.note(0, false) {
		delays = append(delays, k.backoff()/time.Millisecond)
	}
	assert.Equal(t, []time.Duration{0, 0, 0, 100, 200, 400, 800, 1600, 3200, 6400, 10000, 10000}, delays)
}

func TestUsefulServiceEndsAStreak(t *testing.T) {
	after := func(outcomes uint64, stable bool) int {
		k := streak{failures: 5}
		k.note(outcomes, stable)
		return k.failures
	}
	assert.Equal(t, []int{5, 0, 0}, []int{after(0, false), after(0, true), after(1, false)})
}

func TestRestoringWaitsLongerAfterEachRelapse(t *testing.T) {
	const after = 30 * time.Second
	var (
		timer restoreTimer
		now   = time.Unix(1, 0)
	)
	// cycle degrades, lets the cause go at once, and returns how long the restore took.
	cycle := func(idle bool) time.Duration {
		start := now
		timer.restart(now, true)
		for timer.observe(now, true); !timer.due(now, after, idle, true); {
			now = now.Add(time.Second)
		}
		timer.restored = now
		timer.restart(now, false)
		return now.Sub(start)
	}
	assert.Equal(t, []time.Duration{after, 2 * after, 4 * after}, []time.Duration{cycle(true), cycle(true), cycle(true)})
	now = now.Add(2 * relapseWindow)
	assert.Equal(t, 2*after, cycle(false), "the relapses are forgotten, and a busy server waits for twice the delay")
}

func TestACauseThatComesBackStartsTheWaitAgain(t *testing.T) {
	var timer restoreTimer
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	timer.observe(at(1), true)
	timer.observe(at(20), false)
	timer.observe(at(21), true)
	assert.False(t, timer.due(at(50), 30*time.Second, true, true))
	assert.False(t, timer.due(at(500), 30*time.Second, false, false), "never with requests in flight")
	assert.True(t, timer.due(at(51), 30*time.Second, true, true))
}
