package supervisor

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"llama-warden/internal/systemd"
	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/status"
)

// maxIncidents is how many restarts `status` lists.
const maxIncidents = 10

// account is what the supervisor has to tell, beyond what its server does.
type account struct {
	state status.State
	since time.Time
	line  string // empty while serving
	told  string // the line that systemd has

	rejected bool // the config file is not the one in force

	restarts  map[diagnosis.Cause]uint64
	incidents []status.Incident
	reloads   status.Reloads
}

func (s *supervisor) enter(state status.State, line string) {
	if state != s.account.state {
		s.account.state, s.account.since = state, time.Now()
	}
	s.account.line = line
	s.publish()
}

// restarted records that the server is being replaced.
func (s *supervisor) restarted(why cause) {
	s.cause = why
	s.account.restarts[why.kind]++
	latest := status.Incident{At: time.Now(), Cause: why.kind, Reason: why.reason}
	s.account.incidents = slices.Concat([]status.Incident{latest}, s.account.incidents[:min(len(s.account.incidents), maxIncidents-1)])
}

// publish posts a snapshot of the supervisor for everyone who asks.
func (s *supervisor) publish() {
	now, activity, a := time.Now(), s.Gateway.Activity(), &s.account
	snapshot := status.Snapshot{
		At: now, Version: s.Version, PID: os.Getpid(), Address: s.Address, StateDir: s.settings.StateDir,
		State: a.state, Since: a.since, Line: cmp.Or(a.line, s.degraded, "serving as asked"), Degraded: s.degraded != "",
		Asked: s.launch.RedactedArgs(),
		Requests: status.Requests{
			InFlight: activity.InFlight, Held: activity.Held,
			Replayed: activity.Replayed, Rejected: activity.Rejected, Cut: activity.Cut,
		},
		Restarts: maps.Clone(a.restarts), Incidents: a.incidents, Reloads: a.reloads,
		Dropped: s.Stdout.Dropped() + s.Stderr.Dropped(),
	}
	if a.rejected && a.state == status.Serving {
		snapshot.Line += "; the latest edit of the config was rejected"
	}
	if sight := s.sampler.sight; sight == seeing || sight == blind {
		snapshot.NVML = new(sight == seeing)
	}
	if server := s.server; server != nil {
		snapshot.ServerPID, snapshot.Running, snapshot.Context = server.PID(), server.shown, server.slotContext
		snapshot.Requests.Stalled = server.watch.Silence(now).Seconds()
		snapshot.Devices, snapshot.Host = server.ledger.Report()
	} else {
		snapshot.Devices, snapshot.Host = s.sampler.latest.Vacant(s.request.Machine)
	}
	s.Board.Post(snapshot)

	if snapshot.Line != a.told {
		a.told = snapshot.Line
		systemd.Status(snapshot.Line)
	}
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
