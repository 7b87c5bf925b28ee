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
	"llama-warden/supervisor/lifecycle"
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

// nvmlHealth is how well NVML works.
type nvmlHealth int

const (
	nvmlUntried nvmlHealth = iota
	nvmlAbsent
	nvmlUp
	nvmlDown
)

// sampler takes the regular samples, one at a time, and keeps the latest of any kind.
type sampler struct {
	busy    bool
	started time.Time
	polls   int
	latest  reading
	health  nvmlHealth
	watched gpu.Selection
}

// watch says which cards are sampled from now on, and reports whether some may have been left out so far.
func (s *supervisor) watch(wanted gpu.Selection) (wasNarrow bool) {
	wasNarrow, s.sampler.watched = s.sampler.watched.Only, wanted
	s.GPUs.Watch(wanted)
	return wasNarrow
}

func (s *supervisor) sampleIfDue(now time.Time) {
	// Ticks jitter, and one that comes a little early must not cost a whole period.
	if poll := s.intent.Settings.Poll; s.sampler.busy || now.Sub(s.sampler.started) < poll-poll/8 {
		return
	}
	s.sampler.busy, s.sampler.started = true, now
	s.sampler.polls++
	sample := s.sampleOf(s.sampler.health != nvmlAbsent, s.sampler.polls%hostEvery == 0)
	s.beside(s.ctx, func(ctx context.Context) completion {
		fresh := sample(ctx)
		return func() {
			s.sampler.busy = false
			s.observe(fresh)
			s.tick()
		}
	})
}

// sampleThen takes a sample as part of the present task, and goes on.
func (s *supervisor) sampleThen(next completion) {
	sample := s.sampleTaker()
	s.beside(s.task, func(ctx context.Context) completion {
		fresh := sample(ctx)
		return func() {
			s.observe(fresh)
			next()
		}
	})
}

// sampleTaker returns the work of taking a sample out of turn. It does not wait for an NVML that has just failed to answer.
func (s *supervisor) sampleTaker() func(context.Context) reading {
	silent := s.sampler.health == nvmlDown && s.sampler.latest.nvmlErr != nil
	return s.sampleOf(s.sampler.health != nvmlAbsent && !silent, true)
}

func (s *supervisor) sampleOf(askNVML, readHost bool) func(context.Context) reading {
	gpus, last := s.GPUs, s.sampler.latest
	known := last.Names
	if readHost { // which is often enough for names too
		known = nil
	}
	return func(ctx context.Context) reading {
		r := reading{memwatch.Sample{At: time.Now(), Host: last.Host}, last.nvmlErr}
		if askNVML {
			ctx, cancel := context.WithTimeout(ctx, nvmlDeadline)
			defer cancel()
			answer, err := gpus.Sample(ctx)
			r.Cards, r.Names, r.nvmlErr = answer.Cards, processNames(answer.Cards, known), err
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

// processNames looks up the cards' users that are not known. In a container NVML's PIDs may be the host's, and then finds none.
func processNames(cards []gpu.Card, known map[int]string) map[int]string {
	names := map[int]string{}
	for _, card := range cards {
		for _, p := range card.Processes {
			if name, found := known[p.PID]; found {
				names[p.PID] = name
			} else if proc, err := procfs.NewProc(p.PID); err == nil {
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
	s.noteHealth(fresh)
	server := s.server
	if server == nil {
		return
	}
	activity, log := s.Gateway.Activity(), server.Log()
	seen := memwatch.Server{
		Ready: server.ready, Busy: activity.InFlight > 0 || activity.LastActive.After(previous),
		Owns: server.Owns, Log: &log, Anonymous: server.Anonymous(),
	}
	s.learnSpeed(&log)
	// It may have given up its cards by the time of the sample. The kernel takes its RAM first.
	if seen.Anonymous == 0 && server.Dying() {
		return
	}
	server.memory.Observe(fresh.Sample, seen, s.intent.Settings.Policy)
	if server.ready && !server.warnedOfCrowding && server.memory.Outgrows() {
		server.warnedOfCrowding = true
		s.Log.Warn("a full context no longer fits because " + blame(lifecycle.Because("", "the server has outgrown its plan"), server.memory.Crowding()).Private)
	}
}

// noteHealth says once when NVML stops answering, and once when it is back.
func (s *supervisor) noteHealth(fresh reading) {
	was, now := s.sampler.health, nvmlUp
	cards := fresh.Cards
	if !s.sampler.watched.Only {
		cards = gpu.Usable(cards, s.intent.Launch.Env)
	}
	unreadable := slices.ContainsFunc(cards, func(c gpu.Card) bool { return !c.Known && s.sampler.watched.Has(c.PCI) })
	switch {
	case errors.Is(fresh.nvmlErr, gpu.ErrNoDriver) && (was == nvmlUntried || was == nvmlAbsent):
		now = nvmlAbsent
	case fresh.nvmlErr != nil || unreadable:
		now = nvmlDown
	}
	s.sampler.health = now
	switch {
	case now == was:
	case now == nvmlAbsent:
		s.Log.Debug("no NVIDIA or AMD driver, so GPU memory is not watched")
	case now == nvmlDown && fresh.nvmlErr != nil:
		s.Log.Warn("NVML does not answer, so GPU memory is unknown; supervision goes on", "error", fresh.nvmlErr)
	case now == nvmlDown:
		s.Log.Warn("the driver cannot read a GPU, so its memory is unknown; supervision goes on")
	case was == nvmlDown:
		s.Log.Info("NVML answers again")
	}
}
