package supervisor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/prometheus/procfs"

	"llama-warden/internal/gpu"
	"llama-warden/internal/hostmem"
	"llama-warden/supervisor/memwatch"
)

const (
	// nvmlDeadline is how long NVML may take before its answer counts as missing. It usually takes a millisecond.
	nvmlDeadline = 2 * time.Second
	// The host's limits are a dozen files, which cost more than all else at rest, so only every so many polls read them.
	hostEvery = 5
)

// A reading is a sample, and why it has no figures for the cards if it has none.
type reading struct {
	memwatch.Sample
	nvmlErr error
}

// sight is how well NVML works.
type sight int

const (
	untried sight = iota
	noDriver
	seeing
	blind
)

// sampler takes samples beside the loop, one at a time.
type sampler struct {
	results chan reading
	busy    bool
	started time.Time
	polls   int
	latest  reading
	sight   sight
}

func (s *supervisor) sampleIfDue(now time.Time) {
	// Ticks jitter, and one that comes a little early must not cost a whole period.
	if poll := s.settings.Poll; s.sampler.busy || now.Sub(s.sampler.started) < poll-poll/8 {
		return
	}
	s.sampler.busy, s.sampler.started = true, now
	s.sampler.polls++
	take, results := s.sampleTaker(s.sampler.sight != noDriver, s.sampler.polls%hostEvery == 0), s.sampler.results
	go func() { results <- take(context.Background()) }()
}

// sampleNow takes a sample out of turn. It does not wait for an NVML that has just failed to answer.
func (s *supervisor) sampleNow() (memwatch.Sample, error) {
	silent := s.sampler.sight == blind && s.sampler.latest.nvmlErr != nil
	take := s.sampleTaker(s.sampler.sight != noDriver && !silent, true)
	fresh, err := await(s, func(ctx context.Context) (reading, error) { return take(ctx), nil })
	if err == nil {
		s.observe(fresh)
	}
	return fresh.Sample, err
}

// sampleTaker returns the work of taking a sample, to be run beside the loop.
func (s *supervisor) sampleTaker(askNVML, readHost bool) func(context.Context) reading {
	gpus, last := s.GPUs, s.sampler.latest
	return func(ctx context.Context) reading {
		r := reading{memwatch.Sample{At: time.Now(), Host: last.Host}, last.nvmlErr}
		if askNVML {
			ctx, cancel := context.WithTimeout(ctx, nvmlDeadline)
			defer cancel()
			answer, err := gpus.Sample(ctx)
			r.Cards, r.Names, r.nvmlErr = answer.Cards, processNames(answer.Cards), err
		}
		if readHost {
			r.Host = nil
			if host, err := hostmem.Read(); err == nil {
				r.Host = &host
			}
		}
		return r
	}
}

// processNames looks up the cards' users. In a container NVML's PIDs may be the host's, and then finds none.
func processNames(cards []gpu.Card) map[int]string {
	names := map[int]string{}
	for _, card := range cards {
		for _, p := range card.Processes {
			if proc, err := procfs.NewProc(p.PID); err == nil {
				name, _ := proc.Comm()
				names[p.PID] = strings.Map(printable, name) // a process chooses its own name
			}
		}
	}
	return names
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return '?'
}

// observe takes in a sample, unless a later one has overtaken it.
func (s *supervisor) observe(fresh reading) {
	previous := s.sampler.latest.At
	if fresh.At.Before(previous) {
		return
	}
	s.sampler.latest = fresh
	s.noteSight(fresh)
	if s.server != nil {
		activity := s.Gateway.Activity()
		s.server.observe(fresh.Sample, activity.InFlight > 0 || activity.LastActive.After(previous), s.settings.Policy)
	}
}

// noteSight says once when NVML stops answering, and once when it is back.
func (s *supervisor) noteSight(fresh reading) {
	was, now := s.sampler.sight, seeing
	unreadable := slices.ContainsFunc(gpu.Visible(fresh.Cards, s.launch.Env), func(c gpu.Card) bool { return !c.Known })
	switch {
	case errors.Is(fresh.nvmlErr, gpu.ErrNoDriver) && (was == untried || was == noDriver):
		now = noDriver
	case fresh.nvmlErr != nil || unreadable:
		now = blind
	}
	s.sampler.sight = now
	switch {
	case now == was:
	case now == noDriver:
		s.Log.Debug("no NVIDIA driver, so GPU memory is not watched")
	case now == blind && fresh.nvmlErr != nil:
		s.Log.Warn("NVML does not answer, so GPU memory is unknown; supervision goes on", "error", fresh.nvmlErr)
	case now == blind:
		s.Log.Warn("NVML cannot read a GPU, so its memory is unknown; supervision goes on")
	case was == blind:
		s.Log.Info("NVML answers again")
	}
}
