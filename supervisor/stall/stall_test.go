package stall_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"llama-warden/internal/llamaapi"
	"llama-warden/supervisor/stall"
)

// A scene is a server's behaviour, second by second.
type scene struct {
	answersWhileDecoding bool
	timeout              time.Duration
	busy                 func(second int) bool
	signs                func(second int) uint64
	// answer is what a question that is open at this second gets, if anything.
	answer func(second int) (llamaapi.Pulse, bool)
}

// hungAt plays an hour, and returns the second at which the server is called hung, or -1.
func (s scene) hungAt() int {
	watch, asking := stall.Watch{AnswersWhileDecoding: s.answersWhileDecoding}, false
	for second := range 3600 {
		now := time.Unix(int64(second), 0)
		if pulse, answered := s.answer(second); asking && answered {
			watch.Answered(now, pulse)
			asking = false
		}
		watch.Observe(now, s.busy(second), s.signs(second))
		if watch.Hung(now, s.timeout) {
			return second
		}
		asking = watch.ShouldAsk(now, s.timeout) || asking
	}
	return -1
}

func TestHungOrSlow(t *testing.T) {
	var (
		always   = func(int) bool { return true }
		silent   = func(int) uint64 { return 0 }
		never    = func(int) (llamaapi.Pulse, bool) { return llamaapi.Pulse{}, false }
		frozen   = func(int) (llamaapi.Pulse, bool) { return llamaapi.Pulse{Working: true, Counters: 7}, true }
		idle     = func(int) (llamaapi.Pulse, bool) { return llamaapi.Pulse{Counters: 7}, true }
		asleep   = func(int) (llamaapi.Pulse, bool) { return llamaapi.Pulse{Asleep: true}, true }
		counting = func(second int) (llamaapi.Pulse, bool) {
			return llamaapi.Pulse{Working: true, Counters: uint64(second)}, true
		}
		timeout = 8 * time.Second
	)
	for name, test := range map[string]struct {
		scene
		want int
	}{
		"a wedged loop":                  {scene{false, timeout, always, silent, never}, 8},
		"an idle server":                 {scene{false, timeout, func(int) bool { return false }, silent, never}, -1},
		"a stream":                       {scene{false, timeout, always, func(s int) uint64 { return uint64(s) }, never}, -1},
		"a long plain generation":        {scene{true, timeout, always, silent, counting}, -1},
		"a long prompt on an old build":  {scene{false, timeout, always, silent, frozen}, -1},
		"a wedged loop that answers":     {scene{true, timeout, always, silent, frozen}, 11},
		"a client that gave up":          {scene{false, timeout, func(s int) bool { return s < 4 }, silent, never}, 8},
		"a request that the server lost": {scene{false, timeout, always, silent, idle}, 8},
		"a slow wake-up":                 {scene{true, timeout, always, silent, asleep}, -1},
		"the default timeout":            {scene{false, 0, always, silent, never}, 600},
		"the default after a batch of 100 s": {
			scene{false, 0, always, silent, func(s int) (llamaapi.Pulse, bool) { return llamaapi.Pulse{Working: true}, s == 100 }}, 1100,
		},
	} {
		assert.Equal(t, test.want, test.hungAt(), name)
	}
}
