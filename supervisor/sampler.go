package supervisor

import (
	"context"
	"errors"
	"slices"
	"time"

	"llama-warden/internal/gpu"
	"llama-warden/internal/hostmem"
)

// nvmlDeadline is how long NVML may take before its answer counts as missing. It usually takes a millisecond.
const nvmlDeadline = 2 * time.Second

// A sample is the machine's memory at one moment.
type sample struct {
	at       time.Time // when it was begun
	cards    []gpu.Card
	cardsErr error
	host     hostmem.Reading
	hostErr  error
}

// card returns a card whose memory was readable.
func (s sample) card(uuid string) (gpu.Card, bool) {
	i := slices.IndexFunc(s.cards, func(c gpu.Card) bool { return c.UUID == uuid })
	if i < 0 {
		return gpu.Card{}, false
	}
	return s.cards[i], s.cards[i].Known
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
	gpus    *gpu.Monitor
	results chan sample
	busy    bool
	started time.Time
	latest  sample
	sight   sight
}

func newSampler(gpus *gpu.Monitor) sampler {
	return sampler{gpus: gpus, results: make(chan sample, 1)}
}

func (s *sampler) startIfDue(now time.Time, poll time.Duration) {
	// Ticks jitter, and one that comes a little early must not cost a whole period.
	if s.busy || now.Sub(s.started) < poll-poll/8 {
		return
	}
	s.busy, s.started = true, now
	gpus, withGPUs := s.gpus, s.sight != noDriver
	go func() { s.results <- takeSample(context.Background(), gpus, withGPUs) }()
}

func takeSample(ctx context.Context, gpus *gpu.Monitor, withGPUs bool) sample {
	result := sample{at: time.Now(), cardsErr: errNotAsked}
	if withGPUs {
		ctx, cancel := context.WithTimeout(ctx, nvmlDeadline)
		defer cancel()
		answer, err := gpus.Sample(ctx)
		result.cards, result.cardsErr = answer.Cards, err
	}
	result.host, result.hostErr = hostmem.Read()
	return result
}

var errNotAsked = errors.New("NVML was not asked")

// sampleNow takes a sample out of turn. It does not wait for an NVML that has just failed to answer.
func (s *supervisor) sampleNow() (sample, error) {
	gpus, withGPUs := s.GPUs, !errors.Is(s.sampler.latest.cardsErr, context.DeadlineExceeded) && s.sampler.sight != noDriver
	fresh, err := await(s, func(ctx context.Context) (sample, error) { return takeSample(ctx, gpus, withGPUs), nil })
	if err == nil {
		s.observe(fresh)
	}
	return fresh, err
}

// observe takes in a sample.
func (s *supervisor) observe(fresh sample) {
	if fresh.at.Before(s.sampler.latest.at) {
		return
	}
	if errors.Is(fresh.cardsErr, errNotAsked) {
		fresh.cardsErr = s.sampler.latest.cardsErr
	}
	s.sampler.latest = fresh
	s.noteSight(fresh)
	if s.server != nil {
		s.server.observe(fresh, s.Gateway.Activity(), s.settings.Policy)
	}
}

// noteSight says once when NVML stops answering, and once when it is back.
func (s *supervisor) noteSight(fresh sample) {
	was, now := s.sampler.sight, seeing
	unreadable := slices.ContainsFunc(gpu.Visible(fresh.cards, s.launch.Env), func(c gpu.Card) bool { return !c.Known })
	switch {
	case errors.Is(fresh.cardsErr, gpu.ErrNoDriver) && (was == untried || was == noDriver):
		now = noDriver
	case fresh.cardsErr != nil || unreadable:
		now = blind
	}
	s.sampler.sight = now
	switch {
	case now == was:
	case now == noDriver:
		s.Log.Debug("no NVIDIA driver, so GPU memory is not watched")
	case now == blind && fresh.cardsErr != nil:
		s.Log.Warn("NVML does not answer, so GPU memory is unknown; supervision goes on", "error", fresh.cardsErr)
	case now == blind:
		s.Log.Warn("NVML cannot read a GPU, so its memory is unknown; supervision goes on")
	case was == blind:
		s.Log.Info("NVML answers again")
	}
}
