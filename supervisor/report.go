package supervisor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"llama-warden/llama/bytesize"
	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/lifecycle"
	"llama-warden/supervisor/memwatch"
	"llama-warden/supervisor/status"
)

const (
	// maxIncidents is how many restarts `status` lists.
	maxIncidents = 10
	// maxNamed keeps a notice to one line on a card with many small users.
	maxNamed = 3
)

// history is what the supervisor remembers across servers and configs.
type history struct {
	state status.State
	since time.Time
	told  string // the line that the notifier has

	degraded     string           // what the plan gives up and why; empty if nothing
	shortage     lifecycle.Reason // the latest reason to give anything up
	rejected     bool             // the config file is not the one in force
	holdersNamed bool             // in the present wait

	interruptedPrompt int  // tokens of the longest prompt that the last server did not finish
	usedCards         bool // the last server that was checked showed on a card
	forgets           int  // so that a plan made meanwhile does not bring the lessons back
	missingDevices    int  // servers in a row that started without one

	restarts  map[diagnosis.Cause]uint64
	incidents []status.Incident
	reloads   status.Reloads
}

func newHistory() history { return history{restarts: map[diagnosis.Cause]uint64{}} }

func (s *supervisor) recordRestart(a lifecycle.Restart) {
	h := &s.history
	h.restarts[a.Cause]++
	latest := status.Incident{At: time.Now(), Cause: a.Cause, Reason: a.Public}
	h.incidents = slices.Concat([]status.Incident{latest}, h.incidents[:min(len(h.incidents), maxIncidents-1)])
	if a.Failed {
		s.Log.Warn(fmt.Sprintf("the server failed: %s; restarting", a.Private), "cause", a.Cause, "delay", a.Delay)
	}
}

// publish posts a snapshot for everyone who asks, and returns it.
func (s *supervisor) publish() status.Snapshot {
	now, activity, h := time.Now(), s.Gateway.Activity(), &s.history
	if state := s.machine.Status(); state != h.state {
		h.state, h.since = state, now
	}
	snapshot := status.Snapshot{
		At: now, Address: s.Address, StateDir: s.intent.Settings.StateDir,
		State: h.state, Since: h.since, Line: cmp.Or(s.machine.Line(), h.degraded, status.AsAsked), Degraded: h.degraded != "",
		Asked: s.intent.Launch.RedactedArgs(),
		Requests: status.Requests{
			InFlight: activity.InFlight, Held: activity.Held,
			Replayed: activity.Replayed, Rejected: activity.Rejected, Continued: activity.Continued, CutBy: activity.Cut,
		},
		Restarts: maps.Clone(h.restarts), Incidents: h.incidents, Reloads: h.reloads, Lessons: s.intent.record.Describe(now),
	}
	for _, streams := range activity.Cut {
		snapshot.Requests.Cut += streams
	}
	if h.rejected && h.state == status.Serving {
		snapshot.Line += "; the latest edit of the config was rejected"
	}
	if health := s.sampler.health; health == nvmlUp || health == nvmlDown {
		snapshot.NVML = new(health == nvmlUp)
	}
	if server := s.server; server != nil {
		snapshot.ServerPID, snapshot.Running, snapshot.Context = server.PID(), server.shown, server.slotContext
		log := server.Log()
		snapshot.Asleep, _ = log.Sleeps()
		snapshot.Requests.Stalled = s.machine.Stalled().Seconds()
		snapshot.Devices, snapshot.Host = server.memory.Report()
	} else {
		snapshot.Devices, snapshot.Host = s.sampler.latest.Vacant(s.intent.facts.Machine)
	}
	s.Publish(snapshot)

	if snapshot.Line != h.told {
		h.told = snapshot.Line
		s.Notifier.Status(snapshot.Line)
	}
	return snapshot
}

// readyLine says where the server serves, and how much room it has.
func readyLine(s status.Snapshot) string {
	parts := []string{"ready on " + s.Address}
	if s.Context > 0 {
		parts = append(parts, fmt.Sprintf("prompts up to %s tokens", humanize.Comma(int64(s.Context))))
	}
	for _, d := range s.Devices {
		if spare := d.Headroom(); spare != nil {
			parts = append(parts, fmt.Sprintf("%s peaks at %s with %s to spare", d.Name, d.Predicted, spare.Figure()))
		}
	}
	return strings.Join(parts, "; ")
}

// blame gives the neighbours as the reason, if there are any.
func blame(why lifecycle.Reason, crowd memwatch.Crowd) lifecycle.Reason {
	if crowd.Held >= bytesize.MiB {
		why.Public = fmt.Sprintf("other programs hold %s of %s", crowd.Held, crowd.Device)
		why.Private = cmp.Or(describe(crowd.Holders), why.Public)
	}
	return why
}

func describe(holders []status.Holder) string {
	var each []string
	for _, holder := range holders[:min(len(holders), maxNamed)] {
		each = append(each, holder.String())
	}
	return strings.Join(each, ", ")
}
