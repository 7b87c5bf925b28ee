package supervisor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/prometheus/procfs"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/internal/bytesize"
	"llama-warden/internal/gpu"
	"llama-warden/internal/status"
	"llama-warden/supervisor/diagnosis"
	"llama-warden/supervisor/turn"
)

const (
	// maxNamed keeps a notice to one line on a card with many small users.
	maxNamed = 3
	// turnRetry is how often a warden asks whether another has finished loading.
	turnRetry = 20 * time.Millisecond
	// A warden that has had its turn this long and holds nothing on the cards is downloading, or stuck.
	emptyTurn = 3 * time.Second
)

// takeTurn waits for other wardens to finish loading onto the cards, then samples what they have left.
// The wait is bounded, since a race can be recovered from and a stuck neighbour cannot.
func (s *supervisor) takeTurn() error {
	s.turn.Release()
	if s.sampler.sight == untried {
		if _, err := s.sampleNow(); err != nil {
			return err
		}
	}
	for start := time.Now(); ; {
		var uuids []string
		limit := min(emptyTurn, s.settings.Wait)
		for _, card := range gpu.Visible(s.sampler.latest.cards, s.launch.Env) {
			uuids = append(uuids, card.UUID)
			if !card.Known || card.Free+card.Reserved < card.Total {
				limit = s.settings.Wait
			}
		}
		var ours bool
		if s.turn, ours = turn.Try(uuids); ours || time.Since(start) >= limit {
			_, err := s.sampleNow()
			return err
		}
		if s.account.state != status.Waiting {
			s.Log.Info("waiting for another warden to finish loading")
			s.enter(status.Waiting, "waiting for another warden to finish loading")
		}
		if err := s.pause(turnRetry); err != nil {
			return err
		}
	}
}

// holders lists the other programs on a device, largest first. No server may be running.
func (s *supervisor) holders(machine estimator.Machine, device string) []status.Holder {
	for _, d := range machine.Devices {
		if card, known := s.sampler.latest.card(d.UUID); known && d.Name == device {
			return named(card.Processes)
		}
	}
	return nil
}

// crowdedOut names the neighbours as the reason for a memory failure, if they left less than the predicted peak.
func (s *supervisor) crowdedOut(dead *server, why cause, failure planner.Failure, after sample) cause {
	for _, d := range dead.devices {
		card, known := after.card(d.Device.UUID)
		if known && failure.Available[d.Device.Name] < min(d.Peak(), d.Device.Free) {
			return heldBy(why, d.Device.Name, card.Total-card.Reserved-card.Free, named(card.Processes))
		}
	}
	return why
}

// shortage is the reason why the running server has too little room on d: its neighbours, if they have grown.
func (s *supervisor) shortage(kind diagnosis.Cause, d *device, otherwise string) cause {
	why := because(kind, "%s", otherwise)
	if d == nil || d.card.Free+d.share.Used >= d.Device.Free {
		return why
	}
	return heldBy(why, d.Device.Name, d.others(), d.holders)
}

func heldBy(why cause, device string, held bytesize.Bytes, holders []status.Holder) cause {
	if held < bytesize.MiB {
		return why
	}
	why.reason = fmt.Sprintf("other programs hold %s of %s", held, device)
	why.private = cmp.Or(describe(holders), why.reason)
	return why
}

func describe(holders []status.Holder) string {
	var each []string
	for _, holder := range holders[:min(len(holders), maxNamed)] {
		each = append(each, holder.String())
	}
	return strings.Join(each, ", ")
}

// named looks up the processes' names. In a container NVML's PIDs may be the host's, and then there are none.
func named(processes []gpu.Process) []status.Holder {
	var holders []status.Holder
	for _, p := range processes {
		holder := status.Holder{PID: p.PID, Used: p.Used}
		if proc, err := procfs.NewProc(p.PID); err == nil {
			name, _ := proc.Comm()
			holder.Name = strings.Map(printable, name) // a process chooses its own name
		}
		holders = append(holders, holder)
	}
	slices.SortFunc(holders, func(a, b status.Holder) int { return cmp.Compare(b.Used, a.Used) })
	return holders
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return '?'
}
