package supervisor

import (
	"context"
	"errors"
	"time"

	"llama-warden/estimator/planner"
	"llama-warden/internal/hostmem"
	"llama-warden/internal/llamaapi"
	"llama-warden/llama"
	"llama-warden/logparse"
	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/child"
	"llama-warden/supervisor/gateway"
	"llama-warden/supervisor/memwatch"
	"llama-warden/supervisor/stall"
)

// A loading server is asked whether it is ready at this share of the time that it has taken so far, within bounds.
const (
	loadPollShare            = 16
	minLoadPoll, maxLoadPoll = 5 * time.Millisecond, time.Second
)

// server is one run of llama-server, and what has been seen of it.
type server struct {
	*child.Process
	ledger *memwatch.Watch

	launch llama.Launch // as it was started
	shown  []string     // its flags, for people
	client *llamaapi.Client

	slotContext int // as it reports it; 0 until it has
	ready       bool
	readyAt     time.Time
	failure     failure // why the warden killed it, if it did
	effort      uint64
	noticed     map[warning]bool

	watch        stall.Watch
	pulses       chan pulse
	mute         bool // it has no endpoint that shows progress
	probes       context.Context
	cancelProbes context.CancelFunc
}

// A failure is that of a server which is still alive. Its zero value is none.
type failure struct {
	reason string
	hung   bool
}

// A warning is something to say once per server.
type warning int

const (
	leakNotice warning = iota
	crowdedNotice
	silenceNotice
)

func newServer(p *child.Process, launch llama.Launch, socket string, shown []string, account *memwatch.Watch) *server {
	s := &server{
		Process: p, launch: launch, shown: shown, client: llamaapi.New(socket, launch.Service),
		ledger:  account,
		watch:   stall.Watch{AnswersWhileDecoding: launch.Build.Has(llama.SlotsDuringDecode) || !launch.Build.Knows(llama.SlotsDuringDecode)},
		pulses:  make(chan pulse, 1),
		noticed: map[warning]bool{},
	}
	// A server that is waking answers nothing, and only its log tells that from a hang.
	s.mute = !s.client.HasPulse() || launch.Service.Sleeps && launch.Service.LogsDisabled
	s.probes, s.cancelProbes = context.WithCancel(context.Background())
	return s
}

func (s *server) firstNotice(n warning) bool {
	first := !s.noticed[n]
	s.noticed[n] = true
	return first
}

// moved reports whether the server has done anything since the last call.
func (s *server) moved() bool {
	before := s.effort
	s.effort = s.Effort()
	return s.effort != before
}

// awaitLoaded returns once the server answers. It may run beside the loop.
func (s *server) awaitLoaded(ctx context.Context) (struct{}, error) {
	for start := time.Now(); !s.client.Loaded(ctx); {
		select {
		case <-ctx.Done():
			return struct{}{}, ctx.Err()
		case <-s.Listening():
			start = time.Now() // some builds print the line just before they are ready
		case <-time.After(min(max(time.Since(start)/loadPollShare, minLoadPoll), maxLoadPoll)):
		}
	}
	return struct{}{}, nil
}

// inspector returns the work of inspecting the server, to be run beside the loop.
// Only a GPU has first-use allocations that can fail, so a server without one is not warmed up.
func (s *server) inspector() func(context.Context) (memwatch.Inspection, error) {
	spec := s.launch.Spec
	warmUp := spec.Warmup && len(s.ledger.Cards()) > 0
	return func(ctx context.Context) (memwatch.Inspection, error) {
		ctx, cancel := context.WithTimeout(ctx, warmUpDeadline)
		defer cancel()
		props, err := s.client.Props(ctx)
		found := memwatch.Inspection{SlotContext: props.Defaults.SlotContext, Slots: props.Slots}
		if err == nil && warmUp {
			const spare = 8 // for special tokens and the answer
			tokens := max(min(spec.UBatch, spec.Batch, found.SlotContext-spare), 1)
			if err = s.client.WarmUp(ctx, tokens, spec.Embeddings); err == nil {
				found.Warmed = tokens
			}
		}
		log := s.Log()
		found.Devices = log.Devices()
		return found, err
	}
}

func (s *server) markReady() {
	s.MarkReady()
	s.ready, s.readyAt = true, time.Now()
}

// noteProgress gives the watch the signs of life that cost nothing. Waking from sleep is a load, and has no limit.
func (s *server) noteProgress(now time.Time, activity gateway.Activity) {
	log := s.Log()
	asleep, _ := log.Sleeps()
	if s.launch.Service.Sleeps && (asleep || log.Phase() == logparse.Loading) {
		s.watch.Excuse(now)
	}
	s.watch.Observe(now, activity.InFlight > 0, activity.Progress+log.Progress())
}

type pulse struct {
	llamaapi.Pulse
	err error
}

// askPulse puts one question to the decode loop. Its answer arrives on pulses.
func (s *server) askPulse() {
	go func() {
		answer, err := s.client.Pulse(s.probes)
		s.pulses <- pulse{answer, err}
	}()
}

func (s *server) notePulse(p pulse) {
	if p.err == nil {
		s.watch.Answered(time.Now(), p.Pulse)
		return
	}
	s.watch.Failed()
	s.mute = errors.Is(p.err, llamaapi.ErrRefused)
}

// observe takes in a sample, unless the server may have given up its memory by then.
func (s *server) observe(fresh memwatch.Sample, busy bool, policy planner.Policy) {
	log := s.Log()
	anonymous, _ := hostmem.Anonymous(s.PID()) // zero stands for unknown
	if !s.Dying() {
		s.ledger.Observe(fresh, memwatch.Server{Ready: s.ready, Busy: busy, Owns: s.Owns, Log: &log, Anonymous: anonymous}, policy)
	}
}

// diagnose says why the server, which has exited, did so.
func (s *server) diagnose(activity gateway.Activity, after memwatch.Sample) diagnosis.Diagnosis {
	e := s.ledger.Evidence(after)
	e.Exit, e.Log, e.WasReady, e.Busy = s.Exit(), s.Log(), s.ready, activity.InFlight+activity.Held > 0 || !s.ready
	e.Hung = s.failure.hung
	found := diagnosis.Diagnose(e)
	switch {
	case found.Cause == diagnosis.Hang:
		found.Reason = s.failure.reason
	case found.Cause == diagnosis.Killed && s.failure.reason != "": // the signal was the warden's
		found.Cause, found.Reason = diagnosis.Crash, s.failure.reason
	case found.Cause == diagnosis.Benign: // an orderly exit, but not one that the warden asked for
		found.Cause, found.Reason = diagnosis.Killed, "something else told it to stop"
	}
	return found
}
