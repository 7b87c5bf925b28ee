package stall_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"llama-warden/supervisor/stall"
)

// A scene is a server's behaviour, second by second.
type scene struct {
	watch stall.Watch
	signs func(second int) stall.Signs
	// answer is what a question that is open at this second gets, if anything.
	answer func(second int) (stall.Answer, bool)
}

// hungAt plays an hour, and returns the second at which the server is called hung, or -1.
func (s scene) hungAt() int {
	asking := false
	for second := range 3600 {
		now := time.Unix(int64(second), 0)
		if answer, answered := s.answer(second); asking && answered {
			s.watch.Answered(now, answer)
			asking = false
		}
		s.watch.Observe(now, s.signs(second))
		if s.watch.Hung(now) {
			return second
		}
		asking = s.watch.ShouldAsk(now) || asking
	}
	return -1
}

func TestHungOrSlow(t *testing.T) {
	var (
		older, newer = stall.Watch{Timeout: time.Minute}, stall.Watch{Timeout: time.Minute, AnswersWhileDecoding: true}

		busy     = func(int) stall.Signs { return stall.Signs{Busy: true} }
		silent   = func(int) (stall.Answer, bool) { return stall.Answer{}, false }
		idle     = func(int) (stall.Answer, bool) { return stall.Answer{Known: true}, true }
		working  = func(int) (stall.Answer, bool) { return stall.Answer{Known: true, Working: true}, true }
		decoding = func(s int) (stall.Answer, bool) {
			return stall.Answer{Known: true, Working: true, Counters: uint64(s)}, true
		}
		// Each request waits three seconds, and the next comes a second later.
		impatient = func(s int) stall.Signs { return stall.Signs{Busy: s%4 != 3, Abandoned: uint64((s + 1) / 4)} }
	)
	for name, test := range map[string]struct {
		scene
		want int
	}{
		"a loop that does not answer":        {scene{older, busy, silent}, 60},
		"with no timeout set":                {scene{stall.Watch{}, busy, silent}, 600},
		"an older loop that answers":         {scene{older, busy, working}, -1},
		"a newer loop that does not move":    {scene{newer, busy, working}, 60},
		"a newer loop that moves":            {scene{newer, busy, decoding}, -1},
		"a lost request":                     {scene{older, busy, idle}, 60},
		"a client that gives up and retries": {scene{older, impatient, silent}, 60},
		"one that gives up on a slow server": {scene{older, impatient, working}, -1},
		"output":                             {scene{older, func(s int) stall.Signs { return stall.Signs{Busy: true, Progress: uint64(s / 50)} }, silent}, -1},
		"no work":                            {scene{older, func(int) stall.Signs { return stall.Signs{} }, silent}, -1},
		"waking":                             {scene{older, func(int) stall.Signs { return stall.Signs{Busy: true, Excused: true} }, silent}, -1},
		"no way to ask":                      {scene{older, busy, func(int) (stall.Answer, bool) { return stall.Answer{}, true }}, -1},
		"one refused question":               {scene{older, busy, func(s int) (stall.Answer, bool) { return stall.Answer{}, s < 8 }}, 60},
		"a prompt that is being tokenized": {scene{older, busy, func(s int) (stall.Answer, bool) {
			return stall.Answer{Known: true, CPU: time.Duration(s) * time.Second / 2}, true
		}}, -1},
		"ten times the slowest batch": {scene{stall.Watch{}, func(s int) stall.Signs {
			return stall.Signs{Busy: true, Progress: uint64(min(s/100, 1))}
		}, silent}, 1100},
	} {
		assert.Equal(t, test.want, test.hungAt(), name)
	}
}

func TestAFrozenServerIsGivenLessTimeThanOneThatComputes(t *testing.T) {
	frozenAt := func(cpuShare time.Duration) int {
		var watch stall.Watch
		for second := 1; ; second++ {
			now := time.Unix(int64(second), 0)
			if watch.ShouldPing(now, false) {
				watch.Pinged(now, false, time.Duration(second)*cpuShare)
			}
			if watch.Frozen(now) {
				return second
			}
		}
	}
	assert.Equal(t, []int{66, 606}, []int{frozenAt(0), frozenAt(time.Second)})
}
