package supervisor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"llama-warden/estimator/planner"
	"llama-warden/internal/llama"
	"llama-warden/supervisor/child"
	"llama-warden/supervisor/diagnosis"
	"llama-warden/supervisor/gateway"
	"llama-warden/supervisor/probe"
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
	memory

	launch llama.Launch // as it was started
	shown  []string     // its flags, for people
	client *probe.Client

	ready   bool
	readyAt time.Time
	verdict *diagnosis.Diagnosis // set when the warden killed it for a failure
	effort  uint64
	noticed map[notice]bool

	watch        stall.Watch
	pulses       chan pulse
	mute         bool // it has no endpoint that shows progress
	probes       context.Context
	cancelProbes context.CancelFunc
}

// A notice is something to say once per server.
type notice int

const (
	leakNotice notice = iota
	crowdedNotice
	silenceNotice
)

func newServer(p *child.Process, launch llama.Launch, socket string, r planner.Request, plan planner.Plan, before sample) *server {
	s := &server{
		Process: p, launch: launch, shown: plan.Launch.RedactedArgs(), client: probe.New(socket, launch.Service),
		memory:  newMemory(before),
		watch:   stall.Watch{AnswersWhileDecoding: launch.Build.Has(llama.SlotsDuringDecode) || !launch.Build.Knows(llama.SlotsDuringDecode)},
		pulses:  make(chan pulse, 1),
		noticed: map[notice]bool{},
	}
	s.mute = !s.client.HasPulse()
	s.probes, s.cancelProbes = context.WithCancel(context.Background())
	s.predict(r, plan)
	return s
}

func (s *server) firstNotice(n notice) bool {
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

// An inspection is what a loaded server says of itself.
type inspection struct {
	props  probe.Props
	warmed int // tokens evaluated to bring on its first-use allocations
}

// inspector returns the work of inspecting the server, to be run beside the loop.
// Only a GPU has first-use allocations that can fail, so a server without one is not warmed up.
func (s *server) inspector() func(context.Context) (inspection, error) {
	client, spec, router := s.client, s.launch.Spec, s.launch.Service.Router
	warmUp := spec.Warmup && len(s.devices) > 0
	return func(ctx context.Context) (found inspection, err error) {
		if router {
			return found, nil
		}
		ctx, cancel := context.WithTimeout(ctx, warmUpDeadline)
		defer cancel()
		if found.props, err = client.Props(ctx); err != nil || !warmUp {
			return found, err
		}
		const spare = 8 // for special tokens and the answer
		tokens := max(min(spec.UBatch, spec.Batch, found.props.Defaults.SlotContext-spare), 1)
		if err = client.WarmUp(ctx, tokens, spec.Embeddings); err == nil {
			found.warmed = tokens
		}
		return found, err
	}
}

func (s *server) markReady() {
	s.MarkReady()
	s.ready, s.readyAt = true, time.Now()
}

type pulse struct {
	probe.Pulse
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
	s.mute = errors.Is(p.err, probe.ErrRefused)
}

// observe takes in a sample, unless the server may have given up its memory by then.
func (s *server) observe(fresh sample, activity gateway.Activity, policy planner.Policy) {
	if !s.Dying() {
		s.memory.observe(fresh, s.Process, activity, policy, s.ready)
	}
}

// diagnose says why the server, which has exited, did so.
func (s *server) diagnose(activity gateway.Activity, after sample) diagnosis.Diagnosis {
	if s.verdict != nil {
		return *s.verdict
	}
	found := diagnosis.Diagnose(diagnosis.Evidence{
		Exit: s.Exit(), WasReady: s.ready, Busy: activity.InFlight+activity.Held > 0 || !s.ready,
		Log: s.Log(), Devices: s.evidence(after), OOMKills: s.oomKills(after),
	})
	if found.Cause == diagnosis.Benign { // an orderly exit, but not one that the warden asked for
		found.Cause, found.Reason = diagnosis.Killed, "something else told it to stop"
	}
	return found
}

func (s *server) fellBackToCPU() bool {
	log := s.Log()
	return log.FellBackToCPU()
}

// summary completes the line that says that the server is ready.
func (s *server) summary() string {
	var parts []string
	if s.slotContext > 0 {
		parts = append(parts, fmt.Sprintf("prompts up to %s tokens", humanize.Comma(int64(s.slotContext))))
	}
	for _, d := range s.devices {
		if d.known && d.Peak() > 0 {
			parts = append(parts, fmt.Sprintf("%s peaks at %s of %s", d.Device.Name, d.Peak().Figure(), d.card.Free+d.share.Used))
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return ": " + strings.Join(parts, ", ")
}

// adopt corrects the picture of the server by what it says of itself.
func (s *server) adopt(found inspection, latest sample) {
	log := s.Log()
	s.remap(log.Devices(), latest)
	s.memory.adopt(found)
}
