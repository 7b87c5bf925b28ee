package fleet

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
)

const (
	longestWait                  = 30 * time.Second
	planTime, loadTime, stopTime = 20 * time.Millisecond, 3 * time.Second, 100 * time.Millisecond
	longestRequest               = 5 * time.Second
	gib                          = bytesize.GiB
)

// A world plays the models' supervisors and their clients, in simulated time.
type world struct {
	*Fleet
	t      *testing.T
	now    time.Time
	agenda []appointment

	peaks   map[string]Memory
	runs    map[string]int // rises when a run ends, which cancels what it had planned
	held    map[string]bool
	up      map[string]bool
	working map[string][]func() // granted requests that wait for a server
	waiting map[RequestID]func()
	issued  RequestID

	loads, answered int
	longest         time.Duration
}

type appointment struct {
	at time.Time
	do func()
}

func newWorld(t *testing.T, maxLoaded int, room Memory, peaks map[string]Memory) *world {
	w := &world{
		Fleet: New(Limits{maxLoaded, longestWait}), t: t, now: time.Unix(1e9, 0), peaks: peaks,
		runs: map[string]int{}, held: map[string]bool{}, up: map[string]bool{}, working: map[string][]func(){}, waiting: map[RequestID]func(){},
	}
	w.SetRoom(Room{Memory: room})
	return w
}

func (w *world) after(d time.Duration, do func()) {
	at := w.now.Add(d)
	i, _ := slices.BinarySearchFunc(w.agenda, at, func(a appointment, at time.Time) int { return cmp.Or(a.at.Compare(at), -1) })
	w.agenda = slices.Insert(w.agenda, i, appointment{at, do})
}

func (w *world) inRun(name string, d time.Duration, do func()) {
	run := w.runs[name]
	w.after(d, func() {
		if w.runs[name] == run {
			do()
		}
	})
}

func (w *world) plan(name string) {
	w.inRun(name, planTime, func() { w.Claim(name, w.peaks[name], w.now) })
}

func (w *world) crash(name string) {
	if w.up[name] {
		w.up[name], w.held[name] = false, false
		w.plan(name)
	}
}

func (w *world) play() {
	var again time.Time
	for len(w.agenda) > 0 {
		next := w.agenda[0]
		w.agenda, w.now = w.agenda[1:], next.at
		next.do()
		d := w.Decide(w.now)
		w.perform(d)
		if !d.Again.IsZero() && !d.Again.Equal(again) {
			require.True(w.t, d.Again.After(w.now), "it would spin")
			again = d.Again
			w.after(again.Sub(w.now), func() {})
		}
	}
	require.Empty(w.t, w.waiting, "nothing more will happen, and requests still wait")
	for name := range w.peaks {
		require.Zero(w.t, w.Standing(name).Active, "a granted request was never served")
	}
}

func (w *world) perform(d Decision) {
	for _, name := range d.Start {
		w.plan(name)
	}
	for _, name := range d.Stop {
		require.Zero(w.t, w.Standing(name).Active, "a busy model was stopped")
		w.runs[name]++
		w.up[name] = false
		w.after(stopTime, func() { w.held[name] = false; w.Stopped(name) })
	}
	for _, name := range d.Admit {
		w.held[name] = true
		w.checkMemory(name)
		w.loads++
		w.inRun(name, loadTime, func() {
			w.up[name] = true
			w.Serves(name, w.peaks[name], false, w.now)
			for _, work := range w.working[name] {
				work()
			}
			w.working[name] = nil
		})
	}
	for _, granted := range d.Grant {
		w.waiting[granted.ID]()
		delete(w.waiting, granted.ID)
	}
}

func (w *world) checkMemory(admitted string) {
	used, count := Memory{}, 0
	for name, held := range w.held {
		if held {
			count++
			for place, bytes := range w.peaks[name] {
				used[place] += bytes
			}
		}
	}
	for place, own := range w.peaks[admitted] {
		require.True(w.t, used[place] == own || used[place] <= w.room.Memory[place], "%s is overcommitted", place)
	}
	require.True(w.t, w.limits.MaxLoaded == 0 || count <= w.limits.MaxLoaded, "too many are loaded")
}

// client makes that many requests, one after the other.
func (w *world) client(requests int, next func() (model string, work, pause time.Duration)) {
	if requests == 0 {
		return
	}
	name, length, pause := next()
	w.after(pause, func() {
		w.issued++
		arrived := w.now
		work := func() {
			w.longest = max(w.longest, w.now.Sub(arrived))
			w.after(length, func() {
				w.answered++
				w.Finish(name, true, w.now)
				w.client(requests-1, next)
			})
		}
		w.waiting[w.issued] = func() {
			if w.up[name] {
				work()
			} else {
				w.working[name] = append(w.working[name], work)
			}
		}
		w.Request(name, w.issued, w.now)
	})
}

// always asks one model for a second of work.
func always(model string, pause time.Duration) func() (string, time.Duration, time.Duration) {
	return func() (string, time.Duration, time.Duration) { return model, time.Second, pause }
}

func TestNoOvercommitNoStarvationNoDeadlock(t *testing.T) {
	t.Parallel()
	for seed := range uint64(300) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 14))
			upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
			peaks, names := map[string]Memory{}, []string{"a", "b", "c", "d", "e"}[:2+random.IntN(4)]
			for _, name := range names {
				peaks[name] = Memory{Host: bytesize.Bytes(1+random.IntN(12)) * gib}
				for _, card := range []Place{"0", "1"} {
					if random.IntN(3) > 0 {
						peaks[name][card] = bytesize.Bytes(1+random.IntN(20)) * gib
					}
				}
			}
			anyModel := func() string { return names[random.IntN(len(names))] }
			w := newWorld(t, random.IntN(4), Memory{Host: 32 * gib, "0": 24 * gib, "1": 24 * gib}, peaks)
			w.Pin(anyModel(), true)
			clients := 1 + random.IntN(6)
			for range clients {
				favourite, fickle := anyModel(), random.IntN(2) == 0
				w.client(40, func() (string, time.Duration, time.Duration) {
					if fickle {
						favourite = anyModel()
					}
					return favourite, upTo(longestRequest), upTo(2 * time.Second)
				})
			}
			crashes := random.IntN(4)
			for range crashes {
				w.after(upTo(3*time.Minute), func() { w.crash(anyModel()) })
				w.after(upTo(3*time.Minute), func() { w.room.Memory["0"] = bytesize.Bytes(12+random.IntN(13)) * gib })
				w.after(upTo(3*time.Minute), func() {
					if name := anyModel(); w.Standing(name).State == Unloaded {
						w.Load(name, w.now)
					}
				})
			}
			w.play()
			assert.Equal(t, 40*clients, w.answered)
			turn := longestRequest + stopTime + planTime + loadTime
			assert.LessOrEqual(t, w.longest, longestWait+time.Duration(len(names)+crashes)*turn)
		})
	}
}

func twoLarge(t *testing.T) *world {
	return newWorld(t, 4, Memory{"0": 24 * gib}, map[string]Memory{"a": {"0": 15 * gib}, "b": {"0": 15 * gib}, "small": {"0": gib}})
}

func TestABusyModelYieldsAfterTheLongestWait(t *testing.T) {
	t.Parallel()
	w := twoLarge(t)
	for range 4 {
		w.client(100, always("a", 0))
	}
	w.client(1, always("b", 10*time.Second))
	w.play()
	assert.InDelta(t, longestWait+loadTime, w.longest, float64(time.Second+stopTime+planTime))
}

func TestTwoClientsTakeLongTurns(t *testing.T) {
	t.Parallel()
	w := twoLarge(t)
	w.client(50, always("a", 100*time.Millisecond))
	w.client(50, always("b", 100*time.Millisecond))
	w.play()
	assert.LessOrEqual(t, w.loads, 6, "in order of arrival it would be 100")
}

func TestOneClientThatSwitchesWaitsOnlyForTheLoad(t *testing.T) {
	t.Parallel()
	w, turn := twoLarge(t), 0
	w.client(10, func() (string, time.Duration, time.Duration) {
		turn++
		return []string{"a", "b"}[turn%2], time.Second, time.Millisecond
	})
	w.play()
	assert.Equal(t, planTime+stopTime+loadTime, w.longest)
}

func TestWhoMakesRoom(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		pinned, asleep, want string
	}{
		"the least recently used": {want: "first"},
		"a pinned one last":       {pinned: "first", want: "second"},
		"a sleeping one first":    {asleep: "third", want: "third"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			each := Memory{"0": 8 * gib}
			w := newWorld(t, 0, Memory{"0": 24 * gib}, map[string]Memory{"first": each, "second": each, "third": each, "new": each})
			for i, model := range []string{"first", "second", "third", "new"} {
				w.client(1, always(model, time.Duration(i)*time.Minute))
			}
			w.Pin(tc.pinned, true)
			w.after(150*time.Second, func() { w.Serves(tc.asleep, each, true, w.now) })
			w.play()
			for model := range w.peaks {
				assert.Equal(t, model == tc.want, w.Standing(model).State == Unloaded, model)
			}
		})
	}
}

func TestAModelWhoseClientsLeftEvictsNobody(t *testing.T) {
	t.Parallel()
	w := twoLarge(t)
	w.client(60, always("a", 0))
	w.after(10*time.Second, func() { w.Request("b", 1000, w.now) })
	w.after(20*time.Second, func() { w.Cancel("b", 1000) })
	w.play()
	assert.Equal(t, 1, w.loads)
	assert.Equal(t, Unloaded, w.Standing("b").State)
}
