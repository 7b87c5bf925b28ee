package store

import (
	"bytes"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
)

var (
	epoch = time.Unix(1e9, 0).UTC()
	// roomy died with memory to spare, so no neighbour explains it.
	roomy = planner.Plan{Footprint: estimator.Footprint{Devices: []estimator.Usage{{Device: cards[0], Model: 1 << 30}}}}
)

func at(now time.Time) Occasion {
	return Occasion{Now: now, RestoreAfter: 30 * time.Second, Reason: "CUDA0 ran out of memory"}
}

func TestALessonIsTriedWithoutAtGrowingIntervals(t *testing.T) {
	var (
		record Record
		terms  []time.Duration
		now    = epoch
	)
	for range 4 {
		record = record.AfterFailure(at(now), roomy, planner.Failure{})
		require.True(t, record.InForce(record.Failure.RetryAt.Add(-time.Second)).SetsMemoryAside())
		require.False(t, record.InForce(record.Failure.RetryAt).SetsMemoryAside())
		require.True(t, record.InForce(record.Failure.RetryAt).Failed, "leave to degrade costs nothing, and stays")
		terms, now = append(terms, record.Failure.RetryAt.Sub(now)), record.Failure.RetryAt
	}
	assert.Equal(t, []time.Duration{time.Hour, 2 * time.Hour, 4 * time.Hour, 8 * time.Hour}, terms)
	assert.Zero(t, record.AfterFailure(at(now.AddDate(0, 2, 0)), roomy, planner.Failure{}).Failure.Retries)
}

func TestGraphsComeBackAndGoAgainAtTheNextLeak(t *testing.T) {
	record := Record{}.AfterLeak(at(epoch)).AfterLeak(at(epoch))
	later := epoch.Add(time.Hour)
	assert.True(t, record.InForce(epoch).BlamesGraphs())
	assert.False(t, record.InForce(later).BlamesGraphs())
	assert.True(t, record.AfterLeak(at(later)).InForce(later.Add(time.Hour)).BlamesGraphs())
}

func TestAGuessIsNotStored(t *testing.T) {
	guess := at(time.Now())
	guess.Guessed = true
	record := Record{}.AfterFailure(guess, roomy, planner.Failure{})
	record = record.AfterMeasuring(guess, record.Lessons.AfterObserving(roomy, "CUDA0", 0, 480<<20))
	require.NotEmpty(t, record.InForce(time.Now()).Memory)

	file := For(t.TempDir(), launch(t), estimator.Files{}, cards)
	require.NoError(t, file.Save(record))
	stored, err := file.Load()
	require.NoError(t, err)
	assert.Equal(t, planner.Lessons{Failed: true}, stored.Lessons)
}

func TestFormat1IsDueForARetry(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1.json")
	require.NoError(t, err)
	record, err := decode(bytes.NewReader(stored))
	require.NoError(t, err)
	assert.Equal(t, planner.Lessons{Failed: true, Leaks: 1}, record.InForce(epoch))
	assert.Equal(t, "the estimate for CUDA0 is corrected by 200 MiB: no reason was stored; not in force, to see whether it is still needed",
		record.Describe(epoch)[0].Line(epoch))
}
